"""A snapshot of files: which of them must be read, and the tasks that read them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from shardpress.codecs.batch import starts_of
from shardpress.cuda.device import HostBytes, address_of
from shardpress.engine.auto import Auto
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.engine.pieces import MAX_PIECE_NBYTES
from shardpress.formats.dataset.entries import HOLE
from shardpress.formats.dataset.extents import Extents, spread
from shardpress.formats.dataset.manifest import Manifest, consistently
from shardpress.formats.dataset.shard_writer import Written
from shardpress.formats.dataset.shards import with_deltas
from shardpress.formats.ranges import Ranges
from shardpress.jobs.endings import Ending
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import CompressReport
from shardpress.native.texts import Texts
from shardpress.operations.compress.arrangement import arrange
from shardpress.operations.compress.assembly import check_shard_count
from shardpress.operations.compress.destination import Destination
from shardpress.operations.compress.rounds import Round
from shardpress.operations.series.lineage import Reference
from shardpress.operations.snapshot.cutting import LEAST_WINDOW_NBYTES, Cut, Cutter, Receipts, input_range, stride_for
from shardpress.operations.snapshot.finalising import FinalisingPlan
from shardpress.operations.snapshot.ledger import Resolution, pieces_of, untiled_rows
from shardpress.operations.snapshot.piece_index import PieceIndex
from shardpress.operations.snapshot.unchanged import Precedent, with_stamps_of_versions
from shardpress.sizes import MIB
from shardpress.sources.files import ReadPart, SourceReader, Watch
from shardpress.sources.local.holes import holes_in
from shardpress.sources.scan import Scan
from shardpress.sources.table import SourceTable
from shardpress.storage.batches import Parts

LEAST_HOLE_NBYTES = MIB  # shorter ones are read as zeros


class SnapshotPlan(FinalisingPlan):
    def __init__(self, destination: Destination, found: Scan, precedent: Precedent, context: JobContext) -> None:
        super().__init__(destination, precedent.sources_digest)
        self._all = sources = with_stamps_of_versions(found.sources)
        self._check_names(self._with_attrs(sources))
        self._receipts = Receipts(context.save_checkpoint is not None, bool(context.notes.checkpoint.get("batch")))
        self._seen, self._held = precedent.parent.root, precedent.parent.held
        self._note_lost(precedent.parent.missing, context)
        is_unchanged, extents = precedent.unchanged(sources)
        self._ledger = self._ledger.with_entries(sources[is_unchanged].as_entries(), extents)
        self._trust, self._unchanged, self._first_shard = precedent.trust, int(is_unchanged.sum()), 0
        self._begin(replace(Round.first(found), sources=sources[~is_unchanged]), context)
        destination.refuse_unexplained_files()

    def _begin(self, round: Round, context: JobContext) -> None:
        """Lay the round's sources end to end, without their long holes. Of hard links, only the first is read."""
        sources, self._firsts = round.sources, round.sources.first_links()
        distinct = np.flatnonzero(is_first := self._firsts == np.arange(len(sources)))
        order, segments, _ = arrange(sources[is_first], self._options, context)
        order = distinct[order][sources.sizes[distinct[order]] > 0]
        files = Extents(order, np.zeros_like(order), sources.sizes[order], starts_of(sources.sizes[order]))
        sparse = files[sources.rows["is_sparse"][order] != 0]
        holes = Ranges.of(
            range(offset + hole.start, offset + hole.stop)
            for source, offset in zip(sources[sparse.rows], sparse.offsets.tolist(), strict=True)
            for hole in holes_in(source.path, range(source.size))
            if len(hole) >= LEAST_HOLE_NBYTES
        )
        ends = np.cumsum([0, *(segment.nbytes for segment in segments)])
        parts = files.split_at(np.union1d(holes.bounds, ends))
        is_hole = holes.nbytes_in(parts.offsets, parts.sizes) > 0
        self._holes = replace(parts[is_hole], offsets=np.full(is_hole.sum(), HOLE))
        self._spans = replace(parts[~is_hole], offsets=starts_of(parts.sizes[~is_hole]))
        """The input: which part of which source lies at each position."""
        bounds = (ends - holes.nbytes_before(ends)).tolist()
        self._segments = [(range(*bounds[at : at + 2]), segment.recipe) for at, segment in enumerate(segments)]

        self.nbytes = nbytes = bounds[-1]
        context.expect(nbytes)
        shard_size = self._options.shard_size_for_files(nbytes, prefers_few=False)
        self._stride = stride_for(self._options.shard_size or max(shard_size, LEAST_WINDOW_NBYTES))
        self._count = sum(len(segment[:: self._stride]) for segment, _ in self._segments)
        check_shard_count(self._count)
        self._index = PieceIndex(self._destination.storage if self._destination.has_base else None, self._lost)
        self._round, self._chores = round, None
        self._references = self._find_references(sources)

    def _find_references(self, sources: SourceTable) -> dict[int, Reference | None]:
        """Find what the tasks that read tensors may code them against, by the starts of their own ranges."""
        typed = [own for own, recipe in self._segments if isinstance(recipe, Auto) and recipe.is_phase_known]
        if not (typed and self._destination.has_base) or self._options.reread:
            return {}
        from shardpress.operations.series.files import lineage_of_files

        spans = self._spans[Ranges.of(typed).nbytes_in(self._spans.offsets, self._spans.sizes) > 0]
        lineage = lineage_of_files(sources, spans, self._destination, self._sources_digest, self._lost)
        reaches = (
            range(start, min(start + self._stride + MAX_PIECE_NBYTES, own.stop))
            for own in typed
            for start in own[:: self._stride]
        )
        return {span.start: lineage.reference(span, span.start) for span in reaches}

    def _reading_tasks(self) -> tuple[int, Iterator[Task]]:
        def tasks() -> Iterator[Task]:
            for segment, recipe in self._segments:
                for start in segment[:: self._stride]:
                    read = input_range(own := range(start, min(start + self._stride, segment.stop)), edges)
                    first, stop = edges.searchsorted(read.start, "right") - 1, edges.searchsorted(read.stop)
                    rows, spans = self._spans[first:stop].clipped(read.start, read.stop).alone()
                    origin = segment.start if self._options.method.uses_items or isinstance(recipe, Auto) else None
                    task_edges = np.append(spans.offsets, read.stop)
                    cutter = Cutter(
                        storage,
                        self._destination.batch,
                        next(numbers),
                        recipe,
                        self._index,
                        own,
                        task_edges,
                        origin,
                        self._receipts,
                        self._references.get(start),
                    )
                    yield partial(_cut_files, cutter, self._round.sources[rows], spans, self._round.is_careful)

        edges, numbers = np.append(self._spans.offsets, self.nbytes or 0), count(self._first_shard)
        storage = self._destination.storage.strict()
        return self._count, tasks()

    def _after_reading(self, results: list[Any], context: JobContext) -> CompressReport | Plan:
        cuts, sources = sorted((cut for cut, _ in results), key=lambda cut: cut.number), self._round.sources
        if damaged := Ranges.of(span for cut in cuts for written, _ in cut.stored for span in written.damaged):
            self._note_lost(with_deltas(damaged, consistently(self._destination.storage, Manifest.shards)), context)
        pieces, digests = pieces_of(cuts, self._spans)
        extents = Extents.concatenated([pieces, self._holes])
        digests = np.append(digests, np.zeros(len(self._holes), "S32"))
        order = np.lexsort([extents.starts, extents.rows])
        # Each hard link gets the extents of the first.
        firsts = extents.rows[order].searchsorted(self._firsts)
        counts = extents.rows[order].searchsorted(self._firsts, "right") - firsts
        order = order[spread(firsts, counts)]
        extents, digests = replace(extents[order], rows=np.repeat(np.arange(len(sources)), counts)), digests[order]

        holes = map(
            ReadPart, sources.names[self._holes.rows].tolist(), self._holes.starts.tolist(), self._holes.sizes.tolist()
        )
        watches = [*(watch for _, watch in results), Watch(parts=list(holes))]
        is_unsettled = self._round.unsettled(watches, self._destination) | untiled_rows(extents, sources)
        entries = sources.without_stamps(~self._trust.covers(sources))
        self._ledger = self._ledger.with_shards(cuts).with_entries(entries, extents, digests)
        return self._go_on(sources[is_unsettled], context)

    def _read_again(self, names: Texts, context: JobContext) -> CompressReport | Plan:
        self._unchanged = max(self._unchanged - len(names), 0)
        self._round = replace(self._round, number=0)  # these are not to blame for the rounds so far
        return self._go_on(self._all[self._all.rows_named(names)], context)

    def _go_on(self, again: SourceTable, context: JobContext) -> CompressReport | Plan:
        if not again:
            return self._finalise(context)
        self._ledger = self._ledger.without(set(again.names.tolist()))
        self._first_shard += self._count
        self._begin(self._round.next(again, self._destination, context), context)
        return self

    def _conclude(self, resolution: Resolution, written: list[Written], context: JobContext) -> CompressReport:
        self._round.refuse_losses(self._destination, resolution.entries)
        return super()._conclude(resolution, written, context)

    def _ending_for(self, report: CompressReport) -> Ending:
        return self._round.ending_for(replace(report, unchanged_files=self._unchanged))


def _cut_files(cutter: Cutter, sources: SourceTable, spans: Extents, is_careful: bool, lane: Lane) -> tuple[Cut, Watch]:
    def fill_at(position: int, buffer: HostBytes) -> None:
        own = spans.within(range(position, position + buffer.size))
        sources[own.rows].read(
            reader, Parts(own.starts, own.offsets + (address_of(buffer) - position), own.sizes), buffer
        )

    with SourceReader(watch := Watch(is_careful)) as reader:
        sources.announce(reader, spans)
        cut = cutter(lane, fill_at)
        reader.finish()
    return cut, watch
