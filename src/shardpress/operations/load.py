"""Filling arrays from a dataset. For those on a GPU, only the stored bytes cross the bus.

Entries may share bytes of the stream, and have theirs in any order. Each place's bytes are still read in one pass.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from shardpress.arrays.pieces import AnyPiece
from shardpress.cuda.device import HOST, Device
from shardpress.engine.context import JobContext
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.executor import Executor, Task
from shardpress.engine.lane import Lane
from shardpress.formats.dataset.entries import HOLE, Entry
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.ranges import Ranges
from shardpress.jobs.array_plan import ArrayPlan, TaskGroup
from shardpress.jobs.reports import Report
from shardpress.sizes import MIB

MIN_TASK_NBYTES, MIN_GPU_TASK_NBYTES, MAX_TASK_NBYTES = 8 * MIB, 32 * MIB, 64 * MIB

NamedPiece = tuple[Entry, AnyPiece]
"""The piece counts from the start of the stream, or from that of the entry if it has `extents`."""


class Use(NamedTuple):
    """A range of the stream that a piece takes its bytes from."""

    start: int
    stop: int
    shift: int
    """What to add to an offset in the stream, to count as the piece does."""
    entry: Entry
    piece: AnyPiece


class Part(NamedTuple):
    """What one task reads, and where that goes."""

    shard: Shard
    runs: list[range]
    uses: list[Use]


@dataclass
class Needs:
    """What the pieces at one place need."""

    runs: list[range] = field(default_factory=list)
    """The ranges of the stream to decode. A slice needs less than its uses span."""
    uses: list[Use] = field(default_factory=list)
    holes: list[tuple[Entry, AnyPiece, range]] = field(default_factory=list)

    def add(self, entry: Entry, piece: AnyPiece, runs: list[range]) -> None:
        self.runs += runs
        self.uses.append(Use(piece.start, piece.end, 0, entry, piece))

    def add_scattered(self, entry: Entry, piece: AnyPiece, runs: list[range], bounds: list[int]) -> None:
        """Add a piece of an entry that has extents. `bounds` has their starts in the entry, and then its size."""
        assert entry.extents
        last = -1
        for run in runs:
            for number in range(bisect_right(bounds, run.start) - 1, bisect_left(bounds, run.stop)):
                start, stop, offset = bounds[number], bounds[number + 1], entry.extents[2 * number + 1]
                own, shift = range(max(start, run.start), min(stop, run.stop)), start - offset
                if offset == HOLE:
                    self.holes.append((entry, piece, own))
                    continue
                self.runs.append(range(own.start - shift, own.stop - shift))
                if number != last:
                    first, end = max(start, piece.start), min(stop, piece.end)
                    self.uses.append(Use(first - shift, end - shift, shift, entry, piece))
                    last = number


class LoadPlan(ArrayPlan):
    nbytes: int

    def __init__(self, reader: DatasetReader, pieces: Iterable[NamedPiece]) -> None:
        """List what to read. It waits for each GPU's current stream, so the caller's thread must make it."""
        super().__init__()
        self._reader, self._names, self._size, self.nbytes = reader, set[str](), 0, 0
        by_place = defaultdict[Device, Needs](Needs)
        bounds: dict[int, list[int]] = {}  # by the identity of the extents, which the tensors of one file share
        least_gap = min((recipe.chunk_size for recipe in reader.manifest.root.recipes), default=1)
        for entry, piece in pieces:
            needs, runs = by_place[piece.target.device], piece.runs(least_gap)
            self._names.add(entry.name)
            self._size += sum(map(len, runs))
            if entry.extents is None:
                needs.add(entry, piece, runs)
                continue
            if id(entry.extents) not in bounds:
                bounds[id(entry.extents)] = list(accumulate(entry.extents[::2], initial=0))
            needs.add_scattered(entry, piece, runs, bounds[id(entry.extents)])
        for place, needs in by_place.items():
            with place.activate():
                place.wait()
            needs.runs = list(Ranges.of(needs.runs))
            self.groups.append(TaskGroup(place, partial(self._tasks, place, needs)))
            self.nbytes += sum(map(len, needs.runs))

    def executor_for(self, place: Device, choice: str, context: JobContext) -> Executor:
        """Decode for a GPU on that GPU, and for the host where `choice` says, whatever else is loaded."""
        return EXECUTORS.for_job(context, choice if place is HOST else "gpu", place)

    def finish(self, results: list[Any], context: JobContext) -> Report:
        manifest = self._reader.manifest
        facts: dict[str, Any] = {"entries": len(self._names), "size": self._size, "lossy": manifest.root.lossy}
        return Report(dataset=manifest.storage.location, **facts, **context.summary())

    def _tasks(self, place: Device, needs: Needs, executor: Executor) -> list[Task]:
        nbytes = sum(map(len, needs.runs))
        task_nbytes = MIN_GPU_TASK_NBYTES if executor.device.runs_kernels else MIN_TASK_NBYTES
        while task_nbytes < MAX_TASK_NBYTES and 2 * task_nbytes * executor.lanes <= nbytes:
            task_nbytes *= 2
        parts = _parts(self._reader, needs, task_nbytes)
        tasks: list[Task] = [partial(_read, self._reader, place, part) for part in parts]
        for entry, piece, hole in needs.holes:
            tasks += [partial(_fill_hole, self._reader, entry, piece, part) for part in _cut(hole, task_nbytes)]
        return tasks


def _cut(span: range, nbytes: int) -> Iterator[range]:
    return (span[start : start + nbytes] for start in range(0, len(span), nbytes))


def _parts(reader: DatasetReader, needs: Needs, task_nbytes: int) -> list[Part]:
    """Cut the runs at the ends of shards and at the multiples of `task_nbytes` within them, or after the tile there."""
    uses = sorted(needs.uses, key=lambda use: use.start)
    firsts = [use.start for use in uses]

    def cut_at(offset: int) -> int:
        use = uses[max(bisect_right(firsts, offset) - 1, 0)]
        return use.piece.cut_at(offset + use.shift) - use.shift

    parts, part_end = list[Part](), 0
    for run in needs.runs:
        while run:
            if run.start >= part_end:
                shard = reader.shard_at(run.start)
                part_end = min(cut_at(run.start + task_nbytes - (run.start - shard.offset) % task_nbytes), shard.end)
                parts.append(Part(shard, [], []))
            parts[-1].runs.append(run[: part_end - run.start])
            run = run[part_end - run.start :]
    starts, stops = [part.runs[0].start for part in parts], [part.runs[-1].stop for part in parts]
    for use in uses:
        for part in parts[bisect_right(stops, use.start) : bisect_left(starts, use.stop)]:
            part.uses.append(use)
    return parts


def _fill_hole(reader: DatasetReader, entry: Entry, piece: AnyPiece, hole: range, lane: Lane) -> None:
    for start, zeros, _ in reader.read_entry(lane, entry, hole, piece.target.device):
        piece.take(start, zeros)


def _read(reader: DatasetReader, place: Device, part: Part, lane: Lane) -> None:
    def name_at(offset: int) -> str:
        return repr(uses[min(bisect_right(reaches, offset), len(uses) - 1)].entry.name)

    uses = part.uses
    starts, reaches = [use.start for use in uses], list(accumulate((use.stop for use in uses), max))
    for start, data, _ in reader.read_shard(lane, part.shard, part.runs, place, name_at):
        stop = start + data.size
        for use in uses[bisect_right(reaches, start) : bisect_left(starts, stop)]:
            if use.stop > start:
                first = max(use.start, start)
                use.piece.take(first + use.shift, data[first - start : use.stop - start])
