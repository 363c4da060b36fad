"""Reading part of a stored array: which of its bytes are needed, and where they go."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardpress.arrays.layout import Layout
from shardpress.arrays.tiled_view import TiledView
from shardpress.arrays.view import BYTE, Box, Shape, View, boxes, copy, packed_strides, shape_of, whole
from shardpress.cuda.device import HOST, Array, HostBytes


@dataclass(frozen=True)
class Piece:
    """What is wanted of one block. The last axis runs along an item, since a batch may end inside one."""

    start: int
    shape: Shape
    chosen: Box
    """Rising."""
    target: View

    @property
    def end(self) -> int:
        return self.start + math.prod(self.shape)

    def runs(self, least_gap: int) -> list[range]:
        """The bytes to read, in order. Gaps under `least_gap` are read too."""
        if len(self.shape) == 1:
            return [range(self.start, self.end)]
        axes = list(zip(self.chosen, packed_strides(self.shape, 1), strict=True))
        starts, nbytes = np.array([self.start + sum(indices.start * stride for indices, stride in axes)]), 1
        for indices, stride in reversed(axes):
            step = indices.step * stride
            if len(starts) == 1 and step - nbytes < least_gap:
                nbytes += (len(indices) - 1) * step
            elif len(indices) > 1:
                starts = np.add.outer(np.arange(len(indices)) * step, starts).ravel()
        return [range(start, start + nbytes) for start in starts.tolist()]

    def cut_at(self, offset: int) -> int:
        """The first offset from this one at which its bytes can be divided between tasks."""
        return offset

    def take(self, start: int, data: Array) -> None:
        """Copy what is wanted of `data`, which lies at `start` and on the target's device."""
        first, stop = max(start, self.start), min(start + data.size, self.end)
        if len(self.shape) == 1:  # a whole array into packed memory, as most of a checkpoint is
            self.target.device.copy(self.target.memory[first - self.start :], data[first - start : stop - start])
            return
        for position, box in boxes(self.shape, first - self.start, stop - self.start):
            places, inside = zip(*map(_meet, self.chosen, box), strict=True)
            if all(places):
                found = View.packed(self.target.device, data[self.start + position - start :], shape_of(box), BYTE)
                copy(self.target.part(places), found.part(inside))


@dataclass(frozen=True)
class TiledPiece:
    """The same for a block that is stored tile after tile. Only the tiles that hold a chosen item are read."""

    start: int
    tiles: TiledView

    @property
    def target(self) -> View:
        return self.tiles.view

    @property
    def end(self) -> int:
        return self.start + int(self.tiles.stops[-1])

    def runs(self, least_gap: int) -> list[range]:
        starts, stops = self.start + self.tiles.starts, self.start + self.tiles.stops
        has_gap = starts[1:] > stops[:-1]
        return list(map(range, starts[np.append(True, has_gap)].tolist(), stops[np.append(has_gap, True)].tolist()))

    def cut_at(self, offset: int) -> int:
        number = self.tiles.tile_across(offset - self.start)
        return offset if number is None else self.start + int(self.tiles.stops[number])

    def take(self, start: int, data: Array) -> None:
        """Whole tiles take one copy for all. One that `data` has only a part of is a piece of its own."""
        first = start - self.start
        self.tiles.unpack(first, data)
        for number in {self.tiles.tile_across(first), self.tiles.tile_across(first + data.size)}:
            if number is not None:
                _piece(self.start + int(self.tiles.starts[number]), *self.tiles.part_in(number)).take(start, data)


AnyPiece = Piece | TiledPiece


def pieces_of(layout: Layout, start: int, chosen: Box, target: View) -> Iterator[AnyPiece]:
    """Yield the pieces that bring the `chosen` items into `target`, of an array whose bytes begin at `start`."""
    if not target.nbytes:
        return
    if not layout.tile and layout.is_plain and chosen == whole(layout.shape) and target.is_packed(layout.order):
        flat = View.packed(target.device, target.memory[target.offset :], (target.nbytes,), BYTE)
        yield Piece(start, flat.shape, (range(target.nbytes),), flat)
        return
    target = target.part([_rising(range(len(indices)), indices) for indices in chosen]).walked_in(layout.order)
    rising = [_rising(indices, indices) for indices in chosen][:: -1 if layout.order == "F" else 1]
    layout = layout.in_c_order()
    for block in layout.blocks_touched(tuple(rising)):
        met = list(map(_meet, rising, block.box))
        part, inside = target.part([places for places, _ in met]), tuple(indices for _, indices in met)
        if layout.tile:
            yield TiledPiece(start + block.offset, TiledView(part, layout.tiling_of(block.shape), inside))
        else:
            yield _piece(start + block.offset, block.shape, inside, part)


def pieces_of_items(layout: Layout, items: range, buffer: HostBytes) -> Iterator[AnyPiece]:
    """Fill `buffer` with a run of items in the array's plain order. The pieces count from the array's first byte."""
    layout = layout.in_c_order()
    for position, box in boxes(layout.shape, items.start, items.stop):
        own = buffer[(position - items.start) * layout.dtype.itemsize :]
        yield from pieces_of(layout, 0, box, View.packed(HOST, own, shape_of(box), layout.dtype))


def _piece(start: int, shape: Shape, chosen: Box, target: View) -> Piece:
    item = range(target.dtype.itemsize)
    return Piece(start, (*shape, len(item)), (*chosen, item), target.as_bytes())


def _rising(values: range, indices: range) -> range:
    return values[::-1] if indices.step < 0 else values


def _meet(indices: range, span: range) -> tuple[range, range]:
    """Find the indices that lie in `span`. Return their places among `indices`, and their places in the span."""
    places = range(bisect.bisect_left(indices, span.start), bisect.bisect_left(indices, span.stop))
    found = indices[places.start : places.stop]
    return places, range(found.start - span.start, found.stop - span.start, found.step)
