"""Where each of a stored array's items lies among its bytes."""

import bisect
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from shardpress.arrays.box_copies import AXES, ITEM_NBYTES
from shardpress.arrays.dtypes import describe_dtype, parse_dtype
from shardpress.arrays.tiling import Tiling
from shardpress.arrays.view import Box, Shape, View, shape_of, whole
from shardpress.untrusted import MAX_INT64, field, list_field, require

MAX_DIMENSIONS = 64
MAX_TILE_NBYTES = 4 << 20


class Block(NamedTuple):
    place: tuple[int, ...]
    """In the grid of blocks."""
    box: Box
    offset: int

    @property
    def shape(self) -> Shape:
        return shape_of(self.box)


@dataclass(frozen=True)
class Layout:
    dtype: np.dtype[Any]
    shape: Shape
    order: str = "C"
    blocks: tuple[Shape, ...] | None = None
    """The lengths along each axis, if it is stored block after block. Blocks and their items are in C order."""
    library: str | None = None
    tile: Shape | None = None
    """The longest that a tile is along each axis, if each block is stored tile after tile, in the array's order."""

    @classmethod
    def of(cls, view: View) -> Self:
        return cls(view.dtype, view.shape, view.order, None, view.library)

    @classmethod
    def from_dict(cls, record: dict[str, Any], nbytes: int) -> Self:
        dtype, shape, order = parse_dtype(record), tuple(list_field(record, "shape", int)), field(record, "order", str)
        is_valid = len(shape) <= MAX_DIMENSIONS and min(shape, default=0) >= 0 and order in ("C", "F")
        require(is_valid and math.prod(filter(None, shape)) * dtype.itemsize <= MAX_INT64, "its shape is not valid")
        require(math.prod(shape) * dtype.itemsize == nbytes, "its shape contradicts its size")
        blocks = None
        if "blocks" in record:
            blocks = tuple(map(tuple, list_field(record, "blocks", list, len(shape))))
            require(order == "C" and all(map(_add_up_to, blocks, shape)), "its blocks contradict its shape")
        tile = None
        if "tile" in record:
            tile = tuple(list_field(record, "tile", int, len(shape)))
            is_valid = min(tile, default=0) > 0 and len(tile) - tile.count(1) <= AXES and dtype.itemsize in ITEM_NBYTES
            require(is_valid and math.prod(tile) * dtype.itemsize <= MAX_TILE_NBYTES, "its tile is not valid")
        return cls(dtype, shape, order, blocks, field(record, "library", str) if "library" in record else None, tile)

    def to_dict(self) -> dict[str, Any]:
        record = {**describe_dtype(self.dtype), "shape": list(self.shape), "order": self.order}
        if self.blocks is not None:
            record["blocks"] = list(map(list, self.blocks))
        if self.tile is not None:
            record["tile"] = list(self.tile)
        return record | ({"library": self.library} if self.library else {})

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def grid(self) -> tuple[Shape, ...]:
        return self.blocks or tuple((length,) for length in self.shape)

    @property
    def is_plain(self) -> bool:
        """Whether its bytes are those of the whole array, in its order."""
        own = self.in_c_order()
        is_uncut = all(len(lengths) == 1 for lengths in own.grid[1:])
        return not self.nbytes or (is_uncut and all(map(operator.ge, (own.tile or own.shape)[1:], own.shape[1:])))

    @cached_property
    def tile_count(self) -> int:
        """The number of tiles in all blocks, or 0 if the layout has no `tile`."""
        if self.tile is None:
            return 0
        axes = zip(self.grid, self.tile, strict=True)
        return math.prod(sum(-(-length // most) for length in lengths) for lengths, most in axes)

    def tiling_of(self, block: Shape) -> Tiling:
        """Return the tiles of a block of that shape.

        The layout must be in C order. Without a tile, the block is one.
        """
        return Tiling(block, self.tile or block)

    @cached_property
    def bounds(self) -> list[list[int]]:
        """Along each axis: where each block starts, and then where the last one ends."""
        return [list(itertools.accumulate(lengths, initial=0)) for lengths in self.grid]

    def in_c_order(self) -> "Layout":
        """The transpose, if it is in Fortran's."""
        if self.order == "C":
            return self
        return replace(self, shape=self.shape[::-1], order="C", tile=self.tile and self.tile[::-1])

    def block_at(self, place: Sequence[int]) -> Block:
        box = tuple(range(*bounds[index : index + 2]) for index, bounds in zip(place, self.bounds, strict=True))
        items_before, thickness = 0, 1
        for axis, indices in enumerate(box):
            items_before += thickness * indices.start * math.prod(self.shape[axis + 1 :])
            thickness *= len(indices)
        return Block(tuple(place), box, items_before * self.dtype.itemsize)

    def filled_blocks(self) -> Iterator[Block]:
        """Yield the blocks that hold any items, in the order of their bytes."""
        return self.blocks_touched(whole(self.shape)) if self.nbytes else iter(())

    def blocks_touched(self, chosen: Box) -> Iterator[Block]:
        """Yield the blocks that hold a chosen item, in the order of their bytes.

        Each axis needs some rising indices.
        """
        return map(self.block_at, itertools.product(*map(_touched_along, chosen, self.bounds)))


def _touched_along(indices: range, bounds: list[int]) -> list[int]:
    def count_before(block: int) -> int:
        return bisect.bisect_left(indices, bounds[block])

    between = range(bisect.bisect_right(bounds, indices[0]) - 1, bisect.bisect_right(bounds, indices[-1]))
    return [block for block in between if count_before(block) < count_before(block + 1)]


def _add_up_to(lengths: tuple[object, ...], total: int) -> bool:
    valid = [length for length in lengths if type(length) is int and length >= 0]
    return 0 < len(lengths) == len(valid) and sum(valid) == total
