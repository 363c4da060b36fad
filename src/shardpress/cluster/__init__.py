"""Jobs on Dask: the scheduler's and the workers' plugins, and the client's side of them."""

NAME = "shardpress"  # of both plugins, the bundles' replies and the heartbeat's entry; it starts our tasks' names
