"""Compressing files: sources to shard tasks."""

import hashlib
import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shardpress.codecs.batch import starts_of
from shardpress.engine import pipeline
from shardpress.engine.auto import Auto
from shardpress.engine.context import JobContext
from shardpress.engine.lane import Lane
from shardpress.engine.method import strict_codec_of
from shardpress.engine.recipe import Recipe
from shardpress.errors import RefusedDataError, UsageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.entries import FILE, SYMLINK
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.shard_writer import ShardWriter, Written
from shardpress.formats.dataset.storage import Storage
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import CompressReport
from shardpress.operations.compress.arrangement import arrange
from shardpress.operations.compress.assembly import WritePlan, check_shard_count
from shardpress.operations.compress.destination import Destination
from shardpress.operations.compress.early import EarlyEncoder, Piece
from shardpress.operations.compress.options import CompressOptions, identity_of
from shardpress.sources.contents import check_still_floats
from shardpress.sources.files import Source, SourceReader
from shardpress.sources.outside_links import check_outside_links
from shardpress.sources.scan import scan
from shardpress.sources.selection import KEEP, Selection
from shardpress.sources.table import SourceTable
from shardpress.untrusted import dump_json


@dataclass(frozen=True)
class WriteShard:
    writer: ShardWriter
    sources: SourceTable
    segment_start: int = 0
    early: Sequence[Piece] = ()
    """The start of the shard, as far as it was encoded during the scan."""

    def __call__(self, lane: Lane) -> Written:
        writer = self.writer
        while earlier := writer.earlier():
            # Writes through a memory map change no time, so only its bytes show that a local file is the same.
            local = self.sources[~self.sources.are_remote]
            from shardpress.operations.verify import check_shard

            faults, differing = check_shard(writer.storage, earlier.shard, local, lane)
            if faults:
                break
            if not differing:
                return writer.adopted(earlier)
            writer = writer.beside(earlier.shard)

        early = itertools.takewhile(lambda piece: piece.is_made_of(self.sources), self.early)
        try:
            with SourceReader() as reader:
                gather = partial(self.sources.gather, writer.stream.start) if self.sources.are_all_local else None
                source = pipeline.Source(self.sources.filler(reader, writer.stream), gather=gather)
                announce = partial(self.sources.announce, reader, writer.stream)
                return writer.write(lane, source, announce, [part for piece in early for part in piece.encoded])
        except RefusedDataError as error:
            raise next(filter(None, map(self._explain, self.sources)), error) from None

    def _explain(self, file: Source) -> UsageError | None:
        """Find what the codec refused in a file. Shards fail in any order, so the search starts before this one."""
        codec = strict_codec_of(self.writer.recipe)
        assert codec
        part = range(max(self.segment_start - file.offset, 0), min(self.writer.stream.stop - file.offset, file.size))
        with SourceReader() as reader:
            return codec._explain_bytes(part, lambda at, buffer: reader.read([(file, at, buffer)]), repr(file.path))


def plan_compress(selection: Selection, storage: Storage, options: CompressOptions, context: JobContext) -> Plan:
    destination = Destination(storage, options)
    if not destination.finished_work:  # or else only the sources can tell whether this job repeats that one
        destination.refuse_if_occupied()
    method = destination.options.method
    is_plain = not (method.uses_items or selection.remotes or (destination.holds_dataset and not options.overwrite))
    recipe = destination.options.for_bytes(method.template)
    with closing(EarlyEncoder(recipe if is_plain and isinstance(recipe, Recipe) else None, context)) as early:
        return _plan(selection, destination, early, context)


def _plan(selection: Selection, destination: Destination, early: EarlyEncoder, context: JobContext) -> Plan:
    sources, access = scan(selection, context, destination.refuse_overlap, preview=early.add)
    if not sources:
        raise UsageError("there is nothing to compress: every source is excluded or skipped")
    if not selection.links:
        check_outside_links(sources, context, refuses_most=True)
    content_kinds = (FILE, SYMLINK) if selection.links == KEEP else (FILE,)
    if not sources.are(*content_kinds).any():
        destination.refuse_replacing_with_nothing("the sources hold no files, as if a disk were not mounted")
    destination.restrict(access)
    context.is_distant = destination.storage.filesystem.is_distant or sources.are_any_distant
    work = _digest_of_job(sources, destination.options)
    if work == destination.finished_work:
        from shardpress.operations.compress.confirm import ConfirmPlan

        return ConfirmPlan(destination, sources)
    if destination.finished_work:
        destination.refuse_if_occupied()
    return CompressPlan(destination, sources, work, early.pieces, context)


