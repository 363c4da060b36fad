"""Moving items between an array and the bytes of its tiles."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.arrays.box_copies import AXES, BOX, copy_boxes
from shardpress.arrays.tiling import Tiling
from shardpress.arrays.view import Box, Shape, View, whole
from shardpress.cuda.device import Array

IN_VIEW, IN_TILES = 0, 1  # the sides of a box


class TiledView:
    """The tiles of a block that hold chosen items, and a view of those items. Offsets are in its stored bytes."""

    def __init__(self, view: View, tiling: Tiling, chosen: Box | None = None) -> None:
        """`view` holds the `chosen` items of a block, or by default all of them."""
        self.view, self.tiling, self._chosen = view, tiling, chosen or whole(tiling.shape)
        self._tiles = tiles = tiling.touched(chosen)
        self.starts = tiles.starts * view.dtype.itemsize
        self.stops = self.starts + tiles.lengths.prod(axis=0) * view.dtype.itemsize

    def pack(self, start: int, buffer: Array) -> None:
        """Fill `buffer` with the tiles that lie wholly in it, if it begins at `start`."""
        self._copy(start, buffer, IN_VIEW)

    def unpack(self, start: int, buffer: Array) -> None:
        """Copy the chosen items out of the tiles that lie wholly in `buffer`."""
        self._copy(start, buffer, IN_TILES)

    def tile_across(self, offset: int) -> int | None:
        """Find the tile that has bytes on both sides of that offset."""
        number = int(self.stops.searchsorted(offset, "right"))
        return number if number < len(self.starts) and self.starts[number] < offset else None

    def part_in(self, number: int) -> tuple[Shape, Box, View]:
        """Give a tile's shape, the indices in it that are chosen, and their part of the view."""
        lengths, firsts, counts, places = (column[:, number].tolist() for column in self._tiles[1:])
        steps = [indices.step for indices in self._chosen]
        inside = (range(at, at + count * step, step) for at, count, step in zip(firsts, counts, steps, strict=True))
        own = [range(place, place + count) for place, count in zip(places, counts, strict=True)]
        return tuple(lengths), tuple(inside), self.view.part(own)

    def _copy(self, start: int, buffer: Array, source_side: int) -> None:
        first, stop = self.starts.searchsorted(start), self.stops.searchsorted(start + buffer.size, "right")
        boxes, view = self._boxes[first:stop].copy(), self.view
        boxes["sides"]["offset"][:, IN_TILES] -= start
        copy_boxes(view.device, boxes, view.dtype.itemsize, (view.memory, buffer), source_side)

    @cached_property
    def _boxes(self) -> NDArray[Any]:
        (_, lengths, firsts, counts, places), view, axes = self._tiles, self.view, self.tiling.axes
        tile_strides = np.cumprod(lengths[::-1], axis=0)[::-1] // lengths * view.dtype.itemsize
        view_strides = np.array(view.strides, np.int64)[:, None]
        steps = np.array([indices.step for indices in self._chosen])[:, None]

        boxes, used = np.zeros(len(self.starts), BOX), slice(AXES - len(axes), AXES)
        offsets, strides = boxes["sides"]["offset"], boxes["sides"]["strides"]
        boxes["lengths"] = 1
        boxes["lengths"][:, used] = counts[axes].T
        offsets[:, IN_VIEW] = view.offset + (places * view_strides).sum(axis=0)
        offsets[:, IN_TILES] = self.starts + (firsts * tile_strides).sum(axis=0)
        strides[:, IN_VIEW, used] = view_strides[axes].T
        strides[:, IN_TILES, used] = (steps * tile_strides)[axes].T
        return boxes
