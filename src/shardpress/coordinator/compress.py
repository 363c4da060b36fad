"""Compressing: sources to shard tasks, and their shards to a committed dataset."""

import bisect
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardpress.coordinator.destination import Destination
from shardpress.coordinator.effort import Effort
from shardpress.coordinator.extents import Extent, split
from shardpress.coordinator.options import CompressOptions
from shardpress.coordinator.plan import Task, runs_of
from shardpress.coordinator.reports import CompressReport
from shardpress.coordinator.selection import Selection
from shardpress.coordinator.sources import Source, scan, stream_offsets
from shardpress.cuda.device import HostBytes
from shardpress.dataset import layout, paging
from shardpress.dataset.root import Root
from shardpress.dataset.shard_reader import Tick
from shardpress.dataset.shard_writer import ShardWriter
from shardpress.dataset.shards import Shard
from shardpress.dataset.storage import Storage, read_at
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
from shardpress.errors import StorageError, UsageError
from shardpress.untrusted import dump_json


@dataclass(frozen=True)
class ShardWork:
    number: int
    stream: range
    extents: Sequence[Extent[Source]]

    def digest(self, recipe: Recipe) -> str:
        """Equal digests mean equal bytes, so that attempts and reruns can share a shard."""
        sources = [
            (start, file.name, file.path, file.size, file.mtime_ns, file.ctime_ns) for start, _, file in self.extents
        ]
        work = [layout.FORMAT_VERSION, recipe.to_dict(), self.stream.start, self.stream.stop, sources]
        return hashlib.sha256(dump_json(work)).hexdigest()


@dataclass(frozen=True)
class WriteShards:
    storage: Storage
    generation: int
    recipe: Recipe
    shards: list[ShardWork]

    def run(self, lane: Lane, tick: Tick) -> list[Shard]:
        return [self._write(work, lane, tick) for work in self.shards]

    def _write(self, work: ShardWork, lane: Lane, tick: Tick) -> Shard:
        position = work.stream.start

        def fill(buffer: HostBytes) -> None:
            nonlocal position
            for source, offset, part in split(work.extents, position, buffer):
                with source.open() as descriptor:
                    if read_at(descriptor, part, offset) != part.size:
                        raise source.changed()
            position += buffer.size

        index_name = layout.index_name(work.number, self.generation, work.digest(self.recipe))
        return ShardWriter(self.storage, self.generation, self.recipe, index_name, work.stream).write(lane, fill, tick)


class CompressPlan:
    def __init__(self, selection: Selection, storage: Storage, options: CompressOptions, effort: Effort) -> None:
        self._options = options
        self._destination = Destination(storage)
        self._destination.check_writable(overwrite=options.overwrite)
        self._sources = scan(selection, effort, self._destination.refuse_overlap)
        if not self._sources:
            raise UsageError("there is nothing to compress: every source is excluded or skipped")
        if unknown := options.entry_attrs.keys() - {source.name for source in self._sources}:
            raise UsageError(f"entry_attrs names {min(unknown)!r}, which is not among the sources")
        self._offsets = stream_offsets(self._sources)
        self.nbytes = self._offsets[-1]
        self._shard_size = options.shard_size_for(self.nbytes)

    def tasks(self, lanes: int) -> Iterator[Task]:
        storage, generation = self._destination.storage, self._destination.generation
        storage.prepare()
        # Even an empty stream has a shard, because stock tools refuse empty input.
        numbers = range(max(-(-self.nbytes // self._shard_size), 1))
        runs = runs_of(numbers, lambda number: len(self._stream_of(number)), lanes)
        return (WriteShards(storage, generation, self._options.recipe, list(map(self._work, run))) for run in runs)

    def finish(self, results: list[Any], effort: Effort) -> CompressReport:
        storage, generation = self._destination.storage, self._destination.generation
        shards: list[Shard] = sorted((shard for run in results for shard in run), key=lambda shard: shard.offset)
        entries = [
            source.to_entry(offset, self._options.entry_attrs.get(source.name))
            for source, offset in zip(self._sources, self._offsets, strict=False)
        ]
        root = Root(
            generation=generation,
            attrs=self._options.attrs,
            size=self.nbytes,
            stored_size=sum(shard.stored_size for shard in shards),
            recipes=[self._options.recipe],
            entry_pages=paging.write_entry_pages(storage, generation, entries),
            shard_pages=paging.write_shard_pages(storage, generation, shards),
        )
        for name in self._destination.commit(root, shards):
            try:
                storage.delete(name)
            except StorageError as error:
                effort.warn(str(error))
        return CompressReport(
            dataset=storage.location,
            entries=len(entries),
            size=root.size,
            codec=self._options.recipe.codec.name,
            shards=len(shards),
            stored_size=root.stored_size,
            ratio=root.size / root.stored_size,
            **effort.summary(),
        )

    def abandon(self) -> None:
        """Finished shards stay, for the next run to use or to clean up."""
        self._destination.raise_if_lost_race()

    def _stream_of(self, number: int) -> range:
        return range(number * self._shard_size, min((number + 1) * self._shard_size, self.nbytes))

    def _work(self, number: int) -> ShardWork:
        stream, offsets = self._stream_of(number), self._offsets
        rows = range(bisect.bisect_right(offsets, stream.start) - 1, bisect.bisect_left(offsets, stream.stop))
        extents = [
            Extent(offsets[row], offsets[row + 1], self._sources[row]) for row in rows if self._sources[row].size
        ]
        return ShardWork(number, stream, extents)
