"""Nested dicts and lists of arrays, as JSON that names the arrays' entries."""
