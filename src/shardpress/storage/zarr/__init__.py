"""Zarr's stores as storage, and our storage as Zarr's stores."""
