"""Zeroing the smallest items of a matrix, so that it is 2:4."""

import functools
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.arrays.view import View
from shardpress.codecs.sparse24.crowding import GROUP_ITEMS, PATTERN_THREADS, PATTERNS_SOURCE
from shardpress.cuda.device import Kernel, address_of
from shardpress.native.steps import codecs_library, for_each

ROWS, TILES = PATTERNS = ("rows", "tiles")


def prune_in_place(matrix: View, pattern: str) -> None:
    """Prune a matrix that is packed in C order, aligned, and of whole groups or tiles. Its device must be active."""
    if not matrix.nbytes:
        return
    device, data, item_nbytes = matrix.device, matrix.flat_bytes(), matrix.dtype.itemsize
    magnitudes, masks = _magnitudes(matrix.dtype), _tile_masks()
    units = data.size // item_nbytes // (GROUP_ITEMS if pattern == ROWS else GROUP_ITEMS**2)
    layout = [address_of(data), item_nbytes, units, matrix.shape[-1]]
    if not device.runs_kernels:
        for_each(f"sparse24_prune_{pattern}", 1, *layout, magnitudes, masks, library=codecs_library())
        return
    tables = [device.from_host(table) for table in (magnitudes, masks)]
    arguments = [*layout, *map(address_of, tables), masks.size]
    device.launch(Kernel(PATTERNS_SOURCE, f"prune_{pattern}", PATTERN_THREADS, PATTERN_THREADS), units, arguments)
    device.wait_awake()


@functools.cache
def _magnitudes(dtype: np.dtype[Any]) -> NDArray[np.float32]:
    """List the magnitudes by an item's bits, so that no code needs to know the small floats. float32 has no list."""
    if dtype.itemsize == 4:
        return np.empty(0, np.float32)
    with np.errstate(invalid="ignore"):
        return np.abs(np.arange(1 << 8 * dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32))


@functools.cache
def _tile_masks() -> NDArray[np.uint16]:
    """The 90 ways to keep two items in each row and each column, with the bit 4 * row + column for each."""
    pairs = itertools.combinations(range(GROUP_ITEMS), 2)
    masks = [
        sum(1 << GROUP_ITEMS * row + column for row, pair in enumerate(rows) for column in pair)
        for rows in itertools.product(pairs, repeat=GROUP_ITEMS)
        if sorted(itertools.chain(*rows)) == [0, 0, 1, 1, 2, 2, 3, 3]
    ]
    return np.array(masks, np.uint16)
