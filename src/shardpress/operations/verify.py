"""Verifying: every byte of every file of a dataset, and if asked, every byte of its sources."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from shardpress.cuda.device import HostBytes, address_of
from shardpress.display import some_of
from shardpress.engine.context import DECODING_SPEEDUP, JobContext
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.engine.method import lossy_codec_of
from shardpress.engine.recipe import Recipe
from shardpress.engine.stages import READ
from shardpress.errors import DamageError, UsageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.entries import FOLDER, SYMLINK, Entry
from shardpress.formats.dataset.entry_table import ROW, EntryTable
from shardpress.formats.dataset.faults import Fault
from shardpress.formats.dataset.manifest import Manifest, files_of
from shardpress.formats.dataset.shard_reader import ShardReader
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import Damage, Difference, VerifyReport
from shardpress.native.steps import Numbers, for_each
from shardpress.operations.damage import assess, summarise
from shardpress.operations.tolerance import erase_allowed_errors
from shardpress.sources.files import Source, SourceReader
from shardpress.sources.outside_links import check_outside_links
from shardpress.sources.scan import scan
from shardpress.sources.selection import Selection
from shardpress.sources.table import SourceTable

Findings = tuple[list[Fault], dict[str, int]]
"""A shard's faults, and for each source that differs, the first offset at which it does."""


def check_shard(storage: Storage, shard: Shard, sources: SourceTable | None, lane: Lane) -> Findings:
    reader, differing = ShardReader(storage, shard), dict[str, int]()
    if not sources:
        return reader.check(lane), differing
    with SourceReader() as originals:
        sources.announce(originals, shard.stream)
        for start, data in reader.read(lane, [shard.stream]):
            lane.clock.enter(READ)
            differing = dict(_compare(sources, originals, start, data, reader.recipe)) | differing
        originals.finish()
    return reader.faults, differing


def _compare(
    sources: SourceTable, originals: SourceReader, start: int, data: HostBytes, recipe: Recipe
) -> Iterator[tuple[str, int]]:
    found, sources = np.empty_like(data), sources.within(range(start, start + data.size))
    offsets, addresses, lengths = sources.fill(originals, start, found)
    if sources and (codec := lossy_codec_of(recipe)):
        erase_allowed_errors(codec, found, data)
    places = addresses - address_of(found)
    differ = for_each("compare_chunks", len(sources), addresses, address_of(data) + places, lengths)
    for row in np.flatnonzero(differ).tolist():
        part = slice(places[row], places[row] + lengths[row])
        yield sources.names.name(row), int(offsets[row] + (found[part] != data[part]).argmax())


def checks_of(storage: Storage, shards: list[Shard], sources: SourceTable | None) -> Iterator[Task]:
    return (partial(check_shard, storage, shard, sources.within(shard.stream) if sources else None) for shard in shards)


def placed_like(sources: SourceTable, entries: EntryTable, rows: Numbers) -> SourceTable:
    """Put each source where the entry of its row is, in stream order. One whose row is -1 is left out."""
    placed = sources[rows >= 0].placed(entries.offsets[rows[rows >= 0]])
    return placed[placed.stream_order()]


