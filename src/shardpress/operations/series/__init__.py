"""Coding a snapshot's tensors against those of the same names in earlier ones."""
