"""Boxes of items and of chunks, and copying between an array and its chunks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from shardpress.arrays.view import Box, Shape, View, shape_of


class Placed(NamedTuple):
    """A part of an array."""

    box: Box
    view: View


def count_of(box: Box) -> int:
    return math.prod(shape_of(box))


def cells_under(box: Box, cell: Shape) -> Box:
    """The indices of the cells that a box, which is not empty, touches."""
    return tuple(range(axis.start // size, -(-axis.stop // size)) for axis, size in zip(box, cell, strict=True))


def cells_within(box: Box, cell: Shape, shape: Shape) -> Box:
    """The indices of the cells that a box covers. The edge of an array of that shape ends a cell too."""
    return tuple(
        range(-(-axis.start // size), -(-length // size) if axis.stop == length else axis.stop // size)
        for axis, size, length in zip(box, cell, shape, strict=True)
    )


def cut(box: Box, cell: Shape, unit: Shape) -> Iterator[Box]:
    """Cut a box into cells, in C order. The cuts fall on multiples of `unit`, as `cell` is one."""
    axes = [
        [
            range(max(at, axis.start), min(at + size, axis.stop))
            for at in range(axis.start // step * step, axis.stop, size)
        ]
        for axis, size, step in zip(box, cell, unit, strict=True)
    ]
    return product(*axes)


def grown(unit: Shape, extent: Shape, most: int) -> Shape:
    """A multiple of `unit` that holds up to `most`, and divides `extent` about evenly. The last axes grow first."""
    room, cell = max(most // math.prod(unit), 1), []
    for size, length in zip(reversed(unit), reversed(extent), strict=True):
        units = max(-(-length // size), 1)
        parts = -(-units // room)
        cell.append(size * -(-units // parts))
        room = max(room // units, 1)
    return tuple(reversed(cell))


def batches(box: Box, shard: Shape, most: int) -> Iterator[Box]:
    """Boxes of up to `most` chunks. Each holds all that `box` has of some shards, or the next run of one shard."""
    ones = (1,) * len(box)
    for shards in cut(box, grown(shard, shape_of(box), most), shard):
        yield from cut(shards, grown(ones, shape_of(shards), most), ones)


def overlaps(chunks: View, box: Box, part: Placed) -> Iterator[tuple[View, View]]:
    """Pairs of views, in `chunks` and in `part`, of the items that both hold.

    `chunks` has an axis for each of those of `box`, and then a chunk's own. All its whole chunks come in one pair.
    """
    shape, view = chunks.shape[len(box) :], part.view
    starts = [axis.start * size - own.start for axis, size, own in zip(box, shape, part.box, strict=True)]
    axes = zip(starts, box, shape, view.shape, strict=True)
    runs = [_runs(max(-start, 0), min(length - start, len(axis) * size), size) for start, axis, size, length in axes]
    strides = (*(size * stride for size, stride in zip(shape, view.strides, strict=True)), *view.strides)
    offset = view.offset + sum(start * stride for start, stride in zip(starts, view.strides, strict=True))
    like_chunks = replace(view, offset=offset, shape=chunks.shape, strides=strides)
    for chosen in product(*runs):
        ranges = (*(outer for outer, _ in chosen), *(inner for _, inner in chosen))
        yield chunks.part(ranges), like_chunks.part(ranges)


def _runs(start: int, stop: int, size: int) -> list[tuple[range, range]]:
    """Items along one axis, as up to three runs of chunks, each with the same items of every chunk."""
    runs = []
    while start < stop:
        chunk, inside = divmod(start, size)
        length = min(size - inside, stop - start)
        count = (stop - start) // size if length == size else 1
        runs.append((range(chunk, chunk + count), range(inside, inside + length)))
        start += count * length
    return runs
