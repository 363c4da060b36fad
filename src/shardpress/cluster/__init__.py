"""Dask: starting and reaching clusters, and the plugins that run jobs on them."""
