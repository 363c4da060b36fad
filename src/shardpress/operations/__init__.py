"""What a job can do, each as a plan. Nothing here knows of Dask."""
