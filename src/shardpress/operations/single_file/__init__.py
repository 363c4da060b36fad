"""Writing one ordinary compressed file, and reading those of any tool."""
