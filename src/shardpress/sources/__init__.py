"""Selecting, scanning and recognising input."""

FOUND = "found"
"""The count in a job's tracker of the entries that its scan has found so far."""
