"""Who may use the web servers that Dask opens on every scheduler and worker."""
