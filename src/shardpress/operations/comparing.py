"""Checking shards, and comparing their bytes with those of sources."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from shardpress.codecs.batch import starts_of
from shardpress.cuda.device import HostBytes, address_of
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.engine.method import lossy_codec_of
from shardpress.engine.recipe import Recipe
from shardpress.engine.stages import READ
from shardpress.formats.dataset.entries import HOLE
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.extents import Extents
from shardpress.formats.dataset.faults import Fault
from shardpress.formats.dataset.shard_reader import ShardReader
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.native.steps import Numbers, for_each
from shardpress.operations.tolerance import erase_allowed_errors
from shardpress.sources.files import Source, SourceReader, Watch
from shardpress.sources.local.holes import first_nonzero, first_nonzero_in
from shardpress.sources.table import SourceTable
from shardpress.storage.batches import Parts

Findings = tuple[list[Fault], dict[str, int]]
"""A shard's faults, and for each source that differs, the first offset at which it does."""


class Doubt(str):
    """The problem of a compressed source whose content matches, but which may be cut."""


class Comparison:
    """Sources, each with the extents of the entry that should equal it."""

    def __init__(self, sources: SourceTable, entries: EntryTable, rows: Numbers) -> None:
        """`rows` has each source's entry, or -1 to leave it out."""
        self._sources, extents = sources[rows >= 0], Extents.with_holes(entries[rows[rows >= 0]])
        self.extents, self._holes = extents[extents.offsets != HOLE], extents[extents.offsets == HOLE]

    def tasks(self, storage: Storage, shards: Sequence[Shard]) -> tuple[int, Iterator[Task]]:
        def task(shard: Shard) -> Task:
            rows, extents = parts.get(shard, self.extents[:0]).alone()
            return partial(check_shard, storage, shard, (self._sources[rows], extents) if len(rows) else None)

        def tasks() -> Iterator[Task]:
            yield from map(task, shards)
            if len(self._holes):
                holes = zip(self._sources[self._holes.rows], self._holes.spans(), strict=True)
                yield partial(_check_holes, list(holes))

        parts = dict(self.extents.by_shard(shards))
        return len(shards) + bool(len(self._holes)), tasks()


def check_shard(
    storage: Storage, shard: Shard, against: tuple[SourceTable, Extents] | None, lane: Lane, watch: Watch | None = None
) -> Findings:
    reader, differing = ShardReader(storage, shard), dict[str, int]()
    if against is None:
        return reader.check(lane), differing
    sources, extents = against
    with SourceReader(watch) as originals:
        sources.announce(originals, extents)
        for start, data in reader.read(lane, [shard.stream]):
            lane.clock.enter(READ)
            own = extents.within(range(start, start + data.size))
            # Equal files share their bytes, so there may be far more to compare than there is data.
            cuts = np.flatnonzero(np.diff(starts_of(own.sizes) // data.size, prepend=-1, append=-1)).tolist()
            for first, stop in itertools.pairwise(cuts):
                for name, offset in _compare(sources, own[first:stop], originals, start, data, reader.recipe):
                    differing[name] = min(offset, differing.get(name, offset))
        originals.finish()
    return reader.faults, differing


def _compare(
    sources: SourceTable, extents: Extents, originals: SourceReader, start: int, data: HostBytes, recipe: Recipe
) -> Iterator[tuple[str, int]]:
    sizes, places, found = extents.sizes, starts_of(extents.sizes), np.empty(extents.sizes.sum(), np.uint8)
    addresses, stored = address_of(found) + places, address_of(data) + extents.offsets - start
    sources[extents.rows].read(originals, Parts(extents.starts, addresses, sizes), found)
    if codec := lossy_codec_of(recipe):
        for_each("copy_chunk", len(sizes), address_of(decoded := np.empty_like(found)) + places, stored, sizes)
        erase_allowed_errors(codec, found, decoded)
    for row in np.flatnonzero(for_each("compare_chunks", len(sizes), addresses, stored, sizes)).tolist():
        differ = found[places[row] :][: sizes[row]] != data[extents.offsets[row] - start :][: sizes[row]]
        yield sources.names.name(extents.rows[row]), int(extents.starts[row] + differ.argmax())


def _check_holes(holes: list[tuple[Source, range]], lane: Lane) -> Findings:
    offsets = [(source.name, _first_nonzero(source, span)) for source, span in holes]
    return [], {name: offset for name, offset in reversed(offsets) if offset is not None}


def _first_nonzero(source: Source, span: range) -> int | None:
    if not source.remote:
        return first_nonzero(source.path, span)
    with SourceReader() as reader:
        return first_nonzero_in(partial(reader.read_bytes, source), span)
