"""Verifying: every byte of every file of a dataset, and if asked, every byte of its sources."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardpress.cuda.device import HostBytes
from shardpress.display import some_of
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.engine.method import lossy_codec_of
from shardpress.engine.recipe import Recipe
from shardpress.engine.stages import READ
from shardpress.errors import DamageError, UsageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.entries import FOLDER, SYMLINK, Entry, folders_of
from shardpress.formats.dataset.faults import Fault
from shardpress.formats.dataset.manifest import Manifest, files_of
from shardpress.formats.dataset.shard_reader import ShardReader
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.extents import Extent, split, within
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import Damage, Difference, VerifyReport
from shardpress.operations.damage import assess, extents_of, summarise
from shardpress.operations.tolerance import erase_allowed_errors
from shardpress.sources.files import Source, SourceReader
from shardpress.sources.outside_links import OutsideLinks
from shardpress.sources.scan import scan
from shardpress.sources.selection import Selection


@dataclass(frozen=True)
class CheckShard:
    storage: Storage
    shard: Shard
    sources: Sequence[Extent[Source]]

    def __call__(self, lane: Lane) -> tuple[list[Fault], dict[str, int]]:
        """Check a shard. Return its faults, and for each source that differs, the first offset at which it does."""
        differing: dict[str, int] = {}
        reader = ShardReader(self.storage, self.shard)
        if not self.sources:
            return reader.check(lane), differing
        with SourceReader() as originals:
            for start, data in reader.read(lane, [self.shard.stream]):
                lane.clock.enter(READ)
                differing = dict(self._compare(originals, start, data, reader.recipe)) | differing
            originals.finish()
        return reader.faults, differing

    def _compare(
        self, originals: SourceReader, start: int, data: HostBytes, recipe: Recipe
    ) -> Iterator[tuple[str, int]]:
        found = np.empty_like(data)
        parts = list(split(self.sources, start, found))
        originals.read(parts)
        if parts and (codec := lossy_codec_of(recipe)):
            erase_allowed_errors(codec, found, data)
        for (source, offset, part), (_, _, expected) in zip(parts, split(self.sources, start, data), strict=True):
            if np.bitwise_xor(part, expected, out=part).max():
                yield source.name, offset + int(part.astype(np.bool_).argmax())


def checks_of(storage: Storage, shards: list[Shard], sources: Sequence[Extent[Source]]) -> Iterator[CheckShard]:
    return (CheckShard(storage, shard, within(sources, shard.offset, shard.end)) for shard in shards)


class VerifyPlan(Plan):
    def __init__(self, storage: Storage, against: Selection | None, context: JobContext) -> None:
        try:
            self._manifest = manifest = Manifest(storage)
            self._entries = list(manifest.entries(skip_lost=True))
            self._extents = extents_of(self._entries)
            self._folders = folders_of(self._entries)
        except DamageError as error:
            damage = [Damage(layout.ROOT, str(error), [], loses_unlisted_entries=True)]
            nothing: dict[str, Any] = {"entries": 0, "size": 0, "strays": [], "compared": 0, "differences": []}
            error.report = VerifyReport(
                dataset=storage.location, ok=False, damage=damage, **nothing, **context.summary()
            )
            raise
        self._shards = list(manifest.shards(skip_lost=True))
        manifest.check_copies()
        self.nbytes = sum(shard.size for shard in self._shards)

        self._sources = [] if against is None else self._scan(against, context)
        self._differences: dict[str, str] = {}
        self._compared = self._match_sources(context)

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
            damage=assess(faults, self._extents),
            strays=[] if has_grown else self._strays(),
            compared=len(self._sources),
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

    def _scan(self, against: Selection, context: JobContext) -> list[Source]:
        """Find the sources. By default it follows the links in whose place the dataset has a file or a folder."""
        followed = {entry.name for entry in self._entries if entry.kind != SYMLINK}
        if not (sources := scan(against, context, follows=followed.__contains__).sources):
            raise UsageError("there is nothing to compare: every source is excluded or skipped")
        if not against.links:
            OutsideLinks(sources).warn(context)
        return sources

    def _match_sources(self, context: JobContext) -> list[Extent[Source]]:
        """Note the sources that plainly differ, and return those whose bytes must be compared."""
        entries = {entry.name: entry for entry in self._entries} if self._sources else {}
        modes = {name: entry.mode for name, entry in entries.items() if entry.has_mode}
        other_modes = [source.name for source in self._sources if source.mode != modes.get(source.name, source.mode)]
        if other_modes:
            context.warn(f"some sources have other permissions than were stored: {some_of(other_modes)}")
        extents = []
        for source in self._sources:
            entry = entries.pop(source.name, None)
            if entry is None and source.kind == FOLDER and source.name in self._folders:
                continue  # an object store, or a list of files, only implies its folders
            if problem := _plain_difference(source, entry):
                self._differences[source.name] = problem
            elif entry and entry.size:
                extents.append(Extent(entry.offset, entry.offset + entry.size, source))
        if entries:
            context.warn(
                f"some entries have no source here, so were checked but not compared: {some_of(list(entries))}"
            )
        return sorted(extents, key=lambda extent: extent.start)

    def _strays(self) -> list[str]:
        manifest = self._manifest
        folders = [layout.PAGES] if len(self._shards) < manifest.shard_count else [layout.PAGES, layout.SHARDS]
        present = {name for folder in folders for name in manifest.storage.names_in(folder)}
        return sorted(present - files_of(manifest.root, manifest.root_copy, self._shards))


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
