"""A Dask array over a Zarr array, by our route if there is one and else by stock zarr's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.storage import StorePath

from shardpress.arrays.view import Box, Shape, slices_of
from shardpress.cuda.device import Array
from shardpress.errors import UnsupportedError
from shardpress.formats.zarr.dtypes import original_dtype
from shardpress.formats.zarr.layout import Layout
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.shard_reader import ShardReader
from shardpress.formats.zarr.whole_arrays import WholeArray, watched_store
from shardpress.integrations.chunked import dask_arrays
from shardpress.integrations.chunked.placement import Placement
from shardpress.integrations.chunked.readers import OwnReader, Reader
from shardpress.integrations.chunked.reports import ZARR, Route


@dataclass(frozen=True, eq=False)
class StockReader(Reader):
    array: Any
    location: Location
    name: str

    def _read(self, box: Box) -> Array:
        with self.location.stock_errors(self.name):
            block = np.asarray(self.array[(*slices_of(box), ...)], self.dtype)
        return self._placed(block)


def reader_of(
    array: Any, location: Location, name: str, placement: Placement, whole: WholeArray | None
) -> tuple[Reader, Route]:
    """Open the array `name` below `location`."""
    shape, dtype = tuple(array.shape), placement.dtype_for(array.dtype, repr(location.objects.shown(name)))
    try:
        layout = Layout.of(array)
    except UnsupportedError as error:
        if whole:
            store = StorePath(watched_store(location, {name: whole}), array.path)
            array = zarr.Array(zarr.AsyncArray(array.metadata, store))
        return StockReader(shape, dtype, placement.place, array, location, name), Route(ZARR, str(error))
    dtype = dtype if placement.is_for_gpu else original_dtype(layout.dtype, dict(array.attrs))
    route = placement.route_for(layout)
    return OwnReader(
        shape, dtype, placement.place, ShardReader(location.objects.under(name), layout, whole), route
    ), route


def lazy_array(
    array: Any, location: Location, name: str, placement: Placement, chunks: Any, whole: WholeArray | None
) -> tuple[Any, Route]:
    reader, route = reader_of(array, location, name, placement, whole)
    return dask_arrays.dask_array(reader, block_lengths(array, chunks), "from-zarr"), route


def block_lengths(array: Any, chunks: Any) -> tuple[Shape, ...]:
    try:
        chunk, shard = array.chunks, array.shards or array.chunks
    except NotImplementedError:  # the grid is not regular
        chunk = shard = (1,) * array.ndim
    return dask_arrays.block_lengths(array.shape, array.dtype.itemsize, chunk, shard, chunks)
