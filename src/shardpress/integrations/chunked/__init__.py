"""What `from_zarr`, `from_hdf5` and the xarray engine share: lazy arrays over chunks."""
