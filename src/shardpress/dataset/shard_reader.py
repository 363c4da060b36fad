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
        self,
        lane: Lane,
        wanted: Sequence[range],
        tick: Tick = no_tick,
        *,
        fetch: bool = True,
        skips_damage: bool = True,
    ) -> Iterator[tuple[int, HostBytes]]:
        """The sound chunks that touch the wanted ranges of the stream, as stream offsets and bytes, in order."""
        file_name, lost = self._shard.index_file, []
        try:
            index = self.index = self.index or self._shard.read_index(self._storage)
            file_name, bounds = self._shard.file, index.bounds + self._shard.offset
            runs = _touched_chunks(bounds, wanted)
            with self._storage.open(file_name) as file:
                for chunks, data in _decode_runs(index, file, lane, runs, tick, fetch):
                    if data is not None:
                        yield int(bounds[chunks.start]), data
                        continue
                    lost.append(chunks)
                    if not skips_damage:
                        break
                problem = _describe_damage(index, file, lost, is_whole_read=sum(map(len, runs)) == len(index.chunks))
        except DamageError as error:
            self.faults.append(Fault(file_name, str(error), [range(self._shard.offset, self._shard.end)]))
            return
        if problem:
            self.faults.append(Fault(file_name, problem, [range(bounds[run.start], bounds[run.stop]) for run in lost]))


def _decode_runs(
    index: Index, file: StoredFile, lane: Lane, runs: list[range], tick: Tick, fetch: bool
) -> Iterator[tuple[range, HostBytes | None]]:
    """Stretches of chunks with their bytes, or with None if they are damaged."""
    for batch in (batch for run in runs for batch in lane.batches(index.recipe, run)):
        data, damaged = _decode(index, file, lane, batch, fetch)
        for chunks, is_damaged in _runs_of(damaged, batch.start):
            start = _span(index.bounds, range(batch.start, chunks.start))
            yield chunks, None if is_damaged else data[start : start + _span(index.bounds, chunks)]
        tick(_span(index.bounds, batch), _span(index.stored_bounds, batch))


def _describe_damage(index: Index, file: StoredFile, lost: list[range], *, is_whole_read: bool) -> str:
    problems = []
    if file.size != index.stored_size:
        problems.append(f"it has {file.size} bytes instead of {index.stored_size}")
    elif is_whole_read and not _has_head_and_tail(index, file):
        problems.append("its frame's header or end mark is altered")
    if lost:
        problems.append(f"{sum(map(len, lost))} of its {len(index.chunks)} chunks cannot be read")
    return "; ".join(problems)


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
    if read_end >= file.size:
        return np.empty(0, np.uint8), np.ones(len(batch), np.bool_)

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
