"""One ordinary compressed file, with no index: its framing, and readers for the files of any tool."""