class CompressPlan(WritePlan):
    nbytes: int

    def __init__(
        self, destination: Destination, sources: SourceTable, work: str, early: dict[int, Piece], context: JobContext
    ) -> None:
        super().__init__(destination, context)
        self._work, self._early, self._storage, options = work, early, destination.storage.strict(), destination.options
        order, self._segments, self._lossy = arrange(sources, options, context)
        sizes, offsets = sources.sizes[order], np.empty_like(order)
        offsets[order] = self._first_offset + starts_of(sizes)
        self._sources, self.nbytes = sources.placed(offsets), int(sizes.sum())
        self._filled = order[sizes > 0]
        """The rows that have bytes, in the stream's order."""
        self._check_names(self._entries())
        remote = sources[sources.are_remote]
        unseekable = [source for source in remote if source.remote and not source.remote.is_seekable]
        self._shard_size = options.shard_size_for_files(self.nbytes, prefers_few=bool(unseekable))
        self._count = sum(-(-segment.nbytes // self._shard_size) for segment in self._segments)
        check_shard_count(self._count)
        for source in unseekable:
            if source.size > self._shard_size:
                context.warn(f"the server of {source.path!r} ignores ranges, so each shard downloads it from its start")
        destination.refuse_unexplained_files(task.writer.index_name for task in self.tasks(lanes=1)[1])

    def tasks(self, lanes: int) -> tuple[int, Iterator[WriteShard]]:
        if not (self.nbytes or self._first_shard):  # stock tools refuse empty input, so it gets a shard
            return 1, iter([self._task(0, range(0), self._sources[:0], self._segments[0].recipe)])
        return self._count, self._tasks()

    def finish(self, results: list[Any], context: JobContext) -> CompressReport:
        self._sources[self._sources.are(FILE) & (self._sources.sizes == 0)].check_unchanged()  # no task has read them
        check_still_floats(self._lossy, self._options.method, self._options.raw, context)
        return self._commit(self._entries(), results, self._work, context)

    def _entries(self) -> EntryTable:
        entries, attrs = self._sources, self._options.entry_attrs
        details = entries.details.copy()
        for row in np.flatnonzero(entries.names.among(attrs)).tolist():
            details[row] = (details[row] or {}) | {"attrs": attrs[entries.names.name(row)]}
        return EntryTable(entries.names, entries.rows, details)

    def _tasks(self) -> Iterator[WriteShard]:
        numbers, end, starts = itertools.count(), self._first_offset, self._sources.offsets[self._filled]
        rows, sources = slice(0), self._sources[:0]
        for nbytes, recipe in self._segments:
            end += nbytes
            for start in range(end - nbytes, end, self._shard_size):
                stream = range(start, min(start + self._shard_size, end))
                own = slice(bisect_right(starts.data, start) - 1, bisect_left(starts.data, stream.stop))
                if own != rows:  # the shards of one large file share their table
                    rows, sources = own, self._sources[self._filled[own]]
                yield self._task(next(numbers), stream, sources, recipe, end - nbytes)

    def _task(
        self, number: int, stream: range, sources: SourceTable, recipe: Recipe | Auto, segment_start: int = 0
    ) -> WriteShard:
        # Equal digests mean equal bytes, so that attempts and reruns can share a shard.
        work = [layout.FORMAT_VERSION, identity_of(recipe), stream.start, stream.stop, sources.digest]
        digest = hashlib.sha256(dump_json(work)).hexdigest()
        storage, generation = self._storage, self._destination.generation
        index_name = layout.index_name(self._first_shard + number, generation, digest)
        early, offset = [], stream.start
        while offset in self._early and self._early[offset].stream.stop <= stream.stop:
            early.append(self._early.pop(offset))
            offset = early[-1].stream.stop
        return WriteShard(ShardWriter(storage, generation, recipe, index_name, stream), sources, segment_start, early)


def _digest_of_job(sources: SourceTable, options: CompressOptions) -> str:
    chosen = [options.recipe_identity, options.shard_size, options.attrs, options.entry_attrs, options.append]
    return hashlib.sha256(dump_json([*chosen, sources.digest])).hexdigest()
