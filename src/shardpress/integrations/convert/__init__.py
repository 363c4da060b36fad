"""Converting netCDF, HDF5, Zarr and .npy through xarray, and comparing what is stored with such sources."""
