"""Snapshots that store only the pieces which a dataset lacks, and taking snapshots and entries out again."""
