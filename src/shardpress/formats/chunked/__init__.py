"""What Zarr and HDF5 share: arrays on a regular grid of chunks, each of which decodes alone."""