class VerifyPlan(Plan):
    def __init__(self, storage: Storage, against: Selection | None, context: JobContext) -> None:
        context.is_distant = storage.filesystem.is_distant
        try:
            self._manifest = manifest = Manifest(storage)
            context.expect(manifest.root.size // DECODING_SPEEDUP)
            self._entries = entries = manifest.entry_table(skip_lost=True)
            entries.stream_order()  # which refuses entries that overlap
            entries.folders  # noqa: B018
        except DamageError as error:
            damage = [Damage(layout.ROOT, str(error), [], loses_unlisted_entries=True)]
            nothing: dict[str, Any] = {"entries": 0, "size": 0, "strays": [], "compared": 0, "differences": []}
            error.report = VerifyReport(
                dataset=storage.location, ok=False, damage=damage, **nothing, **context.summary()
            )
            raise
        self._shards = list(manifest.shards(skip_lost=True))
        manifest.check_copies()
        self.nbytes, self.codecs = sum(shard.size for shard in self._shards), manifest.root.codecs

        self._differences: dict[str, str] = {}
        self._source_count, self._compared = 0, None
        if against:
            sources = _scan(against, entries, context)
            context.is_distant |= sources.are_any_distant
            self._source_count, self._compared = len(sources), self._match(sources, entries, context)

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        return len(self._shards), checks_of(self._manifest.storage, self._shards, self._compared)

    def finish(self, results: list[Any], context: JobContext) -> VerifyReport:
        manifest = self._manifest
        has_grown = manifest.grown() is not None  # what was checked is still part of the dataset
        if not has_grown:
            manifest.raise_if_replaced()
        faults = [*manifest.faults.values(), *(fault for faults, _ in results for fault in faults)]
        for name, offset in sorted((item for _, differing in results for item in differing.items()), reverse=True):
            self._differences[name] = f"it differs at byte {offset}"
        report = VerifyReport(
            dataset=manifest.storage.location,
            entries=manifest.entry_count,
            size=manifest.root.size,
            ok=not (faults or self._differences),
            damage=assess(faults, self._entries),
            strays=[] if has_grown else self._strays(),
            compared=self._source_count,
            lossy=manifest.root.lossy,
            differences=[Difference(*item) for item in sorted(self._differences.items())],
            **context.summary(),
        )
        if report.damage:
            raise DamageError(f"in {report.dataset!r}, {summarise(report.damage)}", report)
        if report.differences:
            names = some_of([difference.name for difference in report.differences])
            raise DamageError(f"{report.dataset!r} is whole, but does not match these sources: {names}", report)
        return report

    def _match(self, sources: SourceTable, entries: EntryTable, context: JobContext) -> SourceTable:
        """Note the sources that plainly differ, and return those whose bytes must be compared."""
        rows = entries.rows_named(sources.names)
        stored = np.append(entries.rows, np.zeros(1, ROW))[rows]  # the blank is for the sources that have no entry
        if other_modes := sources.names[(stored["has_mode"] != 0) & (stored["mode"] != sources.rows["mode"])].tolist():
            context.warn(f"some sources have other permissions than were stored: {some_of(other_modes)}")
        if unmatched := entries.names[~np.isin(np.arange(len(entries)), rows)].tolist():
            context.warn(f"some entries have no source here, so were checked but not compared: {some_of(unmatched)}")
        are_alike = (rows >= 0) & (stored["kind"] == sources.rows["kind"]) & (stored["size"] == sources.sizes)
        may_differ = ~are_alike | sources.are(SYMLINK)
        for source, row in zip(sources[may_differ], rows[may_differ].tolist(), strict=True):
            entry = entries.entry(row) if row >= 0 else None
            # An object store, or a list of files, only implies its folders.
            is_implied = entry is None and source.kind == FOLDER and source.name in entries.folders
            if not is_implied and (problem := _plain_difference(source, entry)):
                self._differences[source.name] = problem
        return placed_like(sources, entries, np.where(are_alike, rows, -1))

    def _strays(self) -> list[str]:
        manifest = self._manifest
        folders = [layout.PAGES] if len(self._shards) < manifest.shard_count else [layout.PAGES, layout.SHARDS]
        present = {name for folder in folders for name in manifest.storage.names_in(folder)}
        return sorted(present - files_of(manifest.root, manifest.root_copy, self._shards))


def _scan(against: Selection, entries: EntryTable, context: JobContext) -> SourceTable:
    """Find the sources. By default it follows the links in whose place the dataset has a file or a folder."""
    followed = set(entries.names[~entries.are(SYMLINK)].tolist())
    if not (sources := scan(against, context, follows=followed.__contains__).sources):
        raise UsageError("there is nothing to compare: every source is excluded or skipped")
    if not against.links:
        check_outside_links(sources, context, refuses_most=False)
    return sources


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
