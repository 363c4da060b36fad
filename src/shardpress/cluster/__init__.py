"""Dask: starting clusters, the worker plugin, and running plans on workers."""
