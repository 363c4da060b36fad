"""Changing a dataset, beside other jobs that do so too."""
