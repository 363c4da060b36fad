"""Restoring: shards to files. Damage costs only the entries that it touches."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from shardpress.cuda.device import address_of
from shardpress.display import some_of
from shardpress.engine.context import DECODING_SPEEDUP, JobContext
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.errors import (
    DamageError,
    EntryNotFoundError,
    StorageError,
    UsageError,
    storage_errors,
    written_but_absent,
)
from shardpress.formats.dataset.entries import Entry, layout_of
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.extents import Extents
from shardpress.formats.dataset.faults import Fault, reporting_faults
from shardpress.formats.dataset.layout import is_dataset_part
from shardpress.formats.dataset.manifest import Manifest, consistently
from shardpress.formats.dataset.names import to_native_path, to_stored_name
from shardpress.formats.dataset.shard_reader import ShardReader
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.jobs.plan import FINISHING_SINCE, Plan
from shardpress.jobs.reports import Difference, RestoreReport
from shardpress.operations.damage import assess, summarise
from shardpress.operations.restore.array_files import as_files, restored_name, rooms_of
from shardpress.operations.restore.contents import sparse_sizes
from shardpress.operations.restore.modes import SET_ID_BITS
from shardpress.operations.restore.target import SALVAGE_SUFFIX, EarlierAttempt, Target
from shardpress.operations.usage import unheld
from shardpress.sources.patterns import Patterns
from shardpress.storage import batches
from shardpress.storage.paths import is_within
from shardpress.storage.xattrs import CAPABILITY


def _restore_shard(
    storage: Storage, shard: Shard, staging: str, files: EntryTable, extents: Extents, lane: Lane
) -> list[Fault]:
    """Write those extents of the files. They lie in the shard."""
    reader, rooms = ShardReader(storage, shard), rooms_of(files)
    sizes = sparse_sizes(files, rooms)
    with _writing(staging), batches.opened_folder(staging) as base:
        for start, data in reader.read(lane, list(extents.ranges())):
            own = extents.within(range(start, start + data.size))
            names, addresses = files.names[own.rows], own.offsets + (address_of(data) - start)
            parts = batches.Parts(own.starts + rooms[own.rows], addresses, own.sizes)
            errors = batches.run("write_part", names, *parts, sizes[own.rows], base=base, threads=1)
            for row in errors.nonzero()[0].tolist():
                with _writing(os.path.join(staging, to_native_path(names.name(row)))):
                    raise batches.error_of(errors[row])
    return reader.faults


@contextmanager
def _writing(path: str) -> Iterator[None]:
    with storage_errors("write", path):
        try:
            yield
        except FileNotFoundError:
            raise written_but_absent(path) from None


def _spread(shards: list[Shard], lanes: int) -> list[Shard]:
    """Shards that go at the same time lie far apart, because a file system serialises the writes to one file."""
    length = -(-len(shards) // lanes)
    return [shard for first in range(length) for shard in shards[first::length]]


def _refuse_self_overwrite(storage: Storage, out: str, entries: EntryTable) -> None:
    dataset, folder = storage.filesystem.real_root(), os.path.realpath(out)
    if is_within(dataset, folder) or is_within(folder, dataset):
        beside = {to_stored_name(dataset[len(folder) :].lstrip("/"))}  # the folder whose children can be its parts
        names = itertools.chain(entries.names[entries.names.parents().among(beside)].tolist(), sorted(entries.folders))
        for name in names:
            if is_dataset_part(dataset, os.path.join(folder, to_native_path(name))):
                raise UsageError(f"restoring {name!r} into {out!r} would write over the dataset itself")


class RestorePlan(Plan):
    can_finish_twice = False

    def __init__(
        self,
        storage: Storage,
        at: str | None,
        out: str,
        only: Patterns,
        overwrite: bool,
        salvage: bool,
        umask: int,
        context: JobContext,
    ) -> None:
        context.is_distant = storage.filesystem.is_distant
        with reporting_faults():
            consistently(storage, partial(self._read_lists, only, context), at)
        self._files, self._salvage = as_files(self._entries), salvage
        for entry in map(self._entries.entry, self._entries.rows_with("array")):
            self._manifest.check_tiles(entry.name, layout_of(entry))
        _refuse_self_overwrite(storage, out, self._files)
        checkpoint, snapshot = (
            context.notes.checkpoint,
            [self._manifest.root.origin, self._manifest.snapshot.generation],
        )
        earlier = None
        if since := checkpoint.get(FINISHING_SINCE):
            if checkpoint["snapshot"] != snapshot:
                change = f"{storage.location!r} has changed since; it may have left files of the earlier snapshot"
                raise StorageError(f"the restore was interrupted while it put files into {out!r}, and {change}")
            earlier = EarlierAttempt(since, set(checkpoint["old_folders"]))
        self._target = Target(out, self._files, context.job_id, earlier, overwrite=overwrite, umask=umask)
        checkpoint.update(snapshot=snapshot, old_folders=sorted(self._target.old_folders))
        for path in self._target.leftovers():
            context.warn(f"{path!r} is from a restore that was killed, or is still running; if killed, delete it")
        self.codecs = self._manifest.root.codecs

    def prepare(self) -> None:
        self._target.prepare()

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        def task(shard: Shard) -> Task:
            rows, extents = parts[shard].alone()
            return partial(_restore_shard, self._manifest.storage, shard, staging.path, files[rows], extents)

        staging = self._target.staging
        files = staging.to_write()
        parts = dict(Extents.of(files).by_shard(self._shards))
        return len(parts), map(task, _spread(list(parts), lanes))

    def finish(self, results: list[Any], context: JobContext) -> RestoreReport:
        if faults := [*self._faults, *(fault for faults in results for fault in faults)]:
            self._manifest.raise_if_pruned()
        damage, staging = assess(faults, self._entries), self._target.staging
        staging.complete()
        damaged = self._entries[self._entries.names.among({name for item in damage for name in item.entries})]
        are_lost = self._files.names.among(set(map(restored_name, damaged)))
        lost, whole = self._files[are_lost], self._files[~are_lost]
        remains = self._remains_of(lost) if self._salvage else []
        self._target.publish(EntryTable.concatenated([whole, EntryTable.of(remains)]) if remains else whole, lost)
        refused, restored = staging.refused, whole.sizes[staging.accepts(whole)]
        if narrowed := sorted(self._target.modes.narrowed):
            why = "to stay as private as what they replace, or since their group is not yours"
            context.warn(f"some entries got fewer permissions than were stored, {why}: {some_of(narrowed)}")

        is_incomplete = lost or any(item.loses_unlisted_entries for item in damage)
        if damage and not is_incomplete:
            context.warn(f"all that was asked for could be read, but {damage[0].file} is damaged; run repair")
        report = RestoreReport(
            dataset=self._manifest.storage.location,
            entries=len(restored),
            size=int(restored.sum()),
            out=self._target.folder,
            damage=damage,
            salvaged=[entry.name for entry in remains if entry.name not in refused],
            refused=[Difference(*item) for item in sorted(refused.items())],
            lossy=self._manifest.root.lossy,
            **context.summary(),
        )
        few = {0: "nothing was restored", 1: "the other one was restored"}
        others = few.get(len(restored), f"the other {len(restored):,} were restored")
        if is_incomplete:
            hint = "; --salvage writes what is left of a damaged file" if lost and not self._salvage else ""
            raise DamageError(f"{summarise(damage)}; {others}{hint}", report)
        if refused:
            names, problem = some_of(sorted(refused)), report.refused[0].problem
            raise StorageError(f"cannot write {names} in {report.out!r}: {problem}; {others}", report)
        return report

    def abandon(self) -> None:
        self._target.staging.remove()

    def _remains_of(self, damaged: EntryTable) -> list[Entry]:
        """Return the entries of which some bytes could be read, under names that no other entry has."""
        taken, remains = self._files.folders.union(self._files.names.tolist()), []
        for entry in damaged:
            name = entry.name
            while name in taken:
                name += SALVAGE_SUFFIX
            with storage_errors("write in", self._target.folder):
                if self._target.salvage(entry, name):
                    taken.add(name)
                    # A damaged program must not run with the rights of the whole one.
                    xattrs = {key: value for key, value in (entry.xattrs or {}).items() if key != CAPABILITY}
                    remains.append(replace(entry, name=name, mode=entry.mode & ~SET_ID_BITS, xattrs=xattrs or None))
        return remains

    def _read_lists(self, only: Patterns, context: JobContext, manifest: Manifest) -> None:
        context.expect(0 if only else manifest.snapshot.size // DECODING_SPEEDUP)
        self._manifest = manifest
        # The snapshot was found, so a lost page of snapshots costs it nothing.
        harmless = {name: fault._replace(loses_entries=False) for name, fault in manifest.faults.items()}
        self._entries, self._shards = self._select(only), manifest.shards(skip_lost=True)
        manifest.check_copies(of_all_snapshots=False)
        used = Extents.of(self._entries).ranges()
        self.nbytes = used.nbytes
        self._faults = [*(manifest.faults | harmless).values(), *unheld(manifest, self._shards, used)]

    def _select(self, only: Patterns) -> EntryTable:
        entries = self._manifest.entry_table(skip_lost=True)
        if not only:
            return entries
        chosen = entries[are_chosen := only.selected(entries.names)]
        if len(entries) == self._manifest.snapshot.entry_count:  # or else the match may be on a lost page
            for text in only.texts:
                if not Patterns(text).selected(chosen.names).any():
                    raise EntryNotFoundError(f"no entry of {self._manifest.storage.location!r} matches {text!r}")
        # The folders above come too, or a private one would be restored open to all.
        return entries[are_chosen | entries.names.among(chosen.folders)]
