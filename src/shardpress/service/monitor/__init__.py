"""What a cluster shows of its jobs: a page in Dask's dashboard, and metrics."""
