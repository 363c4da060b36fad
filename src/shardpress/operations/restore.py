"""Restoring: shards to files. Damage costs only the entries that it touches."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardpress.cuda.device import HostBytes
from shardpress.display import some_of
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.errors import DamageError, EntryNotFoundError, StorageError, UsageError, storage_errors
from shardpress.formats.dataset.entries import Entry, folders_of
from shardpress.formats.dataset.faults import Fault
from shardpress.formats.dataset.layout import is_dataset_part
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.names import to_native_path
from shardpress.formats.dataset.shard_reader import ShardReader
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.extents import Extent, split, within
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import Difference, RestoreReport
from shardpress.operations.array_files import as_files, header_of, restored_name
from shardpress.operations.damage import assess, extents_of, summarise
from shardpress.operations.target import SALVAGE_SUFFIX, Target
from shardpress.sizes import GIB
from shardpress.sources.patterns import Patterns

MAX_RUN_NBYTES = GIB

Staged = tuple[str, int]
"""A path, and the room that is left there for a header."""


@dataclass(frozen=True)
class RestoreShards:
    storage: Storage
    shards: list[Shard]
    staged_files: Sequence[Extent[Staged]]

    def __call__(self, lane: Lane) -> list[Fault]:
        faults: list[Fault] = []
        for shard in self.shards:
            reader = ShardReader(self.storage, shard)
            files = within(self.staged_files, shard.offset, shard.end)
            wanted = [range(max(start, shard.offset), min(end, shard.end)) for start, end, _ in files]
            for start, data in reader.read(lane, wanted):
                for (path, room), offset, part in split(files, start, data):
                    _write_at(path, room + offset, part)
            faults += reader.faults
        return faults


def _write_at(path: str, offset: int, data: HostBytes) -> None:
    with storage_errors("write", path):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            written = 0
            while written < data.size:
                written += os.pwrite(descriptor, data[written:].data, offset + written)
        finally:
            os.close(descriptor)


def _runs_of(shards: list[Shard], lanes: int) -> list[list[Shard]]:
    """Runs that go at the same time lie far apart, because a file system serialises the writes to one file."""
    waves = -(-sum(shard.size for shard in shards) // (lanes * MAX_RUN_NBYTES))
    count = waves * lanes
    runs = [shards[len(shards) * number // count : len(shards) * (number + 1) // count] for number in range(count)]
    return [run for wave in range(waves) for run in runs[wave::waves] if run]


def _refuse_self_overwrite(storage: Storage, out: str, entries: list[Entry]) -> None:
    dataset, folder = storage.filesystem.real_root(), os.path.realpath(out)
    for entry in entries:
        if is_dataset_part(dataset, os.path.join(folder, to_native_path(entry.name))):
            raise UsageError(f"restoring {entry.name!r} into {out!r} would write over the dataset itself")


class RestorePlan(Plan):
    can_finish_twice = False

    def __init__(
        self,
        storage: Storage,
        out: str,
        only: Patterns,
        overwrite: bool,
        salvage: bool,
        umask: int,
        context: JobContext,
    ) -> None:
        self._manifest = Manifest(storage)
        self._manifest.check_copies()
        entries = self._select(only)
        self._extents = extents_of(entries)
        self._files, self._salvage = as_files(entries), salvage
        _refuse_self_overwrite(storage, out, self._files)
        self._target = Target(out, self._files, context.job_id, overwrite=overwrite, umask=umask)
        for path in self._target.leftovers():
            context.warn(f"{path!r} is from a restore that was killed, or is still running; if killed, delete it")
        shards = self._manifest.shards(skip_lost=True)
        self._shards = [shard for shard in shards if within(self._extents, shard.offset, shard.end)]
        self.nbytes = sum(entry.size for entry in entries)

    def prepare(self) -> None:
        self._target.prepare()

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        runs = _runs_of(self._shards, lanes)
        return len(runs), (RestoreShards(self._manifest.storage, run, self._staged_files(run)) for run in runs)

    def finish(self, results: list[Any], context: JobContext) -> RestoreReport:
        faults = [*self._manifest.faults.values(), *(fault for faults in results for fault in faults)]
        if faults and not self._manifest.grown():
            self._manifest.raise_if_replaced()
        damage = assess(faults, self._extents)
        lost_names = {name for item in damage for name in item.entries}
        lost = {restored_name(entry) for _, _, entry in self._extents if entry.name in lost_names}
        whole = [entry for entry in self._files if entry.name not in lost]
        remains = self._remains_of([entry for entry in self._files if entry.name in lost]) if self._salvage else []
        self._target.publish([*whole, *remains])
        refused = self._target.refused
        restored = [entry for entry in whole if entry.name not in refused]

        if narrowed := sorted(self._target.narrowed):
            why = "to stay as private as what they replace, or since their group is not yours"
            context.warn(f"some entries got fewer permissions than were stored, {why}: {some_of(narrowed)}")

        is_incomplete = lost or any(item.loses_unlisted_entries for item in damage)
        if damage and not is_incomplete:
            context.warn(f"all that was asked for could be read, but {damage[0].file} is damaged; run repair")
        report = RestoreReport(
            dataset=self._manifest.storage.location,
            entries=len(restored),
            size=sum(entry.size for entry in restored),
            out=self._target.folder,
            damage=damage,
            salvaged=[entry.name for entry in remains if entry.name not in refused],
            refused=[Difference(*item) for item in sorted(refused.items())],
            lossy=self._manifest.root.lossy,
            **context.summary(),
        )
        others = f"the other {len(restored)} were restored"
        if is_incomplete:
            hint = "; --salvage writes what is left of a damaged file" if lost and not self._salvage else ""
            raise DamageError(f"{summarise(damage)}; {others}{hint}", report)
        if refused:
            names, problem = some_of(sorted(refused)), report.refused[0].problem
            raise StorageError(f"cannot write {names} in {report.out!r}: {problem}; {others}", report)
        return report

    def abandon(self) -> None:
        self._target.clean_up()

    def _remains_of(self, damaged: list[Entry]) -> list[Entry]:
        """Return the entries of which some bytes could be read, under names that no other entry has."""
        taken, remains = folders_of(self._files).union(entry.name for entry in self._files), []
        for entry in filter(self._target.pad, damaged):
            name = entry.name
            while name in taken:
                name += SALVAGE_SUFFIX
            taken.add(name)
            remains.append(replace(entry, name=name))
        return remains

    def _select(self, only: Patterns) -> list[Entry]:
        entries = list(self._manifest.entries(skip_lost=True))
        if not only:
            return entries
        chosen = [entry for entry in entries if only.selects(entry.name)]
        if len(entries) == self._manifest.entry_count:  # or else the match may be on a lost page
            for text in only.texts:
                pattern = Patterns(text)
                if not any(pattern.selects(entry.name) for entry in chosen):
                    raise EntryNotFoundError(f"no entry of {self._manifest.storage.location!r} matches {text!r}")
        # The folders above come too, or a private one would be restored open to all.
        names = folders_of(chosen).union(entry.name for entry in chosen)
        return [entry for entry in entries if entry.name in names]

    def _staged_files(self, run: list[Shard]) -> list[Extent[Staged]]:
        extents = within(self._extents, run[0].offset, run[-1].end)
        path_of = self._target.staged_path
        return [Extent(start, end, (path_of(entry), len(header_of(entry)))) for start, end, entry in extents]
