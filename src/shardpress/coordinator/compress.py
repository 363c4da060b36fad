"""Compressing files: sources to shard tasks."""

import bisect
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardpress.coordinator.assembly import Assembly, Written
from shardpress.coordinator.confirm import ConfirmPlan
from shardpress.coordinator.destination import Destination
from shardpress.coordinator.effort import Effort
from shardpress.coordinator.extents import Extent, split
from shardpress.coordinator.options import CompressOptions
from shardpress.coordinator.plan import Plan, Task
from shardpress.coordinator.reports import CompressReport
from shardpress.coordinator.scan import scan
from shardpress.coordinator.selection import Selection
from shardpress.coordinator.sources import Source, SourceReader, stream_offsets
from shardpress.cuda.device import HostBytes
from shardpress.dataset import layout
from shardpress.dataset.entries import FILE, Entry
from shardpress.dataset.shard_reader import Tick
from shardpress.dataset.shard_writer import ShardWriter
from shardpress.dataset.storage import Storage
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
from shardpress.errors import UsageError
from shardpress.untrusted import dump_json

SOURCES_PER_DIGEST_STEP = 4096


@dataclass(frozen=True)
class WriteShard:
    writer: ShardWriter
    sources: Sequence[Extent[Source]]

    def run(self, lane: Lane, tick: Tick) -> Written:
        if shard := self.writer.finished(lane, tick):
            return Written(shard, was_kept=True)
        position = self.writer.stream.start

        def fill(buffer: HostBytes) -> None:
            nonlocal position
            reader.read(split(self.sources, position, buffer))
            position += buffer.size
            if position == self.writer.stream.stop:
                reader.finish()  # before an index says that the shard is good

        with SourceReader() as reader:
            return Written(self.writer.write(lane, fill, tick), was_kept=False)


def plan_compress(selection: Selection, storage: Storage, options: CompressOptions, effort: Effort) -> Plan:
    destination = Destination(storage)
    options = options.following(destination)
    may_be_done = bool(destination.finished_work) and not options.overwrite
    assembly = None if may_be_done else Assembly(destination, options, effort.job_id)  # refuses before a scan
    sources = scan(selection, effort, destination.refuse_overlap)
    if not sources:
        raise UsageError("there is nothing to compress: every source is excluded or skipped")
    work = _digest_of_job(sources, options)
    if may_be_done and work == destination.finished_work:
        return ConfirmPlan(destination, options, len(sources), sum(source.size for source in sources))
    return CompressPlan(sources, assembly or Assembly(destination, options, effort.job_id), options, work, effort)


class CompressPlan(Plan):
    nbytes: int

    def __init__(
        self, sources: list[Source], assembly: Assembly, options: CompressOptions, work: str, effort: Effort
    ) -> None:
        self._sources, self._assembly, self._options, self._work = sources, assembly, options, work
        self._offsets = stream_offsets(sources, assembly.first_offset)
        assembly.check_names(self._entries())
        self.nbytes = self._offsets[-1] - self._offsets[0]
        unseekable = [source for source in sources if source.remote and not source.remote.is_seekable]
        self._shard_size = options.shard_size_for(self.nbytes, prefers_few=bool(unseekable))
        for source in unseekable:
            if source.size > self._shard_size:
                effort.warn(f"the server of {source.path!r} ignores ranges, so each shard downloads it from its start")

    def prepare(self) -> None:
        self._assembly.destination.storage.prepare()

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        # Even an empty stream has a shard, because stock tools refuse empty input.
        count = max(-(-self.nbytes // self._shard_size), not self._assembly.first_shard)
        return count, map(self._task, range(count))

    def finish(self, results: list[Any], effort: Effort) -> CompressReport:
        for source in self._sources:
            if source.kind == FILE and not source.size:  # no task has looked at it
                source.check_unchanged()
        return self._assembly.commit(self._entries(), results, self._work, effort)

    def abandon(self) -> None:
        self._assembly.abandon()

    def _entries(self) -> list[Entry]:
        attrs, placed = self._options.entry_attrs, zip(self._sources, self._offsets, strict=False)
        return [source.to_entry(offset, attrs.get(source.name)) for source, offset in placed]

    def _task(self, number: int) -> WriteShard:
        offsets, sources = self._offsets, self._sources
        stream = range(offsets[0], offsets[-1])[number * self._shard_size : (number + 1) * self._shard_size]
        rows = range(bisect.bisect_right(offsets, stream.start) - 1, bisect.bisect_left(offsets, stream.stop))
        extents = [Extent(offsets[row], offsets[row + 1], sources[row]) for row in rows if sources[row].size]
        # Equal digests mean equal bytes, so that attempts and reruns can share a shard.
        identities = [(start, *source.identity) for start, _, source in extents]
        work = [layout.FORMAT_VERSION, _identity_of(self._options.recipe), stream.start, stream.stop, identities]
        return WriteShard(self._assembly.writer(number, stream, hashlib.sha256(dump_json(work)).hexdigest()), extents)


def _identity_of(recipe: Recipe) -> dict[str, Any]:
    """Level 1 is left out, so that the work of releases without levels still resumes and counts as done."""
    identity = recipe.to_dict()
    if identity["codec"]["options"].get("level") == 1:
        del identity["codec"]["options"]["level"]
    return identity


def _digest_of_job(sources: list[Source], options: CompressOptions) -> str:
    chosen = [_identity_of(options.recipe), options.shard_size, options.attrs, options.entry_attrs, options.append]
    digest = hashlib.sha256(dump_json(chosen))
    for first in range(0, len(sources), SOURCES_PER_DIGEST_STEP):
        step = sources[first : first + SOURCES_PER_DIGEST_STEP]
        digest.update(dump_json([(source.identity, source.kind, source.mode, source.target) for source in step]))
    return digest.hexdigest()
