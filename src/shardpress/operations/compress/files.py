"""Compressing files: sources to shard tasks."""

import copy
import hashlib
import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shardpress.codecs.batch import starts_of
from shardpress.engine import pipeline
from shardpress.engine.auto import Auto
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.engine.method import strict_codec_of
from shardpress.engine.recipe import Recipe
from shardpress.errors import RefusedDataError, UsageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.entries import FILE, SYMLINK
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.extents import Extents
from shardpress.formats.dataset.shard_writer import ShardWriter, Written
from shardpress.formats.dataset.storage import Storage
from shardpress.jobs.endings import Ending
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import CompressReport
from shardpress.operations.compress.arrangement import arrange
from shardpress.operations.compress.assembly import WritePlan, check_shard_count
from shardpress.operations.compress.destination import Destination
from shardpress.operations.compress.early import EarlyEncoder, Piece
from shardpress.operations.compress.options import CompressOptions, identity_of
from shardpress.operations.compress.rounds import Round
from shardpress.sources.contents import check_still_floats
from shardpress.sources.files import Source, SourceReader, Watch
from shardpress.sources.local.outside_links import check_outside_links
from shardpress.sources.scan import Scan, scan
from shardpress.sources.selection import KEEP, Selection
from shardpress.sources.table import SourceTable
from shardpress.sources.tensor_files import tensor_files_among
from shardpress.untrusted import dump_json


@dataclass(frozen=True)
class WriteShard:
    writer: ShardWriter
    sources: SourceTable
    is_careful: bool = False
    segment_start: int = 0
    early: Sequence[Piece] = ()
    """The start of the shard, as far as it was encoded during the scan."""

    def __call__(self, lane: Lane) -> tuple[Written, Watch]:
        writer, sources = self.writer, self.sources
        while earlier := writer.earlier():
            from shardpress.operations.comparing import check_shard

            # Writes through a memory map change no time, so only its bytes show that a local file is the same.
            local, watch = sources[~sources.are_remote], Watch(self.is_careful)
            against = (local, Extents.of(local).within(writer.stream)) if local else None
            faults, differing = check_shard(writer.storage, earlier.shard, against, lane, watch)
            if faults:
                break
            if not differing:
                return writer.adopted(earlier), watch
            writer = writer.beside(earlier.shard)

        def announce() -> None:
            if not sources.are_all_local:
                sources.announce(reader, Extents.of(sources).within(writer.stream))

        early, watch = itertools.takewhile(lambda piece: piece.is_made_of(sources), self.early), Watch(self.is_careful)
        try:
            with SourceReader(watch) as reader:
                gather = partial(sources.gather, watch, writer.stream.start) if sources.are_all_local else None
                source = pipeline.Source(sources.filler(reader, writer.stream), gather=gather)
                written = writer.write(lane, source, announce, [part for piece in early for part in piece.encoded])
            if isinstance(writer.recipe, Auto) or writer.recipe.codec.lossy:
                # The shard may be that of a later attempt, whose bytes could not be compared with this one's.
                sources[~sources.are_remote].check_unchanged(watch)
            return written, watch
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
    destination = Destination(storage, options, context)
    if not destination.finished_work:  # or else only the sources can tell whether this job repeats that one
        destination.refuse_if_occupied()
    method = destination.options.method
    is_new = options.overwrite or not destination.holds_dataset
    is_plain = is_new and not (method.uses_items or selection.remotes or options.snapshot or options.unpack)
    recipe = destination.options.for_bytes(method.template)
    early_recipe = recipe if is_plain and isinstance(recipe, Recipe) else None
    with closing(EarlyEncoder(early_recipe, destination.options.is_default, context)) as early:
        return _plan(selection, destination, early, context)


