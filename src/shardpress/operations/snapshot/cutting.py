"""The task that cuts a part of a job's input into pieces, hashes them, and stores the new ones in a shard.

The bytes are read once, and stay on the device from cutting to encoding. So a hash is always that of what was stored.

Besides the cuts of docs/format.md, a job cuts where its recipe changes, and 2 MiB into a task's range if that has no
cut until there. With a recipe for numbers, up to 7 zeros before a piece keep its items' phase.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardpress.codecs.batch import starts_of
from shardpress.cuda.device import Array, FillAt
from shardpress.engine import pipeline
from shardpress.engine.auto import Auto
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.lane import Lane
from shardpress.engine.pieces import LOOKBACK_NBYTES, MAX_PIECE_NBYTES, copy_pieces, find_cuts, hash_pieces
from shardpress.engine.pipeline import Encoded, Source
from shardpress.engine.recipe import Recipe
from shardpress.engine.stages import KERNEL
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.bases import moved
from shardpress.formats.dataset.extents import spread
from shardpress.formats.dataset.pages.pieces import HASHED, Pieces
from shardpress.formats.dataset.shard_writer import Written, write_alone
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.extents import Extent
from shardpress.native.steps import Numbers
from shardpress.operations.series.encoder import DeltaEncoder
from shardpress.operations.series.lineage import Reference
from shardpress.operations.snapshot.piece_index import UNKNOWN, PieceIndex
from shardpress.operations.snapshot.receipts import Stored, read_receipt, write_receipt
from shardpress.sizes import KIB, MIB

LEAST_WINDOW_NBYTES = 8 * MIB
OVERLAP_NBYTES = LOOKBACK_NBYTES + MAX_PIECE_NBYTES  # the most that a task reads beyond its own range
LONGEST_CHOSEN_NBYTES = 16 * MIB  # of the chunks that `auto` may choose
MOST_STRIDE_NBYTES = 512 * MIB
ALIGNMENT, LEAST_ALIGNED_NBYTES = 8, KIB  # for numbers, whose items must keep their phase


def stride_for(shard_size: int) -> int:
    """Return the size of a task's own range. With its overlap, that of a usual shard fills one batch of a GPU."""
    return min(shard_size - OVERLAP_NBYTES if shard_size >= 16 * MAX_PIECE_NBYTES else shard_size, MOST_STRIDE_NBYTES)


class Receipts(NamedTuple):
    are_written: bool = False
    are_read: bool = False


NO_RECEIPTS = Receipts()


class Cut(NamedTuple):
    found: Pieces
    """The task's pieces, by their positions in the job's input."""
    stored: list[Stored]
    """The new ones. They are in one shard at most, unless the job has been restarted."""
    number: int


