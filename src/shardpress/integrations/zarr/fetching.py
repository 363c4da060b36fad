"""Finding the records of a box of chunks, and reading them into host memory with as few requests as possible."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from shardpress.arrays.view import Box, shape_of
from shardpress.codecs.batch import Batch, starts_of
from shardpress.cuda.device import HOST, HostBytes
from shardpress.errors import DamageError
from shardpress.integrations.zarr.grid import count_of
from shardpress.integrations.zarr.layout import IndexFormat, Layout, Numbers
from shardpress.integrations.zarr.objects import Objects, Span
from shardpress.integrations.zarr.shard_index import ABSENT, Entries, decode_index, index_nbytes, no_entries
from shardpress.integrations.zarr.whole_arrays import WholeArray


class Piece(NamedTuple):
    records: Batch
    """End to end, on the host."""
    numbers: Numbers
    """Which chunks of the box they are."""


class _Run(NamedTuple):
    span: Span
    numbers: list[int]
    sizes: list[int] | None
    """None for a chunk that is an object of its own."""


class Fetch:
    def __init__(self, objects: Objects, layout: Layout, whole: WholeArray | None, box: Box) -> None:
        self._objects, self._layout, self._whole, self._box = objects, layout, whole, box
        self._where = layout.locate(box)
        self.count = count_of(box)

    def pieces(self, rooms: Iterator[HostBytes]) -> Iterator[Piece]:
        """Each fills the next of `rooms`, which are equal and larger than any record. Absent chunks are left out."""
        room, filled, layout = next(rooms), 0, self._layout
        if layout.index:
            runs = self._runs(layout.index, max(room.size - layout.max_record_nbytes, 1))
        else:  # one byte more than any record, to tell those that are too long
            spans = (Span(key, None, layout.max_record_nbytes + 1) for key in self._where.keys)
            runs = [_Run(span, [number], None) for number, span in enumerate(spans)]
        numbers: list[int] = []
        sizes: list[int] = []
        for run, fill in zip(runs, self._objects.open([run.span for run in runs]), strict=True):
            if filled + run.span.nbytes > room.size:
                yield _piece(room[:filled], numbers, sizes)
                room, filled, numbers, sizes = next(rooms), 0, [], []
            nbytes = fill(room[filled : filled + run.span.nbytes])
            if nbytes is None and self._whole:
                self._whole.refuse_if_lost(run.span.key)
            if run.sizes and nbytes != run.span.nbytes:
                self._blame(run.span.key, "it is shorter than its index says")
            if not run.sizes and nbytes in (0, run.span.nbytes):
                self._blame(run.span.key, "it is too long for its chunk" if nbytes else "it is empty")
            if nbytes is not None:
                numbers += run.numbers
                sizes += run.sizes or [nbytes]
                filled += nbytes
        if numbers:
            yield _piece(room[:filled], numbers, sizes)

    def require(self, problem: str, are_sound: NDArray[np.bool_], places: Numbers) -> None:
        """`places` are offsets in the box's decoded chunks."""
        if not are_sound.all():
            number = int(places[are_sound.argmin()]) // self._layout.chunk_nbytes
            inside = np.unravel_index(number, shape_of(self._box))
            chunk = tuple(axis[at] for axis, at in zip(self._box, inside, strict=True))
            self._blame(self._where.keys[self._where.owners[number]], f"chunk {chunk} {problem}")

    def _blame(self, key: str, problem: str) -> NoReturn:
        raise DamageError(f"{self._objects.shown(key)!r} is damaged: {problem}") from None

    def _runs(self, index: IndexFormat, stretch_nbytes: int) -> list[_Run]:
        """Of records that lie end to end in their shard, and begin within one stretch of that many bytes."""
        keys, owners, entries = self._where
        offsets, sizes = np.stack(self._indexes(index))[owners, entries].T
        order = np.lexsort((offsets, owners))
        order = order[sizes[order] != ABSENT]
        if not order.size:
            return []
        owners, offsets, sizes = owners[order], offsets[order], sizes[order]
        stretches = starts_of(sizes) // stretch_nbytes
        breaks = (np.diff(owners) != 0) | (np.diff(offsets) != sizes[:-1]) | (np.diff(stretches) != 0)
        runs = []
        for first, end in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(order)]):
            lengths = sizes[first:end].tolist()
            span = Span(keys[owners[first]], int(offsets[first]), sum(lengths))
            runs.append(_Run(span, order[first:end].tolist(), lengths))
        return runs

    def _indexes(self, index: IndexFormat) -> list[Entries]:
        layout, keys, nbytes = self._layout, self._where.keys, index_nbytes(self._layout, index)
        fills = self._objects.open([Span(key, 0 if index.is_at_start else -nbytes, nbytes) for key in keys])
        indexes = []
        for key, fill in zip(keys, fills, strict=True):
            data = HOST.empty(nbytes)
            filled = fill(data)
            if filled is None and self._whole:
                self._whole.refuse_if_lost(key)
            try:
                indexes.append(no_entries(layout) if filled is None else decode_index(layout, index, data[:filled]))
            except DamageError as error:
                self._blame(key, str(error))
        return indexes


def _piece(data: HostBytes, numbers: list[int], sizes: list[int]) -> Piece:
    lengths = np.array(sizes, np.int64)
    return Piece(Batch(data, starts_of(lengths), lengths, _device=HOST), np.array(numbers, np.int64))
