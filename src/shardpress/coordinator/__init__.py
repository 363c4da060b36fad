"""Turns a request into tasks, and their results into a dataset or a report. Nothing here knows of Dask."""
