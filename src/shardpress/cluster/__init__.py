"""Jobs on Dask: the scheduler's and the workers' plugins, and the client's side of them."""