def _plan(selection: Selection, destination: Destination, early: EarlyEncoder, context: JobContext) -> Plan:
    options = destination.options
    if options.snapshot and options.method.can_share_pieces:
        from shardpress.operations.snapshot.files import SnapshotPlan
        from shardpress.operations.snapshot.unchanged import scan_with_precedent

        scan_sources = partial(_scan, selection, destination, early, context)
        found, precedent = scan_with_precedent(scan_sources, destination, selection.digest, context)
        return SnapshotPlan(destination, found, precedent, context)
    found = _scan(selection, destination, early, context)
    if options.unpack:
        from shardpress.operations.unpack.storing import UnpackPlan

        destination.refuse_if_occupied()
        return UnpackPlan(destination, found, selection.digest, context)
    work = _digest_of_job(found.sources, destination.options)
    if work == destination.finished_work and not (options.snapshot or found.vanished):
        from shardpress.operations.compress.confirm import ConfirmPlan

        return ConfirmPlan(destination, found.sources)
    if destination.finished_work:
        destination.refuse_if_occupied()
    return CompressPlan(destination, found, selection.digest, work, early.pieces, context)


def _scan(selection: Selection, destination: Destination, early: EarlyEncoder, context: JobContext) -> Scan:
    """Scan the sources, and tell the destination's options which of them are safetensors files."""
    found = scan(selection, context, destination.refuse_overlap, preview=early.add)
    if not (sources := found.sources):
        raise UsageError("there is nothing to compress: every source is excluded or skipped")
    if not selection.links:
        check_outside_links(sources, context, refuses_most=True)
    content_kinds = (FILE, SYMLINK) if selection.links == KEEP else (FILE,)
    if not sources.are(*content_kinds).any():
        destination.refuse_replacing_with_nothing("the sources hold no files, as if a disk were not mounted")
    destination.restrict(found.access)
    destination.options = replace(destination.options, tensor_files=tensor_files_among(sources))
    context.is_distant = destination.storage.filesystem.is_distant or sources.are_any_distant
    return found


