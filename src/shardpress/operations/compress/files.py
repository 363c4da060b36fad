"""Compressing files: sources to shard tasks."""

import bisect
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardpress.cuda.device import HostBytes
from shardpress.engine import pipeline
from shardpress.engine.auto import Auto
from shardpress.engine.context import JobContext
from shardpress.engine.lane import Lane
from shardpress.engine.method import strict_codec_of
from shardpress.engine.recipe import Recipe
from shardpress.errors import RefusedDataError, UsageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.entries import FILE, SYMLINK, Entry
from shardpress.formats.dataset.shard_writer import ShardWriter, Written
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.extents import Extent, split
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import CompressReport
from shardpress.operations.compress.arrangement import arrange
from shardpress.operations.compress.assembly import WritePlan, check_shard_count
from shardpress.operations.compress.confirm import ConfirmPlan
from shardpress.operations.compress.destination import Destination
from shardpress.operations.compress.options import CompressOptions, identity_of
from shardpress.operations.verify import CheckShard
from shardpress.sources.contents import check_still_floats
from shardpress.sources.files import Source, SourceReader
from shardpress.sources.outside_links import OutsideLinks
from shardpress.sources.scan import scan
from shardpress.sources.selection import KEEP, Selection
from shardpress.untrusted import dump_json

SOURCES_PER_DIGEST_STEP = 4096


@dataclass(frozen=True)
class WriteShard:
    writer: ShardWriter
    sources: Sequence[Extent[Source]]
    segment_start: int = 0

    def __call__(self, lane: Lane) -> Written:
        writer = self.writer
        while earlier := writer.earlier():
            # Writes through a memory map change no time, so only its bytes show that a local file is the same.
            local = [extent for extent in self.sources if not extent.file.remote]
            faults, differing = CheckShard(writer.storage, earlier.shard, local)(lane)
            if faults:
                break
            if not differing:
                return writer.adopted(earlier)
            writer = writer.beside(earlier.shard)

        def fill_at(offset: int, buffer: HostBytes) -> None:
            reader.read(split(self.sources, self.writer.stream.start + offset, buffer))
            if offset + buffer.size == len(self.writer.stream):
                reader.finish()  # before an index says that the shard is good

        try:
            with SourceReader() as reader:
                return writer.write(lane, pipeline.Source(fill_at))
        except RefusedDataError as error:
            raise next(filter(None, map(self._explain, self.sources)), error) from None

    def _explain(self, extent: Extent[Source]) -> UsageError | None:
        """Find what the codec refused in a file. Shards fail in any order, so the search starts before this one."""
        codec, file = strict_codec_of(self.writer.recipe), extent.file
        assert codec
        part = range(max(self.segment_start - extent.start, 0), min(self.writer.stream.stop, extent.end) - extent.start)
        with SourceReader() as reader:
            return codec._explain_bytes(part, lambda at, buffer: reader.read([(file, at, buffer)]), repr(file.path))


def plan_compress(selection: Selection, storage: Storage, options: CompressOptions, context: JobContext) -> Plan:
    destination = Destination(storage, options)
    if not destination.finished_work:  # or else only the sources can tell whether this job repeats that one
        destination.refuse_if_occupied()
    sources, access = scan(selection, context, destination.refuse_overlap)
    if not sources:
        raise UsageError("there is nothing to compress: every source is excluded or skipped")
    if not selection.links:
        outside = OutsideLinks(sources)
        outside.refuse_if_most()
        outside.warn(context)
    content_kinds = (FILE, SYMLINK) if selection.links == KEEP else (FILE,)
    if all(source.kind not in content_kinds for source in sources):
        destination.refuse_replacing_with_nothing("the sources hold no files, as if a disk were not mounted")
    destination.restrict(access)
    work = _digest_of_job(sources, destination.options)
    if work == destination.finished_work:
        return ConfirmPlan(destination, sources)
    if destination.finished_work:
        destination.refuse_if_occupied()
    return CompressPlan(destination, sources, work, context)


