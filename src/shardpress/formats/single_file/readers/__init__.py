"""A reader for each format, which finds the parts of a file that decode independently."""
