"""Reading one shard. Only bytes whose chunk passed both checksums come out."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from shardpress.cuda.device import HostBytes
from shardpress.dataset.damage import Fault
from shardpress.dataset.index import Index
from shardpress.dataset.shards import Shard
from shardpress.dataset.storage import Storage, StoredFile
from shardpress.engine.lane import Lane
from shardpress.errors import DamageError

Tick = Callable[[int, int], None]
"""Told the decoded and the stored bytes of each batch. It raises to stop the work."""


def no_tick(nbytes: int, stored_nbytes: int) -> None:
    pass


class ShardReader:
    """Damage never raises here: it is left out of the bytes, and described in `faults` once they are all read."""

    def __init__(self, storage: Storage, shard: Shard, index: Index | None = None) -> None:
        self.faults: list[Fault] = []
        self.index = index
        self._storage, self._shard = storage, shard

    def check(self, lane: Lane, tick: Tick = no_tick) -> list[Fault]:
        for _ in self.read(lane, [range(self._shard.offset, self._shard.end)], tick, fetch=False):
            pass
        return self.faults

    def read(
        self, lane: Lane, wanted: Sequence[range], tick: Tick = no_tick, *, fetch: bool = True
    ) -> Iterator[tuple[int, HostBytes]]:
        """The chunks that touch the wanted ranges of the stream, as stream offsets and bytes, in order."""
        file_name = self._shard.index_file
        try:
            self.index = self.index or self._shard.read_index(self._storage)
            file_name = self._shard.file
            with self._storage.open(file_name) as file:
                yield from self._read_chunks(self.index, file, lane, wanted, tick, fetch)
        except DamageError as error:
            self.faults.append(Fault(file_name, str(error), [range(self._shard.offset, self._shard.end)]))

    def _read_chunks(
        self, index: Index, file: StoredFile, lane: Lane, wanted: Sequence[range], tick: Tick, fetch: bool
    ) -> Iterator[tuple[int, HostBytes]]:
        bounds = index.bounds + self._shard.offset
        runs = _touched_chunks(bounds, wanted)
        lost, damaged_count = [], 0
        for batch in (batch for run in runs for batch in lane.batches(index.recipe, run)):
            data, damaged = _decode(index, file, lane, batch, fetch)
            for chunks, is_damaged in _runs_of(damaged, batch.start):
                start, end = int(bounds[chunks.start]), int(bounds[chunks.stop])
                if is_damaged:
                    lost.append(range(start, end))
                    damaged_count += len(chunks)
                else:
                    yield start, data[start - bounds[batch.start] : end - bounds[batch.start]]
            tick(_span(bounds, batch), _span(index.stored_bounds, batch))

        problems = [f"{damaged_count} of its {len(index.chunks)} chunks cannot be read"] if lost else []
        if file.size != index.stored_size:
            problems.insert(0, f"it has {file.size} bytes instead of {index.stored_size}")
        elif sum(map(len, runs)) == len(index.chunks) and not _has_head_and_tail(index, file):
            problems.append("its frame's header or end mark is altered")
        if problems:
            self.faults.append(Fault(self._shard.file, "; ".join(problems), lost))


def _span(bounds: NDArray[np.int64], chunks: range) -> int:
    return int(bounds[chunks.stop] - bounds[chunks.start])


def _touched_chunks(bounds: NDArray[np.int64], wanted: Sequence[range]) -> list[range]:
    """`wanted` is in order, inside the shard and without overlaps."""
    firsts = np.searchsorted(bounds, [part.start for part in wanted if part], "right") - 1
    stops = np.searchsorted(bounds, [part.stop for part in wanted if part], "left")
    runs: list[range] = []
    for first, stop in zip(firsts.tolist(), stops.tolist(), strict=True):
        runs.append(range(runs.pop().start if runs and first <= runs[-1].stop else first, stop))
    return runs


def _runs_of(flags: NDArray[np.bool_], first: int) -> Iterator[tuple[range, bool]]:
    edges = [0, *(np.flatnonzero(flags[1:] != flags[:-1]) + 1).tolist(), flags.size]
    return ((range(first + start, first + stop), bool(flags[start])) for start, stop in itertools.pairwise(edges))


def _decode(
    index: Index, file: StoredFile, lane: Lane, batch: range, fetch: bool
) -> tuple[HostBytes, NDArray[np.bool_]]:
    read_end = int(index.stored_bounds[batch.start])

    def fill(buffer: HostBytes) -> None:
        nonlocal read_end
        read_end += file.read_into(buffer, read_end)

    data, damaged = lane.decode(index.recipe, index.chunks[batch], fill, fetch=fetch)
    # Past a cut the buffer holds an earlier batch, which may well be the same bytes.
    return data, damaged | (index.stored_bounds[batch.start + 1 : batch.stop + 1] > read_end)


def _has_head_and_tail(index: Index, file: StoredFile) -> bool:
    for offset, expected in ((0, index.head), (int(index.stored_bounds[-1]), index.tail)):
        found = np.empty(len(expected), np.uint8)
        if found[: file.read_into(found, offset)].tobytes() != expected:
            return False
    return True