class CompressPlan(WritePlan):
    nbytes: int

    def __init__(self, destination: Destination, sources: list[Source], work: str, context: JobContext) -> None:
        super().__init__(destination, context)
        self._work, options = work, destination.options
        self._sources, self._segments, self._lossy = arrange(sources, options.method, options.raw, context)
        sizes = (source.size for source in self._sources)
        self._offsets = list(itertools.accumulate(sizes, initial=self._first_offset))
        """Where each source starts in the stream, and then where the last one ends."""
        self._check_names(self._entries())
        self.nbytes = self._offsets[-1] - self._offsets[0]
        unseekable = [source for source in sources if source.remote and not source.remote.is_seekable]
        self._shard_size = options.shard_size_for(self.nbytes, prefers_few=bool(unseekable))
        self._count = sum(-(-segment.nbytes // self._shard_size) for segment in self._segments)
        check_shard_count(self._count)
        for source in unseekable:
            if source.size > self._shard_size:
                context.warn(f"the server of {source.path!r} ignores ranges, so each shard downloads it from its start")
        destination.refuse_unexplained_files(self._index_names())

    def tasks(self, lanes: int) -> tuple[int, Iterator[WriteShard]]:
        if not (self.nbytes or self._first_shard):  # stock tools refuse empty input, so it gets a shard
            return 1, iter([self._task(0, range(0), self._segments[0].recipe)])
        return self._count, self._tasks()

    def finish(self, results: list[Any], context: JobContext) -> CompressReport:
        for source in self._sources:
            if source.kind == FILE and not source.size:  # no task has looked at it
                source.check_unchanged()
        check_still_floats(self._lossy, self._options.method, self._options.raw, context)
        return self._commit(self._entries(), results, self._work, context)

    def _entries(self) -> list[Entry]:
        attrs, placed = self._options.entry_attrs, zip(self._sources, self._offsets, strict=False)
        entries = (source.to_entry(offset, attrs.get(source.name)) for source, offset in placed)
        return sorted(entries, key=lambda entry: entry.name)

    def _index_names(self) -> Iterator[str]:
        yield from (task.writer.index_name for task in self.tasks(lanes=1)[1])

    def _tasks(self) -> Iterator[WriteShard]:
        numbers, end = itertools.count(), self._offsets[0]
        for nbytes, recipe in self._segments:
            end += nbytes
            for start in range(end - nbytes, end, self._shard_size):
                yield self._task(next(numbers), range(start, min(start + self._shard_size, end)), recipe, end - nbytes)

    def _task(self, number: int, stream: range, recipe: Recipe | Auto, segment_start: int = 0) -> WriteShard:
        offsets, sources = self._offsets, self._sources
        rows = range(bisect.bisect_right(offsets, stream.start) - 1, bisect.bisect_left(offsets, stream.stop))
        extents = [Extent(offsets[row], offsets[row + 1], sources[row]) for row in rows if sources[row].size]
        # Equal digests mean equal bytes, so that attempts and reruns can share a shard.
        identities = [(start, *source.identity) for start, _, source in extents]
        work = [layout.FORMAT_VERSION, identity_of(recipe), stream.start, stream.stop, identities]
        digest = hashlib.sha256(dump_json(work)).hexdigest()
        storage, generation = self._destination.storage.strict(), self._destination.generation
        index_name = layout.index_name(self._first_shard + number, generation, digest)
        return WriteShard(ShardWriter(storage, generation, recipe, index_name, stream), extents, segment_start)


def _digest_of_job(sources: list[Source], options: CompressOptions) -> str:
    chosen = [options.recipe_identity, options.shard_size, options.attrs, options.entry_attrs, options.append]
    digest = hashlib.sha256(dump_json(chosen))
    for first in range(0, len(sources), SOURCES_PER_DIGEST_STEP):
        step = sources[first : first + SOURCES_PER_DIGEST_STEP]
        digest.update(dump_json([(source.identity, source.kind, source.mode, source.target) for source in step]))
    return digest.hexdigest()
