"""Our codecs for numbers, as codecs of Zarr v3."""
