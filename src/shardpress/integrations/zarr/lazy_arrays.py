"""A Dask array over a Zarr array, by our route if there is one and else by stock zarr's."""

import secrets
from typing import Any

import dask.array
import numpy as np
import zarr
from zarr.storage import StorePath

from shardpress.api.dask_arrays import meta_for
from shardpress.arrays.view import Shape
from shardpress.display import one_line
from shardpress.errors import UnsupportedError, UsageError
from shardpress.formats.zarr.dtypes import GPU_KINDS, original_dtype
from shardpress.formats.zarr.layout import Layout
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.shapes import block_shape
from shardpress.formats.zarr.shard_reader import ShardReader
from shardpress.formats.zarr.whole_arrays import WholeArray, watched_store
from shardpress.integrations.zarr.placement import Placement
from shardpress.integrations.zarr.readers import DirectArray, OwnReader, Reader, StockReader
from shardpress.integrations.zarr.reports import STOCK, Route


def lazy_array(
    array: Any, location: Location, name: str, placement: Placement, chunks: Any, whole: WholeArray | None
) -> tuple[Any, Route]:
    """Open the array `name` below `location`. `chunks` are as Dask takes them; an axis of None gets our choice."""
    place, is_for_gpu, shape = placement.place, placement.is_for_gpu, tuple(array.shape)
    if is_for_gpu and array.dtype.kind not in GPU_KINDS:
        raise UsageError(f"CuPy has no dtype {array.dtype}; read {location.objects.shown(name)!r} with device='cpu'")
    try:
        layout = Layout.of(array)
        route = placement.route_for(layout)
    except UnsupportedError as error:
        layout, route = None, Route(STOCK, str(error))
    dtype = original_dtype(layout.dtype, dict(array.attrs)) if layout else array.dtype
    dtype = dtype.newbyteorder("=") if is_for_gpu else dtype
    reader: Reader
    if layout:
        reader = OwnReader(shape, dtype, place, ShardReader(location.objects.under(name), layout, whole), route)
    else:
        if whole:
            array = zarr.Array(
                zarr.AsyncArray(array.metadata, StorePath(watched_store(location, {name: whole}), array.path))
            )
        reader = StockReader(shape, dtype, place, array, location, name)
    lazy = dask.array.from_array(
        reader,
        chunks=block_lengths(array, chunks),
        name=f"from-zarr-{secrets.token_hex(16)}",  # a store may change between two calls
        meta=meta_for(place, len(shape), dtype),
        inline_array=True,
    )
    lazy.direct = DirectArray(reader)
    return lazy, route


def block_lengths(array: Any, chunks: Any) -> tuple[Shape, ...]:
    try:
        chunk, shard = array.chunks, array.shards or array.chunks
    except NotImplementedError:  # the grid is not regular
        chunk = shard = (1,) * array.ndim
    chunk, shard = (tuple(max(length, 1) for length in lengths) for lengths in (chunk, shard))
    ours = block_shape(array.shape, chunk, shard, array.dtype.itemsize)
    if isinstance(chunks, tuple | list) and len(chunks) == array.ndim:
        chunks = tuple(own if given is None else given for given, own in zip(chunks, ours, strict=True))
    try:
        item = np.dtype(f"V{array.dtype.itemsize}")
        lengths = dask.array.core.normalize_chunks(
            ours if chunks is None else chunks, array.shape, dtype=item, previous_chunks=shard
        )
    except (ArithmeticError, TypeError, ValueError) as error:
        raise UsageError(f"chunks of {chunks!r} do not suit a shape of {array.shape}: {one_line(error)}") from None
    return tuple(lengths)
