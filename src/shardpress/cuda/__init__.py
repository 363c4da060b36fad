"""Compiling, caching, loading and launching kernels. Importing this package does not touch CUDA."""
