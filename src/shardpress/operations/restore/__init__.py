"""Restoring a dataset into a folder."""
