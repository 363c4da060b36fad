"""Zarr v3 arrays and groups: their shards, and the protocol that makes a write appear whole."""
