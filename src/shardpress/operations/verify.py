"""Verifying: every byte of every file of a dataset, and if asked, every byte of its sources."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.display import some_of
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.errors import DamageError, TrailingBytesError, UsageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.entries import FILE, FOLDER, SYMLINK, Entry
from shardpress.formats.dataset.entry_table import ROW, EntryTable
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.single_file.formats import name_of_content
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import Damage, Difference, VerifyReport
from shardpress.native.steps import Numbers
from shardpress.operations.comparing import Comparison, Doubt
from shardpress.operations.damage import Inventory, summarise
from shardpress.sources.files import Source
from shardpress.sources.local.outside_links import check_outside_links
from shardpress.sources.scan import scan
from shardpress.sources.selection import Selection
from shardpress.sources.table import SourceTable


class VerifyPlan(Plan):
    def __init__(
        self, storage: Storage, at: str | None, against: Selection | None, allow_trailing: bool, context: JobContext
    ) -> None:
        context.is_distant = storage.filesystem.is_distant
        try:
            self._inventory = inventory = Inventory.of(storage, at, context)
            inventory.entries.folders  # noqa: B018
        except DamageError as error:
            damage = [Damage(layout.ROOT, str(error), [], loses_unlisted_entries=True)]
            nothing: dict[str, Any] = {"entries": 0, "size": 0, "strays": [], "compared": 0, "differences": []}
            error.report = VerifyReport(
                dataset=storage.location, ok=False, damage=damage, **nothing, **context.summary()
            )
            raise
        self.nbytes, self.codecs = sum(shard.size for shard in inventory.shards), inventory.manifest.root.codecs

        self._differences: dict[str, str] = {}
        sources = _scan(against, inventory.entries, context) if against else SourceTable.of([])
        context.is_distant |= sources.are_any_distant
        sources, is_packed = _as_stored(sources, inventory.entries)
        rows = self._match(sources, is_packed, inventory.entries, context) if against else np.zeros(0, np.int64)
        self._source_count = len(sources)
        self._comparison = Comparison(sources, inventory.entries, np.where(is_packed, -1, rows))
        self._packed, self._allow_trailing = (sources[is_packed], inventory.entries[rows[is_packed]]), allow_trailing
        self.nbytes += int(sources.sizes[is_packed].sum())

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        stored = self._inventory.manifest.storage, self._inventory.shards
        count, tasks = self._comparison.tasks(*stored)
        if not self._packed[0]:
            return count, tasks
        from shardpress.operations.unpack.comparing import comparing_tasks

        more, unpacking = comparing_tasks(*self._packed, *stored, self._allow_trailing)
        return count + more, chain(unpacking, tasks)

    def finish(self, results: list[Any], context: JobContext) -> VerifyReport:
        manifest = self._inventory.manifest
        faults = [*self._inventory.faults, *(fault for faults, _ in results for fault in faults)]
        if not (is_current := manifest.is_current()) and (faults or not manifest.newer()):
            manifest.raise_if_pruned()  # or else what was checked is still part of the dataset
        for name, found in sorted((item for _, differing in results for item in differing.items()), reverse=True):
            self._differences[name] = found if isinstance(found, str) else f"it differs at byte {found}"
        report = VerifyReport(
            dataset=manifest.storage.location,
            entries=manifest.snapshot.entry_count,
            size=manifest.snapshot.size,
            ok=not (faults or self._differences),
            damage=self._inventory.assess(faults),
            strays=self._strays() if is_current and self._inventory.is_of_all else [],
            compared=self._source_count,
            lossy=manifest.root.lossy,
            differences=[Difference(name, str(problem)) for name, problem in sorted(self._differences.items())],
            **context.summary(),
        )
        if report.damage:
            raise DamageError(f"in {report.dataset!r}, {summarise(report.damage)}", report)
        if report.differences and all(isinstance(problem, Doubt) for problem in self._differences.values()):
            raise TrailingBytesError(report.differences[0].problem, report)
        if report.differences:
            names = some_of([difference.name for difference in report.differences])
            raise DamageError(f"{report.dataset!r} is whole, but does not match these sources: {names}", report)
        return report

    def _match(
        self, sources: SourceTable, is_packed: NDArray[np.bool_], entries: EntryTable, context: JobContext
    ) -> Numbers:
        """Note the sources that plainly differ. For each of the others, return the row of its entry."""
        rows = entries.rows_named(sources.names)
        stored = np.append(entries.rows, np.zeros(1, ROW))[rows]  # the blank is for the sources that have no entry
        if other_modes := sources.names[(stored["has_mode"] != 0) & (stored["mode"] != sources.rows["mode"])].tolist():
            context.warn(f"some sources have other permissions than were stored: {some_of(other_modes)}")
        differ = (stored["uid"] != sources.rows["uid"]) | (stored["gid"] != sources.rows["gid"])
        details = np.append(entries.details, np.full(1, None))[rows]
        for row in np.union1d(details.nonzero()[0], sources.details.nonzero()[0]).tolist():
            differ[row] |= (details[row] or {}).get("xattrs") != (sources.details[row] or {}).get("xattrs")
        if others := sources.names[differ & (stored["has_owner"] & sources.rows["has_owner"] != 0)].tolist():
            context.warn(f"some sources have other owners or extended attributes than were stored: {some_of(others)}")
        if unmatched := entries.names[~np.isin(np.arange(len(entries)), rows)].tolist():
            context.warn(f"some entries have no source here, so were checked but not compared: {some_of(unmatched)}")
        are_alike = (
            (rows >= 0) & (stored["kind"] == sources.rows["kind"]) & ((stored["size"] == sources.sizes) | is_packed)
        )
        may_differ = ~are_alike | sources.are(SYMLINK)
        for source, row in zip(sources[may_differ], rows[may_differ].tolist(), strict=True):
            entry = entries.entry(row) if row >= 0 else None
            # An object store, or a list of files, only implies its folders.
            is_implied = entry is None and source.kind == FOLDER and source.name in entries.folders
            if not is_implied and (problem := _plain_difference(source, entry)):
                self._differences[source.name] = problem
        return np.where(are_alike, rows, -1)

    def _strays(self) -> list[str]:
        manifest = self._inventory.manifest
        strays = set(manifest.storage.all_files()) - manifest.file_names(skip_lost=True)
        has_lost_lists = any(fault.lost or fault.loses_entries for fault in manifest.faults.values())
        return [] if has_lost_lists else sorted(strays)


def _scan(against: Selection, entries: EntryTable, context: JobContext) -> SourceTable:
    """Find the sources. By default it follows the links in whose place the dataset has a file or a folder."""
    followed, links = (set(entries.names[are].tolist()) for are in (~entries.are(SYMLINK), entries.are(SYMLINK)))

    def follows(name: str) -> bool:
        return name in followed or (name not in links and name_of_content(name) in followed)

    if not (sources := scan(against, context, follows=follows).sources):
        raise UsageError("there is nothing to compare: every source is excluded or skipped")
    if not against.links:
        check_outside_links(sources, context, refuses_most=False)
    return sources


def _as_stored(sources: SourceTable, entries: EntryTable) -> tuple[SourceTable, NDArray[np.bool_]]:
    """Find the sources that were unpacked: the dataset lacks them, but has a file that no other source stands for."""
    is_packed = np.zeros(len(sources), np.bool_)
    if not (absent := sources.names[sources.are(FILE) & (entries.rows_named(sources.names) < 0)].tolist()):
        return sources, is_packed
    from shardpress.operations.unpack.sources import name_inside, renamed

    stored, given = set(entries.names[entries.are(FILE)].tolist()), set(sources.names.tolist())
    packed, taken = list[str](), set[str]()
    for name in absent:
        names = [name]  # x.gz.gz has taken the name of x.gz, which must then have been unpacked too
        while (inside := name_inside(names[-1])) and inside in stored and inside in given and inside not in taken:
            names.append(inside)
        if inside and inside in stored and inside not in taken:
            packed += names
            taken.update([*names[1:], inside])
    is_packed = sources.names.among(set(packed)) & sources.are(FILE)
    return renamed(sources, is_packed) if packed else (sources, is_packed)


def _plain_difference(source: Source, entry: Entry | None) -> str | None:
    if entry is None:
        return "it is not in the dataset"
    if source.kind != entry.kind:
        return f"it is a {source.kind}, but a {entry.kind} in the dataset"
    if source.size != entry.size:
        return f"it has {source.size} bytes, but {entry.size} in the dataset"
    if source.target != entry.target:
        return f"it points to {source.target!r}, but to {entry.target!r} in the dataset"
    return None
