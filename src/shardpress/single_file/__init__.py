"""One ordinary compressed file, with no index: writing it, and reading those of any tool. It runs in this process."""
