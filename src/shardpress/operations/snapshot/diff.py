"""What differs between two snapshots. Bytes are read only where two files of one size lie at other offsets."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from shardpress.cuda.device import HOST, HostBytes
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.formats.dataset.entries import HOLE, Entry
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.extents import Extents
from shardpress.formats.dataset.manifest import Manifest, consistently
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.ranges import Ranges
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import DiffReport
from shardpress.sizes import MIB

STEP_NBYTES, TASK_NBYTES, TASK_FILES = 4 * MIB, 64 * MIB, 1024
METADATA_COLUMNS = ("mode", "seconds", "nanoseconds", "uid", "gid", "group")


class DiffPlan(Plan):
    def __init__(self, storage: Storage, old: str, new: str, context: JobContext) -> None:
        context.is_distant = storage.filesystem.is_distant
        self._names, self._reader = (old, new), DatasetReader(storage, "cpu", new)
        before, self._after = before, after = consistently(storage, self._unshared_entries)
        rows = before.rows_named(after.names)
        self._added = after.names[rows < 0].tolist()
        self._removed = before.names[after.rows_named(before.names) < 0].tolist()
        before, after = before[rows[rows >= 0]], after[rows >= 0]

        def differ(columns: tuple[str, ...], details: tuple[str, ...]) -> Any:
            differs = np.logical_or.reduce([before.rows[key] != after.rows[key] for key in columns])
            for row in {*before.rows_with(*details), *after.rows_with(*details)}:
                differs[row] |= any(
                    (before.details[row] or {}).get(key) != (after.details[row] or {}).get(key) for key in details
                )
            return differs

        is_changed = differ(("kind", "size"), ("target", "array", "tree"))
        self._changed = after.names[is_changed].tolist()
        self._touched = after.names[differ(METADATA_COLUMNS, ("attrs", "xattrs"))].tolist()
        moved = np.flatnonzero(differ(("offset",), ("extents",)) & ~is_changed & (after.sizes > 0))
        self._pairs = before[moved], after[moved]
        self.nbytes, self.codecs = int(after.sizes[moved].sum()), self._reader.manifest.root.codecs

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        before, after = self._pairs
        turns = np.cumsum(np.maximum(after.sizes, TASK_NBYTES // TASK_FILES)) // TASK_NBYTES
        parts = np.split(np.arange(len(after)), np.flatnonzero(np.diff(turns)) + 1) if after else []
        return len(parts), (partial(_differing, self._reader, before[rows], after[rows]) for rows in parts)

    def finish(self, results: list[Any], context: JobContext) -> DiffReport:
        changed = {*self._changed, *(name for names in results for name in names)}
        touched = [name for name in self._touched if name not in changed]
        return DiffReport(
            dataset=self._reader.location,
            entries=len(self._added) + len(self._removed) + len(changed) + len(touched),
            size=int(self._after.sizes[self._after.names.among(changed.union(self._added))].sum()),
            lossy=self._reader.manifest.root.lossy,
            old=self._names[0],
            new=self._names[1],
            added=self._added,
            removed=self._removed,
            changed=sorted(changed),
            touched=touched,
            **context.summary(),
        )

    def _unshared_entries(self, manifest: Manifest) -> list[EntryTable]:
        snapshots = list(map(manifest.snapshot_named, self._names))
        first, second = ({node.page for node in manifest.pages.walk(own.entry_pages)} for own in snapshots)
        shared = first & second
        return [manifest.entry_table(own, lambda node: node.page not in shared) for own in snapshots]


def _differing(reader: DatasetReader, before: EntryTable, after: EntryTable, lane: Lane) -> list[str]:
    def read(entry: Entry, wanted: range) -> HostBytes:
        data = np.empty(len(wanted), np.uint8)
        for start, part, _ in reader.read_entry(lane, entry, wanted, HOST):
            own = part[max(wanted.start - start, 0) : wanted.stop - start]
            data[max(start - wanted.start, 0) :][: own.size] = own
        return data

    def differ(old: Entry, new: Entry) -> bool:
        steps = (span[at : at + STEP_NBYTES] for span in _moved(old, new) for at in range(0, len(span), STEP_NBYTES))
        with lane.uncounted():
            differs = any(not np.array_equal(read(old, step), read(new, step)) for step in steps)
        lane.tick(new.size, 0)
        return differs

    return [new.name for old, new in zip(before, after, strict=True) if differ(old, new)]


def _moved(old: Entry, new: Entry) -> Ranges:
    """Return the ranges of two entries of one size that do not lie at the same offsets."""
    both = [Extents.of_list(entry.extents or [entry.size, entry.offset]) for entry in (old, new)]
    starts, places = np.union1d(*(own.starts for own in both)), []
    for extents in both:
        own = extents[extents.starts.searchsorted(starts, "right") - 1]
        places.append(np.where(own.offsets == HOLE, HOLE, own.offsets + starts - own.starts))
    is_moved = places[0] != places[1]
    return Ranges.covering(starts[is_moved], np.append(starts[1:], new.size)[is_moved])