@dataclass(frozen=True)
class Cutter:
    """The task that cuts a part of the stream into pieces, and stores the new ones.

    Its pieces reach from the first cut in `own` to the first one after it, so neighbours agree without any message.
    """

    storage: Storage
    batch: str
    number: int
    recipe: Recipe | Auto
    index: PieceIndex
    own: range
    edges: Numbers
    """Where its input starts, where each file or run between holes starts in it, and where it ends."""
    origin: int | None
    """For numbers, the position from which the recipe's phase counts."""
    receipts: Receipts = NO_RECEIPTS
    reference: Reference | None = None
    """Its base is by positions in the job's input."""

    def __call__(self, lane: Lane, fill_at: FillAt) -> Cut:
        packer, found = _Packer(lane, self.recipe, self._window_nbytes(lane), self.reference), list[Pieces]()
        stored = read_receipt(self.storage, self.batch, self.number, lane) if self.receipts.are_read else []

        def records() -> Iterator[Encoded]:
            for data, start, bounds in self._windows(lane, fill_at):
                pieces = np.empty(len(bounds) - 1, HASHED)
                pieces["offset"], pieces["size"] = positions, sizes = bounds[:-1], np.diff(bounds)
                pieces["digest"] = digests = hash_pieces(lane, data, positions - start, sizes).view("S32")[:, 0]
                found.append(pieces)
                rows = np.flatnonzero(self.index.find(digests) == UNKNOWN)
                rows = rows[self.index.claim(digests[rows], positions[rows])]
                for _, kept in stored:
                    rows = rows[~np.isin(digests[rows], kept["digest"])]
                lane.tick(int(sizes.sum() - sizes[rows].sum()), 0)
                yield from packer.add(data, start, pieces[rows], self.origin)
            yield from packer.flush(is_last=True)

        encoded = records()
        if first := next(encoded, None):
            assert isinstance(packer.recipe, Recipe)
            name = layout.index_name(self.batch, self.number)
            shard = write_alone(self.storage, name, packer.recipe, itertools.chain([first], encoded))
            stored.append(Stored(packer.written(shard), np.concatenate(packer.stored)))
            if self.receipts.are_written:
                write_receipt(self.storage, self.batch, self.number, stored)
        return Cut(np.concatenate([np.empty(0, HASHED), *found]), stored, self.number)

    def _window_nbytes(self, lane: Lane) -> int:
        """Return how much is read at once. Tasks of about one size get the same, so that they need no new buffers."""
        return min(
            max(lane.batch_nbytes, LEAST_WINDOW_NBYTES), 1 << int(self.edges[-1] - self.edges[0] - 1).bit_length()
        )

    def _windows(self, lane: Lane, fill_at: FillAt) -> Iterator[tuple[Array, int, Numbers]]:
        """Yield bytes on the device, their position, and the bounds of the next pieces, which lie in them."""
        start, end, position = int(self.edges[0]), int(self.edges[-1]), None
        buffer, kept = lane.on_device("window", nbytes := self._window_nbytes(lane)), 0
        while True:
            data = buffer[: min(nbytes, end - start)]
            pipeline.upload(lane, fill_at, start + kept, data[kept:])
            lane.clock.enter(KERNEL)
            cuts = self._cuts_in(lane, data, start)
            if position is None:
                position = int(cuts[cuts >= self.own.start].min(initial=self.own.start + MAX_PIECE_NBYTES))
            last = int(cuts.searchsorted(self.own.stop))
            is_last, cuts = last < len(cuts), cuts[: last + 1]
            cuts = np.append(position, cuts[cuts > position])
            # Short of the last cut, the window's end is none, but forced ones may come before it.
            bounds = (
                _with_forced_cuts(cuts) if is_last else _with_forced_cuts(np.append(cuts, start + data.size + 1))[:-1]
            )
            yield data, start, bounds
            if is_last:
                return
            position = int(bounds[-1])
            kept = start + data.size - (position - LOOKBACK_NBYTES)
            lane.device.copy(buffer[:kept], data[data.size - kept :])
            start = position - LOOKBACK_NBYTES

    def _cuts_in(self, lane: Lane, data: Array, start: int) -> Numbers:
        """Return the edges, and the cuts by content that depend on nothing before an edge or before `data`."""
        edges = self.edges[self.edges.searchsorted(start) : self.edges.searchsorted(start + data.size, "right")]
        cuts, before = find_cuts(lane, data) + start, np.append(start, edges)
        return np.union1d(edges, cuts[cuts - before[before.searchsorted(cuts, "right") - 1] >= LOOKBACK_NBYTES])


def input_range(own: range, edges: Numbers) -> range:
    """Return what a task must read, given the edges of all the input around it."""
    first, last = edges.searchsorted(own.start, "right") - 1, edges.searchsorted(own.stop)
    return range(
        max(own.start - LOOKBACK_NBYTES, int(edges[first])), min(own.stop + MAX_PIECE_NBYTES, int(edges[last]))
    )


