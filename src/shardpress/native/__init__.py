"""Loops over many files or chunks, in C, so that none of them costs a Python call or a turn at the GIL."""
