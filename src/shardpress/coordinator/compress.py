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
from shardpress.coordinator.plan import Task
from shardpress.coordinator.reports import CompressReport
from shardpress.coordinator.selection import Selection
from shardpress.coordinator.sources import Source, scan, stream_offsets
from shardpress.cuda.device import HostBytes
from shardpress.dataset import layout, paging
from shardpress.dataset.entries import FILE, folders_of
from shardpress.dataset.root import Root
from shardpress.dataset.shard_reader import Tick
from shardpress.dataset.shard_writer import ShardWriter
from shardpress.dataset.shards import Shard
from shardpress.dataset.storage import Storage
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError, StorageError, UsageError
from shardpress.untrusted import dump_json


@dataclass(frozen=True)
class WriteShard:
    storage: Storage
    generation: int
    recipe: Recipe
    number: int
    stream: range
    sources: Sequence[Extent[Source]]

    def run(self, lane: Lane, tick: Tick) -> Shard:
        position = self.stream.start

        def fill(buffer: HostBytes) -> None:
            nonlocal position
            for source, offset, part in split(self.sources, position, buffer):
                source.read_into(part, offset)
            position += buffer.size

        index_name = layout.index_name(self.number, self.generation, self._digest())
        return ShardWriter(self.storage, self.generation, self.recipe, index_name, self.stream).write(lane, fill, tick)

    def _digest(self) -> str:
        """Equal digests mean equal bytes, so that attempts and reruns can share a shard."""
        sources = [(at, file.name, file.path, file.size, file.mtime_ns, file.ctime_ns) for at, _, file in self.sources]
        work = [layout.FORMAT_VERSION, self.recipe.to_dict(), self.stream.start, self.stream.stop, sources]
        return hashlib.sha256(dump_json(work)).hexdigest()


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
        self._entries = [
            source.to_entry(offset, options.entry_attrs.get(source.name))
            for source, offset in zip(self._sources, self._offsets, strict=False)
        ]
        try:
            folders_of(self._entries)
        except DamageError as error:  # no reader would take it
            raise UsageError(f"these sources cannot be stored together: {error}") from None
        self.nbytes = self._offsets[-1]
        self._shard_size = options.shard_size_for(self.nbytes)

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        self._destination.storage.prepare()
        # Even an empty stream has a shard, because stock tools refuse empty input.
        count = max(-(-self.nbytes // self._shard_size), 1)
        return count, map(self._task, range(count))

    def finish(self, results: list[Any], effort: Effort) -> CompressReport:
        storage, generation = self._destination.storage, self._destination.generation
        shards: list[Shard] = sorted(results, key=lambda shard: shard.offset)
        for source in self._sources:
            if source.kind == FILE and not source.size:  # no task has looked at it
                source.check_unchanged()
        root = Root(
            generation=generation,
            attrs=self._options.attrs,
            size=self.nbytes,
            stored_size=sum(shard.stored_size for shard in shards),
            recipes=[self._options.recipe],
            entry_pages=paging.write_entry_pages(storage, generation, self._entries),
            shard_pages=paging.write_shard_pages(storage, generation, shards),
        )
        for name in self._destination.commit(root, shards):
            try:
                storage.delete(name)
            except StorageError as error:
                effort.warn(str(error))
        return CompressReport(
            dataset=storage.location,
            entries=len(self._entries),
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

    def _task(self, number: int) -> WriteShard:
        offsets, sources = self._offsets, self._sources
        stream = range(self.nbytes)[number * self._shard_size : (number + 1) * self._shard_size]
        rows = range(bisect.bisect_right(offsets, stream.start) - 1, bisect.bisect_left(offsets, stream.stop))
        extents = [Extent(offsets[row], offsets[row + 1], sources[row]) for row in rows if sources[row].size]
        destination = self._destination
        return WriteShard(destination.storage, destination.generation, self._options.recipe, number, stream, extents)
