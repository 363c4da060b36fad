"""Comparing the content of compressed sources with a dataset's entries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardpress.cuda.device import HOST, HostBytes, address_of
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.errors import DamageError, TrailingBytesError, UnsupportedError
from shardpress.formats.dataset.entries import HOLE
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.extents import Extents
from shardpress.formats.dataset.faults import Fault
from shardpress.formats.dataset.shard_reader import ShardReader
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.native.steps import Numbers, for_each
from shardpress.operations.comparing import Doubt
from shardpress.operations.unpack.sources import content_of, groups_of
from shardpress.sizes import MIB
from shardpress.sources.table import SourceTable

HELD_NBYTES = 32 * MIB  # of content; the chunks at its ends are decoded twice


def comparing_tasks(
    sources: SourceTable, entries: EntryTable, storage: Storage, shards: Sequence[Shard], allow_trailing: bool
) -> tuple[int, Iterator[Task]]:
    """Return the bytes to compare, and the tasks that compare each unpacked source with its row of `entries`."""

    def task(group: slice) -> Task:
        extents = Extents.with_holes(entries[group])
        own = [shard for shard, _ in extents[extents.offsets != HOLE].by_shard(shards)]
        return _Compare(sources[group], entries.sizes[group], extents, storage, own, allow_trailing)

    return len(groups := groups_of(sources)), map(task, groups)


@dataclass(frozen=True)
class _Compare:
    sources: SourceTable
    sizes: Numbers
    extents: Extents
    storage: Storage
    shards: list[Shard]
    allow_trailing: bool

    def __call__(self, lane: Lane) -> tuple[list[Fault], dict[str, str]]:
        """Return what is wrong with each source that differs. The shards' faults are for their own tasks to find."""
        problems, held, filled = dict[int, str](), np.empty(HELD_NBYTES, np.uint8), 0
        doubts: dict[int, str] = {}
        starts, ends = np.zeros((2, len(self.sources)), np.int64)  # of what is held of each source

        def compare() -> None:
            for row, offset in self._differences(lane, held[:filled], starts, ends):
                problems.setdefault(row, f"it differs at byte {offset}")
            starts[:] = ends

        for row, source in enumerate(self.sources):
            try:
                for piece in content_of(source, lane, HOST, self.allow_trailing):
                    while nbytes := min(len(piece), held.size - filled):
                        held[filled : filled + nbytes], piece = piece[:nbytes], piece[nbytes:]
                        filled, ends[row] = filled + nbytes, ends[row] + nbytes
                        if filled == held.size:
                            compare()
                            filled = 0
            except TrailingBytesError as error:
                doubts[row] = Doubt(error)
            except (DamageError, UnsupportedError) as error:
                problems[row] = str(error)
            if ends[row] != self.sizes[row]:
                problems.setdefault(row, f"it unpacks to {ends[row]} bytes, but has {self.sizes[row]} in the dataset")
        compare()
        return [], {self.sources.names.name(row): problem for row, problem in (doubts | problems).items()}

    def _differences(self, lane: Lane, held: HostBytes, starts: Numbers, ends: Numbers) -> Iterator[tuple[int, int]]:
        """Yield the sources whose held bytes are not the stored ones, each with its first offset that differs."""
        own, bounds = self.extents, np.concatenate([[0], np.cumsum(ends - starts)])
        firsts = np.maximum(own.starts, starts[own.rows])
        sizes = np.minimum(own.starts + own.sizes, ends[own.rows]) - firsts
        # These start at their places among the held bytes.
        parts = Extents(own.rows, firsts + (bounds[:-1] - starts)[own.rows], sizes, own.offsets + firsts - own.starts)
        stored = held.copy()  # so that lost chunks are no difference
        for hole in parts[(sizes > 0) & (own.offsets == HOLE)].spans():
            stored[hole.start : hole.stop] = 0
        for shard, wanted in parts[(sizes > 0) & (own.offsets != HOLE)].by_shard(self.shards):
            with lane.uncounted():
                for start, data in ShardReader(self.storage, shard).read(lane, list(wanted.ranges())):
                    found = wanted.within(range(start, start + data.size))
                    sources = address_of(data) + found.offsets - start
                    for_each("copy_chunk", len(found), address_of(stored) + found.starts, sources, found.sizes)
        places = (address_of(side) + bounds[:-1] for side in (held, stored))
        for row in np.flatnonzero(for_each("compare_chunks", len(starts), *places, ends - starts)).tolist():
            yield (
                row,
                int(
                    starts[row]
                    + (held[bounds[row] : bounds[row + 1]] != stored[bounds[row] : bounds[row + 1]]).argmax()
                ),
            )
