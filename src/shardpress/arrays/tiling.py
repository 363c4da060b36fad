"""Cutting a block of an array into tiles, and choosing their shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.arrays.box_copies import AXES
from shardpress.arrays.view import Box, Shape, packed_strides, whole

Numbers = NDArray[np.int64]

ROW_MULTIPLE = 4  # rows of whole 16-byte words are copied faster on a GPU


def tile_shape(shape: Shape, most_items: int) -> Shape:
    """Choose the tile for a block in C order: as near a cube as the shape allows, with each axis split evenly.

    It spans at most four axes: the last ones, or the longest if those would leave it nearly empty.
    """
    tile, real = [1] * len(shape), [axis for axis, length in enumerate(shape) if length > 1]
    last, longest = real[-AXES:], sorted(real, key=shape.__getitem__)[-AXES:]
    axes = longest if 16 * math.prod(shape[axis] for axis in last) < most_items else sorted(last, key=shape.__getitem__)
    for done, axis in enumerate(axes):  # what a short axis leaves goes to the others
        parts = -(-shape[axis] // _root(most_items, len(axes) - done))
        if axis == real[-1] and len(axes) > 1:
            near = range(parts, parts + parts // 4 + 1)
            parts = next((count for count in near if not shape[axis] % (count * ROW_MULTIPLE)), parts)
        tile[axis] = -(-shape[axis] // parts)
        most_items //= tile[axis]
    return tuple(tile)


def even_lengths(length: int, most: int) -> Shape:
    """Cut an axis into the fewest parts of at most that length. They differ by at most 1, and the longer come first."""
    count = max(-(-length // most), 1)
    short, longer = divmod(length, count)
    return (short + 1,) * longer + (short,) * (count - longer)


class Touched(NamedTuple):
    """Some tiles, in the order of their bytes. Each field but the first has a row for each axis."""

    starts: Numbers
    """How many of the block's items are stored before each."""
    lengths: Numbers
    firsts: Numbers
    """The index in the tile of its first chosen item."""
    counts: Numbers
    """How many of its indices are chosen."""
    places: Numbers
    """How many indices are chosen before those."""


@dataclass(frozen=True)
class Tiling:
    """A block with some items, cut by `even_lengths`. Its tiles follow each other in C order, as their items do."""

    shape: Shape
    tile: Shape

    @property
    def count(self) -> int:
        return math.prod(-(-length // most) for length, most in zip(self.shape, self.tile, strict=True))

    @property
    def axes(self) -> list[int]:
        """The axes along which a tile may be longer than 1."""
        return [axis for axis, most in enumerate(self.tile) if min(most, self.shape[axis]) > 1]

    def touched(self, chosen: Box | None = None) -> Touched:
        """List the tiles that hold a chosen item, or all. Each axis has some indices, and they rise."""
        along = list(map(_touched_along, self.shape, self.tile, chosen or whole(self.shape)))
        origins, lengths, *others = _for_each_tile(along)
        thickness = np.cumprod(lengths, axis=0) // lengths
        starts = (thickness * origins * np.array(packed_strides(self.shape, 1))[:, None]).sum(axis=0)
        return Touched(starts, lengths, *others)


def _touched_along(length: int, most: int, indices: range) -> Numbers:
    """Give a column for each part of an axis that holds a chosen index: its origin, then the rest of `Touched`."""
    short, longer = divmod(length, -(-length // most))

    def part_at(index: int) -> int:
        return max(index // (short + 1), (index - longer) // short)

    parts = np.arange(part_at(indices[0]), part_at(indices[-1]) + 2)
    bounds = parts * short + np.minimum(parts, longer)
    before = np.clip(-((indices.start - bounds) // indices.step), 0, len(indices))
    firsts = indices.start + before * indices.step - bounds
    columns = np.array([bounds[:-1], bounds[1:] - bounds[:-1], firsts[:-1], before[1:] - before[:-1], before[:-1]])
    return columns[:, before[1:] > before[:-1]]


def _for_each_tile(along: Sequence[Numbers]) -> Numbers:
    """Combine the columns of all axes in C order. The result has an index for the field, the axis and the tile."""
    counts = [columns.shape[1] for columns in along]
    table = np.empty((len(along[0]), len(along), math.prod(counts)), np.int64)
    for axis, columns in enumerate(along):
        table[:, axis] = np.tile(columns.repeat(math.prod(counts[axis + 1 :]), axis=1), math.prod(counts[:axis]))
    return table


def _root(number: int, degree: int) -> int:
    root = round(number ** (1 / degree))
    return int(root - (root**degree > number))
