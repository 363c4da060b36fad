"""A stored array as a lazy Dask array."""

import math
from typing import Any

import dask.array
import numpy as np
from dask.base import tokenize

from shardpress.api.clients import find_client
from shardpress.api.stored_array import StoredArray
from shardpress.arrays.layout import Layout
from shardpress.arrays.libraries import NUMPY, allocate
from shardpress.arrays.tiling import even_lengths
from shardpress.arrays.view import Shape
from shardpress.cuda.device import HOST, Array, Device
from shardpress.cuda.discovery import can_try_gpu, device_named, parse_place
from shardpress.engine.devices import EXECUTORS
from shardpress.errors import UsageError
from shardpress.sizes import MIB
from shardpress.sources.marked_arrays import mark
from shardpress.sources.xarray.losses import with_loss

LARGEST_DASK_BLOCK_NBYTES = 256 * MIB


class _Blocks:
    """What Dask slices. Each worker finds its own GPU by `place`."""

    def __init__(self, array: StoredArray, place: str) -> None:
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim
        self._array, self._place = array, place

    def __getitem__(self, index: Any) -> Array:
        return self._array._read(index, device_named(self._place), NUMPY, is_own_task=True)


def as_dask_array(array: StoredArray, device: object, chunks: Any, token: object) -> Any:
    if chunks is None:
        chunks = _dask_chunks(array._layout)
    source = _Blocks(array, str(device))
    meta = meta_for(str(device), array.ndim, array.dtype)
    name = (
        f"shardpress-read-{tokenize(token, array.name, array._entry.offset, array._entry.extents, str(device), chunks)}"
    )
    try:
        lazy = dask.array.from_array(source, chunks, name=name, asarray=False, fancy=False, meta=meta)
    except (TypeError, ValueError) as error:
        raise UsageError(f"cannot cut {array.name!r} into those chunks: {error}") from None
    mark(lazy, with_loss({}, array.error_bound, array.relative_error))
    return lazy


def meta_for(place: str, ndim: int, dtype: np.dtype[Any]) -> Any:
    """Return an empty array of the blocks' type. A client needs no GPU of its own, but any other process does."""
    if dtype.hasobject:  # without axes it has one item, which must be a valid reference
        return np.empty((0,) * ndim, dtype)
    device: Device = HOST
    is_for_gpu, _ = parse_place(place)
    if is_for_gpu and find_client(None) is None:
        device = EXECUTORS.at(place).device
    elif is_for_gpu and can_try_gpu():
        device = device_named("gpu")
    with device.activate():
        return allocate(device, (0,) * ndim, dtype).finish()


def _dask_chunks(layout: Layout) -> tuple[Shape, ...]:
    """Return the stored blocks. Large ones are cut along their slowest axes, so that no chunk is read many times.

    Tiles are never cut.
    """
    grid = list(layout.grid)
    for axis in range(len(grid))[:: -1 if layout.order == "F" else 1]:
        nbytes = math.prod(map(max, grid)) * layout.dtype.itemsize
        if nbytes > LARGEST_DASK_BLOCK_NBYTES:
            most = max(max(grid[axis]) * LARGEST_DASK_BLOCK_NBYTES // nbytes, 1)
            tile = layout.tile[axis] if layout.tile else None
            grid[axis] = tuple(part for length in grid[axis] for part in _cut(length, most, tile))
    return tuple(grid)


def _cut(length: int, most: int, tile: int | None) -> list[int]:
    if tile is None:
        return [min(most, length - at) for at in range(0, length, most)]
    tiles, count = even_lengths(length, tile), max(most // tile, 1)
    return [sum(tiles[at : at + count]) for at in range(0, len(tiles), count)]
