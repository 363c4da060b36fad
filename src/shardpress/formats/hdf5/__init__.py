"""Reading the arrays of HDF5 and netCDF-4 files. h5py reads the metadata, and says where the chunks lie."""
