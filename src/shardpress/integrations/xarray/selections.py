"""Reading chosen items of an array, as boxes that hold no chunk in the gaps between the indices along an axis."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardpress.arrays.view import Box, Shape, slices_of
from shardpress.cuda.device import Array
from shardpress.integrations.chunked.readers import Reader
from shardpress.native.steps import Numbers


class Run(NamedTuple):
    """Indices along one axis that are read together."""

    covering: range
    within: Numbers | None
    """Their places in `covering`, unless they fill it."""
    target: slice
    """Their places among all the distinct indices."""


def read_box(reader: Reader, box: Box) -> Array:
    """The result is shorter where the box reaches past the array."""
    return reader[slices_of(box)]


@dataclass(frozen=True)
class Selections:
    reader: Reader
    chunk: Shape
    block: Shape
    """Indices with gaps are read a block at a time, which bounds the memory for the items between them."""

    def outer(self, key: Sequence[Any]) -> Array:
        """Take a slice, an index or an array of indices for each axis, and read all their combinations."""
        plans = [self._plan(axis, chosen) for axis, chosen in enumerate(key)]
        boxes = list(itertools.product(*(runs for runs, _ in plans)))
        values = self._read(boxes[0])
        if len(boxes) > 1:
            first, values = values, np.empty_like(values, shape=tuple(run.target.stop for run in boxes[-1]))
            for runs in boxes:
                values[tuple(run.target for run in runs)] = first if runs is boxes[0] else self._read(runs)
        values = _taken(values, [order for _, order in plans])
        return values[(*(slice(None) if isinstance(chosen, slice) or np.ndim(chosen) else 0 for chosen in key), ...)]

    def points(self, key: Sequence[Numbers]) -> Array:
        """Take an array of indices for each axis, and read the items that they name when they are broadcast."""
        shape = np.broadcast_shapes(*(chosen.shape for chosen in key))
        distinct, places = zip(*(self._distinct(axis, chosen) for axis, chosen in enumerate(key)), strict=True)
        if math.prod(map(len, distinct)) <= math.prod(shape):  # as when xarray transposes
            return self.outer(distinct)[(*places, ...)]
        columns = [np.broadcast_to(own, shape).ravel() for own in places]
        starts = [self._starts(axis, indices) for axis, indices in enumerate(distinct)]
        runs = np.stack([own.searchsorted(column, "right") for own, column in zip(starts, columns, strict=True)])
        order = np.lexsort(runs[::-1])
        values = np.empty_like(read_box(self.reader, (range(0),) * len(key)), shape=order.shape)
        for rows in np.split(order, np.flatnonzero(np.diff(runs[:, order]).any(0)) + 1):
            indices = [own[column[rows]] for own, column in zip(distinct, columns, strict=True)]
            block = read_box(self.reader, tuple(range(own.min(), own.max() + 1) for own in indices))
            values[rows] = block[tuple(own - own.min() for own in indices)]
        return values.reshape(shape)

    def _read(self, runs: Sequence[Run]) -> Array:
        return _taken(read_box(self.reader, tuple(run.covering for run in runs)), [run.within for run in runs])

    def _plan(self, axis: int, chosen: Any) -> tuple[list[Run], Numbers | None]:
        """Return an axis's runs, and the order in which to take their items unless that is the stored one."""
        if isinstance(chosen, slice):
            if (span := range(self.reader.shape[axis])[chosen]).step == 1:
                return [Run(span, None, slice(0, len(span)))], None
            chosen = np.arange(span.start, span.stop, span.step)
        distinct, places = self._distinct(axis, np.atleast_1d(chosen))
        order = None if np.array_equal(places, np.arange(len(distinct))) else places
        if not len(distinct):
            return [Run(range(0), None, slice(0, 0))], None
        has_gaps, runs = distinct[-1] - distinct[0] >= len(distinct), []
        for start, end in itertools.pairwise([0, *(self._starts(axis, distinct) if has_gaps else ()), len(distinct)]):
            covering = range(distinct[start], distinct[end - 1] + 1)
            within = None if len(covering) == end - start else distinct[start:end] - covering.start
            runs.append(Run(covering, within, slice(start, end)))
        return runs, order

    def _distinct(self, axis: int, chosen: Numbers) -> tuple[Numbers, Numbers]:
        """Return the distinct indices, rising, and the place of each chosen one among them."""
        length = self.reader.shape[axis]
        if (outside := chosen[(chosen < -length) | (chosen >= length)]).size:
            raise IndexError(f"index {outside[0]} is out of bounds for axis {axis} with size {length}")
        distinct, places = np.unique(np.where(chosen < 0, chosen + length, chosen), return_inverse=True)
        return distinct, places.reshape(chosen.shape)

    def _starts(self, axis: int, distinct: Numbers) -> Numbers:
        """Return where the runs after the first begin: after a chunk that is skipped, and in each new block."""
        skips = np.diff(distinct // self.chunk[axis]) > 1
        return np.flatnonzero(skips | (np.diff(distinct // self.block[axis]) > 0)) + 1


def _taken(values: Array, indices: Sequence[Numbers | None]) -> Array:
    for axis, own in enumerate(indices):
        if own is not None:
            values = values[(*[slice(None)] * axis, own)]
    return values
