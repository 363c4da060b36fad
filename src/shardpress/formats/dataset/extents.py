"""Where the bytes of entries lie in the stream. An extent is a run of an entry's bytes, or a hole in it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shardpress.codecs.batch import starts_of
from shardpress.formats.dataset.entries import HOLE
from shardpress.formats.dataset.entry_table import EntryTable, Table
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.ranges import Ranges
from shardpress.native.steps import Numbers
from shardpress.untrusted import MAX_INT64


@dataclass(frozen=True, eq=False)
class Extents(Table):
    """Several may lie at one place, since equal bytes are stored once."""

    rows: Numbers
    """Their entries, in some table."""
    starts: Numbers
    """Their offsets in those entries."""
    sizes: Numbers
    offsets: Numbers

    @classmethod
    def with_holes(cls, entries: EntryTable) -> Self:
        """List the extents of each entry in order. Those of entries that have several come last."""
        sizes, listed = entries.sizes.copy(), entries.rows_with("extents")
        sizes[listed] = 0
        rows = np.flatnonzero(sizes)
        parts = [cls(rows, np.zeros_like(rows), sizes[rows], entries.offsets[rows])]
        return cls.concatenated(parts + [cls.of_list(entries.details[row]["extents"], row) for row in listed])

    @classmethod
    def of(cls, entries: EntryTable) -> Self:
        """List the extents that are stored."""
        extents = cls.with_holes(entries)
        return extents[extents.offsets != HOLE]

    @classmethod
    def of_list(cls, numbers: Sequence[int], row: int = 0) -> Self:
        """Take an entry's `extents`: a size and an offset for each."""
        sizes, offsets = np.array(numbers, np.int64).reshape(-1, 2).T
        return cls(np.full(len(sizes), row), starts_of(sizes), sizes, offsets)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def ends(self) -> Numbers:
        return self.offsets + self.sizes

    def ranges(self) -> Ranges:
        return Ranges.covering(self.offsets, self.ends)

    def spans(self) -> Iterator[range]:
        """Yield the range of each in its entry."""
        return map(range, self.starts.tolist(), (self.starts + self.sizes).tolist())

    def rows_meeting(self, ranges: Ranges) -> Numbers:
        return np.unique(self.rows[ranges.nbytes_in(self.offsets, self.sizes) > 0])

    def within(self, stream: range) -> Self:
        """Return the parts that lie in a range of the stream."""
        return self[(self.offsets < stream.stop) & (self.ends > stream.start)].clipped(stream.start, stream.stop)

    def clipped(self, start: int | Numbers, stop: int | Numbers) -> Self:
        """Cut each to a range of the stream that it reaches into."""
        offsets = np.maximum(self.offsets, start)
        return type(self)(
            self.rows, self.starts + offsets - self.offsets, np.minimum(self.ends, stop) - offsets, offsets
        )

    def by_shard(self, shards: Sequence[Shard]) -> Iterator[tuple[Shard, Self]]:
        """Yield each shard that holds some of them, with those parts by rising offset."""
        starts, ends = np.array([(shard.offset, shard.end) for shard in shards], np.int64).reshape(-1, 2).T
        parts = self.split_at(Ranges.points_of(starts, ends))
        parts = parts[np.argsort(parts.offsets, kind="stable")]
        firsts, stops = parts.offsets.searchsorted([starts, ends]).tolist()
        return (
            (shard, parts[first:stop]) for shard, first, stop in zip(shards, firsts, stops, strict=True) if first < stop
        )

    def split_at(self, offsets: Numbers) -> Self:
        """Cut them at those rising offsets of the stream."""
        bounds = np.concatenate([[0], offsets, [MAX_INT64]])
        firsts = bounds.searchsorted(self.offsets, "right") - 1
        counts = bounds.searchsorted(self.ends) - firsts
        gaps = spread(firsts, counts)
        return self[np.repeat(np.arange(len(self)), counts)].clipped(bounds[gaps], bounds[gaps + 1])

    def alone(self) -> tuple[Numbers, Self]:
        """Return the rows that they use, and themselves as extents of a table of just those rows."""
        rows, places = np.unique(self.rows, return_inverse=True)
        return rows, replace(self, rows=places)

    def placing(self, entries: EntryTable) -> EntryTable:
        """Give their entries these extents, which cover each in order. Neighbours in the stream are joined."""
        offsets, are_holes = self.offsets, self.offsets == HOLE
        goes_on = np.where(are_holes[1:], are_holes[:-1], (offsets[1:] == self.ends[:-1]) & ~are_holes[:-1])
        firsts = np.flatnonzero(np.append(True, ~goes_on | (self.starts[1:] == 0))[: len(self)])
        owners, offsets, sizes = self.rows[firsts], offsets[firsts], np.add.reduceat(self.sizes, firsts)
        rows, details = entries.copy_of_rows(), entries.details.copy()
        is_whole = (sizes == entries.sizes[owners]) & (offsets != HOLE)
        rows["offset"][owners] = offsets * is_whole
        pairs, owners = np.stack([sizes, offsets], 1)[~is_whole], owners[~is_whole]
        bounds = np.flatnonzero(np.diff(owners, prepend=-1, append=-1)).tolist()
        for first, stop in itertools.pairwise(bounds):
            details[owners[first]] = (details[owners[first]] or {}) | {"extents": pairs[first:stop].ravel().tolist()}
        return EntryTable(entries.names, rows, details)


def spread(firsts: Numbers, counts: Numbers) -> Numbers:
    """Lay the ranges that start so, and are so long, end to end."""
    return np.repeat(firsts - starts_of(counts), counts) + np.arange(counts.sum())


def shifted(entries: EntryTable, first: int, to: int) -> EntryTable:
    """Move the extents from the offset `first` on, so that they count from `to`."""
    if first == to:
        return entries
    rows, details = entries.copy_of_rows(), entries.details.copy()
    rows["offset"] += (rows["offset"] >= first) * (to - first)
    for row in entries.rows_with("extents"):
        pairs = np.array(details[row]["extents"], np.int64)
        pairs[1::2] += (pairs[1::2] >= first) * (to - first)
        details[row], rows["offset"][row] = details[row] | {"extents": pairs.tolist()}, 0
    return EntryTable(entries.names, rows, details)