class CompressPlan(WritePlan):
    """Files that change while they are read get new shards in a further round."""

    nbytes: int

    def __init__(
        self,
        destination: Destination,
        found: Scan,
        sources_digest: str,
        work: str,
        early: dict[int, Piece],
        context: JobContext,
    ) -> None:
        super().__init__(destination, sources_digest)
        options, self._work, self._early = destination.options, work, early
        tag = hashlib.sha256(dump_json([sources_digest, options.snapshot, options.append]))
        if options.append:  # two machines may append other files from one path
            tag.update(found.sources.names.terminated())
        destination.use_tag(tag.hexdigest())
        self._settled: list[EntryTable] = []
        self._written: list[Written] = []
        self._first_shard = self._start = 0
        self._begin(Round.first(found), context)
        self._check_names(self._with_attrs(self._sources))
        remote = self._sources[self._sources.are_remote]
        for source in remote:
            if source.remote and not source.remote.is_seekable and source.size > self._shard_size:
                context.warn(f"the server of {source.path!r} ignores ranges, so each shard downloads it from its start")
        destination.refuse_unexplained_files(task.writer.index_name for task in self._tasks())

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        return self._count, self._tasks()

    def finish(self, results: list[Any], context: JobContext) -> CompressReport | Plan:
        sources, is_unsettled = self._sources, self._round.unsettled((watch for _, watch in results), self._destination)
        again = set(sources.names[is_unsettled].tolist())
        lossy = [content for content in self._lossy if content.source.name not in again]
        check_still_floats(lossy, self._options.method, self._options.raw, context)
        settled = [*self._settled, sources[~is_unsettled].as_entries()]
        written = [*self._written, *(written for written, _ in results)]
        if again:
            plan = copy.copy(self)
            plan._settled, plan._written, plan._early = settled, written, {}
            plan._first_shard, plan._start = self._first_shard + self._count, self._start + self.nbytes
            plan._begin(self._round.next(sources[is_unsettled], self._destination, context), context)
            return plan

        entries, work = EntryTable.concatenated(settled), "" if self._round.skipped else self._work
        if len(settled) > 1:
            entries, used, work = entries[entries.names.order()], Extents.of(entries).ranges(), ""
            written = [item for item in written if used.gaps_in(item.shard.stream).nbytes < max(item.shard.size, 1)]
        entries, written = self._with_further(entries, written)
        self._round.refuse_losses(self._destination, entries)
        return self._commit(self._with_attrs(entries.without_stamps()), written, work, context)

    def _with_further(self, entries: EntryTable, written: list[Written]) -> tuple[EntryTable, list[Written]]:
        """Add what the job has stored in another way."""
        return entries, written

    def _ending_for(self, report: CompressReport) -> Ending:
        return self._round.ending_for(report)

    def _begin(self, round: Round, context: JobContext) -> None:
        """Place the round's sources in the stream. Hard links to one file share its place."""
        sources, firsts = round.sources, round.sources.first_links()
        distinct = np.flatnonzero(is_first := firsts == np.arange(len(sources)))
        order, self._segments, self._lossy = arrange(sources[is_first], self._options, context)
        order = distinct[order]
        sizes, offsets = sources.sizes[order], np.empty_like(firsts)
        offsets[order] = self._start + starts_of(sizes)
        self._sources, self.nbytes = sources.placed(offsets[firsts]), int(sizes.sum())
        self._round = replace(round, sources=self._sources)
        self._filled = order[sizes > 0]
        """The rows that have bytes, in the stream's order."""
        prefers_few = any(not remote.is_seekable for remote in sources.remotes[sources.are_remote])
        self._shard_size = self._options.shard_size_for_files(self.nbytes, prefers_few=prefers_few)
        self._count = sum(-(-segment.nbytes // segment.shard_size(self._shard_size)) for segment in self._segments)
        self._has_empty_shard = not (self._count or self._first_shard or self._destination.has_base)
        self._count += self._has_empty_shard
        check_shard_count(self._count)

    def _tasks(self) -> Iterator[WriteShard]:
        storage, batch = self._destination.storage.strict(), self._destination.batch

        def task(stream: range, sources: SourceTable, recipe: Recipe | Auto, segment_start: int) -> WriteShard:
            # Equal digests mean equal bytes, so that attempts and reruns can share a shard.
            work = [layout.FORMAT_VERSION, identity_of(recipe), stream.start, stream.stop, sources.digest]
            index_name = layout.index_name(batch, next(numbers), hashlib.sha256(dump_json(work)).hexdigest())
            writer = ShardWriter(storage, batch, recipe, index_name, stream)
            early = self._early_in(stream) if isinstance(recipe, Recipe) else []
            return WriteShard(writer, sources, self._round.is_careful, segment_start, early)

        numbers, end, starts = itertools.count(self._first_shard), self._start, self._sources.offsets[self._filled]
        rows, sources = slice(0), self._sources[:0]
        if self._has_empty_shard:  # stock tools refuse empty input
            yield task(range(0), sources, self._segments[0].recipe, 0)
        for segment in self._segments:
            (nbytes, recipe), shard_size = segment, segment.shard_size(self._shard_size)
            end += nbytes
            for start in range(end - nbytes, end, shard_size):
                stream = range(start, min(start + shard_size, end))
                own = slice(bisect_right(starts.data, start) - 1, bisect_left(starts.data, stream.stop))
                if own != rows:  # the shards of one large file share their table
                    rows, sources = own, self._sources[self._filled[own]]
                yield task(stream, sources, recipe, end - nbytes)

    def _early_in(self, stream: range) -> list[Piece]:
        early, offset = [], stream.start
        while offset in self._early and self._early[offset].stream.stop <= stream.stop:
            early.append(self._early.pop(offset))
            offset = early[-1].stream.stop
        return early


def _digest_of_job(sources: SourceTable, options: CompressOptions) -> str:
    chosen = [options.recipe_identity, options.shard_size, options.attrs, options.entry_attrs, options.append]
    return hashlib.sha256(dump_json([*chosen, sources.digest])).hexdigest()
