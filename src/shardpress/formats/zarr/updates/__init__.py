"""Changing the arrays of a store that exists: an append, or the write of a region."""
