"""Finding the bases of a job's bytes. A base is never a delta itself, so a load decodes at most two shards' worth."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from shardpress.formats.dataset.bases import Base, base_from, moved, spans_under
from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.extents import Extent, within
from shardpress.formats.ranges import Ranges
from shardpress.operations.snapshot.unchanged import missing_from


class Reference(NamedTuple):
    """What one task may code its bytes against."""

    storage: Storage
    base: Base
    shards: list[Shard]
    """Those that hold the base."""
    history: tuple[int, int]
    """As in a `Shard`, of the deltas so far."""
    chunk_size: int | None


class Lineage:
    def __init__(self, manifest: Manifest, chunk_size: int | None, *lost: Ranges) -> None:
        """`chunk_size` is the user's. What the job has found `lost` counts as missing."""
        self.origin, self.missing = manifest.root.origin, Ranges.union(missing_from(manifest), *lost)
        self._storage, self._chunk_size, self._shards = manifest.storage.strict(), chunk_size, manifest.shards()
        self._base, self._histories = list[Extent[int]](), list[Extent[tuple[int, ...]]]()
        self._bases_of_deltas: dict[str, Base] = {}
        self._extents_of_entries: dict[str, Base] = {}

    def add(self, position: int, entry: Entry, span: range) -> None:
        """The job's bytes from `position` on succeed that part of an entry. Positions must rise from call to call."""
        if entry.name not in self._extents_of_entries:
            self._extents_of_entries[entry.name] = base_from(entry.extents or (entry.size, entry.offset))
        for start, end, offset in moved(self._extents_of_entries[entry.name], span, position):
            for shard, part in self._parts_of(range(offset, offset + end - start)):
                own = Extent(first := start + part.start - offset, first + len(part), part.start)
                if shard.base:
                    inside = range(part.start - shard.offset, part.stop - shard.offset)
                    self._base += moved(self._base_of(shard), inside, own.start)
                    self._histories.append(Extent(own.start, own.end, shard.history))
                else:
                    self._base.append(own)

    def reference(self, span: range, to: int = 0) -> Reference | None:
        """Return it for a range of the job's bytes, once that starts at `to`, or None if they have no base."""
        if not (base := moved(self._base, span, to)):
            return None
        count = total = 0
        for start, end, history in within(self._histories, span.start, span.stop):
            nbytes = min(end, span.stop) - max(start, span.start)
            count, total = count + history[0] * nbytes, total + history[1] * nbytes
        shards = list({shard: None for own in spans_under(base) for shard, _ in self._parts_of(own)})
        return Reference(self._storage, base, shards, (round(count / len(span)), total // len(span)), self._chunk_size)

    def _parts_of(self, stream: range) -> Iterator[tuple[Shard, range]]:
        first = max(bisect_right(self._shards, stream.start, key=lambda shard: shard.offset) - 1, 0)
        for shard in map(self._shards.__getitem__, range(first, len(self._shards))):
            if shard.offset >= stream.stop:
                return
            part = range(max(stream.start, shard.offset), min(stream.stop, shard.end))
            if part and not (self.missing and self.missing & Ranges.of([part])):
                yield shard, part

    def _base_of(self, shard: Shard) -> Base:
        if shard.file not in self._bases_of_deltas:
            self._bases_of_deltas[shard.file] = base_from(shard.base)
        return self._bases_of_deltas[shard.file]
