"""Reading one shard. Only bytes whose chunk passed both checksums come out."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from shardpress.cuda.device import HostBytes
from shardpress.dataset.faults import Fault
from shardpress.dataset.index import Index
from shardpress.dataset.index_rebuilding import rebuild_index
from shardpress.dataset.shards import Shard
from shardpress.dataset.storage import Storage, StoredFile
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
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
        self.rebuilt_index = b""
        """What the index file should hold, if it was damaged and the shard has made up for it."""
        self._storage, self._shard = storage, shard

    @property
    def recipe(self) -> Recipe:
        """Known once `read` has given some bytes."""
        assert self.index
        return self.index.recipe

    def check(self, lane: Lane, tick: Tick = no_tick) -> list[Fault]:
        for _ in self.read(lane, [self._shard.stream], tick, fetch=False):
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
        shard, file_name = self._shard, self._shard.index_file
        lost: list[ChunkTable] = []
        try:
            index = self.index = self.index or self._read_index()
            file_name, runs = shard.file, _touched_chunks(index.chunks, shard.offset, wanted)
            with self._storage.open(file_name) as file:
                for chunks, data in _decode_runs(index, file, lane, runs, tick, fetch):
                    if data is not None:
                        yield shard.offset + chunks.start, data
                        continue
                    lost.append(chunks)
                    if not skips_damage:
                        break
                problem = _describe_damage(index, file, lost, is_whole_read=sum(map(len, runs)) == len(index.chunks))
        except DamageError as error:
            self.faults.append(Fault(file_name, str(error), [shard.stream]))
            return
        if problem:
            self.faults.append(Fault(file_name, problem, [shard.stream[chunks.start : chunks.end] for chunks in lost]))

    def _read_index(self) -> Index:
        try:
            return self._shard.read_index(self._storage)
        except DamageError as error:
            problem = str(error)
        try:
            index, self.rebuilt_index = rebuild_index(self._storage, self._shard)
        except DamageError:
            raise DamageError(f"{problem}, and its shard cannot make up for it") from None
        self.faults.append(Fault(self._shard.index_file, problem))
        return index


def _touched_chunks(chunks: ChunkTable, offset: int, wanted: Sequence[range]) -> list[range]:
    """`wanted` is in order, inside the shard that starts at `offset`, and without overlaps."""
    bounds = chunks.bounds[0].data
    runs: list[range] = []
    for part in filter(None, wanted):
        first, stop = (
            bisect.bisect_right(bounds, part.start - offset) - 1,
            bisect.bisect_left(bounds, part.stop - offset),
        )
        runs.append(range(runs.pop().start if runs and first <= runs[-1].stop else first, stop))
    return runs


def _decode_runs(
    index: Index, file: StoredFile, lane: Lane, runs: list[range], tick: Tick, fetch: bool
) -> Iterator[tuple[ChunkTable, HostBytes | None]]:
    """Stretches of chunks with their bytes, or with None if they are damaged."""
    cut = partial(lane.batches, index.recipe) if fetch else partial(lane.batches_to_check, index.recipe, index.chunks)
    for batch in (index.chunks[batch] for run in runs for batch in cut(run)):
        data, damaged = _decode(index, file, lane, batch, fetch)
        if damaged:
            for is_damaged, group in itertools.groupby(range(len(batch)), damaged.__contains__):
                numbers = list(group)
                part = batch[range(numbers[0], numbers[-1] + 1)]
                yield part, None if is_damaged else data[part.start - batch.start : part.end - batch.start]
        else:
            yield batch, data
        tick(batch.size, batch.stored_size)


def _decode(index: Index, file: StoredFile, lane: Lane, batch: ChunkTable, fetch: bool) -> tuple[HostBytes, set[int]]:
    if len(index.head) + batch.stored_start >= file.size:
        return np.empty(0, np.uint8), set(range(len(batch)))
    read_end = batch.stored_start

    def fill(buffer: HostBytes) -> None:
        nonlocal read_end
        read_end += file.read_into(buffer, len(index.head) + read_end)

    data, damaged = lane.decode(index.recipe, batch, fill, fetch=fetch)
    # Past a cut the buffer holds an earlier batch, which may well be the same bytes.
    whole_chunks = bisect.bisect_right(batch.bounds[1].data, read_end) - 1
    return data, {*damaged, *range(whole_chunks, len(batch))}


def _describe_damage(index: Index, file: StoredFile, lost: list[ChunkTable], *, is_whole_read: bool) -> str:
    problems = []
    if file.size != index.stored_size:
        problems.append(f"it has {file.size} bytes instead of {index.stored_size}")
    elif is_whole_read and not _has_head_and_tail(index, file):
        problems.append("its frame's header or end mark is altered")
    if lost:
        problems.append(f"{sum(map(len, lost))} of its {len(index.chunks)} chunks cannot be read")
    return "; ".join(problems)


def _has_head_and_tail(index: Index, file: StoredFile) -> bool:
    ends = ((0, index.head), (index.stored_size - len(index.tail), index.tail))
    return all(file.read(len(expected), offset) == expected for offset, expected in ends)
