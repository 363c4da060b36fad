"""Random access to a dataset's stream. A read decodes only the chunks that it touches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from shardpress.engine.devices import EXECUTORS
from shardpress.engine.lane import Lane
from shardpress.errors import DamageError
from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.growth import GrowingManifest
from shardpress.formats.dataset.index import Index
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.shard_reader import ShardReader
from shardpress.formats.dataset.shards import Shard
from shardpress.retry import warn

KEPT_INDEXES = 64


class RangeReader:
    def __init__(self, manifest: GrowingManifest, device: str) -> None:
        self.manifest, self._device = manifest, device
        self._indexes: dict[str, Index] = {}

    @property
    def location(self) -> str:
        return self.manifest.current.storage.location

    @property
    def device_choice(self) -> str:
        """Where reads decode. `auto` is the CPU, which answers sooner and leaves the process free to fork."""
        return "gpu" if self._device == "gpu" else "cpu"

    def shard_at(self, offset: int) -> Shard:
        return self.manifest.look_up(partial(Manifest.shard_at, offset=offset))

    @contextmanager
    def reader_of(self, shard: Shard) -> Iterator[ShardReader]:
        """Lend a reader of the shard, and keep its index for the next read."""
        reader = ShardReader(self.manifest.current.storage, shard, self._indexes.get(shard.index_file))
        yield reader
        if reader.rebuilt_index:
            warn(f"in {self.location!r}, {reader.faults[0]}; using its shard; run repair")
        if len(self._indexes) >= KEPT_INDEXES:
            self._indexes.clear()
        if reader.index:
            self._indexes[shard.index_file] = reader.index

    def read(self, entry: Entry, wanted: range, sink: Callable[[memoryview], object]) -> tuple[int, bytes]:
        """Give `sink` that range of the entry, in order.

        Returns the last chunk that was decoded, and its offset in the entry, which may be negative.
        """
        position, end = entry.offset + wanted.start, entry.offset + wanted.stop
        last = (0, b"")
        with EXECUTORS.get(self.device_choice).lane() as lane:
            for start, data, chunk_size in self._pieces(entry, lane, position, end):
                sink(data[max(position - start, 0) : end - start])
                if start + len(data) >= end:
                    last = (start + max(len(data) - chunk_size, 0) - entry.offset, data[-chunk_size:].tobytes())
        return last

    def _pieces(self, entry: Entry, lane: Lane, position: int, end: int) -> Iterator[tuple[int, memoryview, int]]:
        while position < end:
            shard = self.shard_at(position)
            stop = min(end, shard.end)
            with self.reader_of(shard) as reader:
                for start, data in reader.read(lane, [range(position, stop)], skips_damage=False):
                    yield start, data.data, reader.recipe.chunk_size
                    position = start + data.size
            if position < stop:
                self.manifest.look_up(Manifest.raise_if_replaced)
                raise DamageError(f"cannot read {entry.name!r} at byte {position - entry.offset}: {reader.faults[-1]}")
