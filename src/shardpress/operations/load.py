"""Filling arrays from a dataset. For those on a GPU, only the stored bytes cross the bus."""

import itertools
from collections.abc import Iterable
from functools import partial
from typing import Any

from shardpress.arrays.pieces import Piece
from shardpress.cuda.device import HOST, Device
from shardpress.engine.context import JobContext
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.executor import Executor, Task
from shardpress.engine.lane import Lane
from shardpress.errors import DamageError
from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.extents import Extent, within
from shardpress.jobs.array_plan import ArrayPlan, TaskGroup
from shardpress.jobs.reports import Report
from shardpress.sizes import MIB

MIN_TASK_NBYTES, MIN_GPU_TASK_NBYTES, MAX_TASK_NBYTES = 8 * MIB, 32 * MIB, 64 * MIB

NamedPiece = tuple[Entry, Piece]
"""The piece counts from the start of the stream, or from that of the entry if it has `extents`."""
Part = tuple[Shard, list[range]]


class LoadPlan(ArrayPlan):
    nbytes: int

    def __init__(self, reader: DatasetReader, pieces: Iterable[NamedPiece]) -> None:
        """List what to read. It waits for each GPU's current stream, so the caller's thread must make it."""
        super().__init__()
        self._reader, self._names, self.nbytes = reader, set[str](), 0
        by_place: dict[Device, list[Extent[NamedPiece]]] = {}
        least_gap = min((recipe.chunk_size for recipe in reader.manifest.root.recipes), default=1)
        for entry, piece in pieces:
            self._names.add(entry.name)
            if entry.extents is None:
                by_place.setdefault(piece.target.device, []).append(Extent(piece.start, piece.end, (entry, piece)))
            else:
                self._add_scattered(entry, piece, piece.runs(least_gap))
        for place, extents in by_place.items():
            extents.sort(key=lambda extent: extent.start)
            for earlier, later in itertools.pairwise(extents):
                if later.start < earlier.end:
                    raise DamageError(
                        f"the manifest is not valid: {earlier.file[0].name!r} and {later.file[0].name!r} overlap"
                    )
            with place.activate():
                place.wait()
            runs = [run for extent in extents for run in extent.file[1].runs(least_gap)]
            self.groups.append(TaskGroup(place, partial(self._tasks, place, extents, runs)))
            self.nbytes += sum(map(len, runs))

    def executor_for(self, place: Device, choice: str, context: JobContext) -> Executor:
        """Decode for a GPU on that GPU, and for the host where `choice` says, whatever else is loaded."""
        return EXECUTORS.for_job(context, choice if place is HOST else "gpu", place)

    def finish(self, results: list[Any], context: JobContext) -> Report:
        manifest = self._reader.manifest
        facts: dict[str, Any] = {"entries": len(self._names), "size": self.nbytes, "lossy": manifest.root.lossy}
        return Report(dataset=manifest.storage.location, **facts, **context.summary())

    def _add_scattered(self, entry: Entry, piece: Piece, runs: list[range]) -> None:
        """Load from a file whose extents lie in any order, and may even be the same."""
        with (place := piece.target.device).activate():
            place.wait()
        parts = [run[start : start + MIN_TASK_NBYTES] for run in runs for start in range(0, len(run), MIN_TASK_NBYTES)]
        tasks: list[Task] = [partial(_read_scattered, self._reader, entry, piece, part) for part in parts]
        self.groups.append(TaskGroup(place, lambda _: tasks))
        self.nbytes += sum(map(len, runs))

    def _tasks(
        self, place: Device, extents: list[Extent[NamedPiece]], runs: list[range], executor: Executor
    ) -> list[Task]:
        nbytes = sum(map(len, runs))
        task_nbytes = MIN_GPU_TASK_NBYTES if executor.device.runs_kernels else MIN_TASK_NBYTES
        while task_nbytes < MAX_TASK_NBYTES and 2 * task_nbytes * executor.lanes <= nbytes:
            task_nbytes *= 2
        return [partial(_read, self._reader, place, extents, part) for part in _parts(self._reader, runs, task_nbytes)]


def _parts(reader: DatasetReader, runs: list[range], task_nbytes: int) -> list[Part]:
    """The runs, cut at the ends of shards and at the multiples of `task_nbytes` within them."""
    parts, part_end = list[Part](), 0
    for run in runs:
        while run:
            if run.start >= part_end:
                shard = reader.shard_at(run.start)
                part_end = min(run.start + task_nbytes - (run.start - shard.offset) % task_nbytes, shard.end)
                parts.append((shard, []))
            parts[-1][1].append(run[: part_end - run.start])
            run = run[part_end - run.start :]
    return parts


def _read_scattered(reader: DatasetReader, entry: Entry, piece: Piece, wanted: range, lane: Lane) -> None:
    for start, data, _ in reader.read_entry(lane, entry, wanted, piece.target.device):
        if start < piece.end and piece.start < start + data.size:
            piece.take(start, data)


def _read(reader: DatasetReader, place: Device, extents: list[Extent[NamedPiece]], part: Part, lane: Lane) -> None:
    def name_at(offset: int) -> str:
        return repr(within(extents, offset, extents[-1].end)[0].file[0].name)

    for start, data, _ in reader.read_shard(lane, *part, place, name_at):
        for extent in within(extents, start, start + data.size):
            extent.file[1].take(start, data)