def _with_forced_cuts(bounds: Numbers) -> Numbers:
    """Cut longer pieces at the multiples of the largest size."""
    counts = -(-np.diff(bounds) // MAX_PIECE_NBYTES)
    return np.append(np.repeat(bounds[:-1], counts) + spread(0 * counts, counts) * MAX_PIECE_NBYTES, bounds[-1])


class _Packer:
    """It lays new pieces end to end on the device, and encodes them in chunks that are as long as a plain job's."""

    def __init__(self, lane: Lane, recipe: Recipe | Auto, window_nbytes: int, reference: Reference | None) -> None:
        self._deltas: DeltaEncoder | None = None
        self._reference, self._base = reference, list[Extent[int]]()
        self.recipe, self.stored = recipe, [np.empty(0, HASHED)]
        self._lane, self._window_nbytes, self._filled, self._flushed = lane, window_nbytes, 0, 0
        chunk_size = max(recipe.chunk_size, LONGEST_CHOSEN_NBYTES if isinstance(recipe, Auto) else 0)
        self._capacity = window_nbytes + window_nbytes // LEAST_ALIGNED_NBYTES * ALIGNMENT + 2 * chunk_size
        self._buffer: Array = None

    def add(self, data: Array, start: int, pieces: Pieces, origin: int | None) -> Iterator[Encoded]:
        if not len(pieces):
            return
        positions, sizes = pieces["offset"], pieces["size"].astype(np.int64)
        offsets = self._flushed + self._filled + starts_of(sizes)
        if origin is not None:
            rows, pads = np.flatnonzero(sizes >= LEAST_ALIGNED_NBYTES), np.zeros_like(sizes)
            pads[rows] = np.diff((positions - origin - offsets)[rows], prepend=0) % ALIGNMENT
            offsets += pads.cumsum()
        end = int(offsets[-1] + sizes[-1])
        if self._buffer is None:
            self._buffer = self._lane.on_device("pending", self._capacity)
        if end - self._flushed > self._capacity:
            yield from self.flush(is_last=False)
        if origin is not None:
            self._buffer[self._filled : end - self._flushed].fill(0)
        copy_pieces(self._lane, data, positions - start, sizes, self._buffer, offsets - self._flushed)
        if self._reference:
            for position, size, offset in zip(positions.tolist(), sizes.tolist(), offsets.tolist(), strict=True):
                self._base += moved(self._reference.base, range(position, position + size), offset)
        self._filled, pieces["offset"] = end - self._flushed, offsets
        self.stored.append(pieces)

    def flush(self, *, is_last: bool) -> Iterator[Encoded]:
        """Encode the whole chunks, and at the end the rest too."""
        if not self._filled:
            return
        lane, buffer = self._lane, self._buffer
        source = Source.of(buffer, lane.device)
        if isinstance(self.recipe, Auto):
            self.recipe = self._choose(self.recipe, source)
        if lane.device.runs_kernels and self._filled > self._window_nbytes // 8:
            pipeline.reserve_for_encoding(lane, self.recipe, self._window_nbytes)
        rest = 0 if is_last else self._filled % self.recipe.chunk_size
        nbytes = self._filled - rest
        if self._deltas and self.recipe == self._deltas.recipe:
            yield from self._deltas.encode(
                nbytes, source, moved(self._base, range(self._flushed, self._flushed + nbytes))
            )
        else:
            yield from pipeline.encode(lane, self.recipe, ChunkTable.covering(nbytes, self.recipe.chunk_size), source)
        if rest:
            lane.device.copy(buffer[:rest], buffer[nbytes:])
        self._filled, self._flushed = rest, self._flushed + nbytes

    def written(self, shard: Shard) -> Written:
        assert isinstance(self.recipe, Recipe)
        if not (deltas := self._deltas):
            return Written(shard, self.recipe)
        shard = deltas.described(shard) if self.recipe == deltas.recipe else shard
        return Written(shard, self.recipe, damaged=deltas.damaged)

    def _choose(self, auto: Auto, source: Source) -> Recipe:
        if not (self._reference and self._base):
            return auto.choose(self._lane, self._filled, source)
        self._deltas = DeltaEncoder(self._lane, self._reference, auto)
        return self._deltas.choose(self._filled, source, self._base)
