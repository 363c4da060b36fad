"""Random access to a dataset's stream. A read decodes only the chunks that it touches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from shardpress.cuda.device import HOST
from shardpress.dataset.entries import Entry
from shardpress.dataset.growth import GrowingManifest
from shardpress.dataset.index import Index
from shardpress.dataset.manifest import Manifest
from shardpress.dataset.shard_reader import ShardReader
from shardpress.dataset.shards import Shard
from shardpress.engine.engine import PROCESS_ENGINES, Engine
from shardpress.engine.lane import CPU_BATCH_NBYTES, Lane
from shardpress.engine.sizing import usable_cores
from shardpress.errors import DamageError
from shardpress.retry import warn

KEPT_INDEXES = 64


class RangeReader:
    def __init__(self, manifest: GrowingManifest, device: str) -> None:
        self.manifest, self._device = manifest, device
        self._indexes: dict[str, Index] = {}

    def engine(self) -> Engine:
        """`auto` is the CPU: it answers sooner, and with lanes of its own it leaves the process free to fork."""
        return PROCESS_ENGINES.get("gpu") if self._device == "gpu" else Engine(HOST, usable_cores(), CPU_BATCH_NBYTES)

    def shard_at(self, offset: int) -> Shard:
        return self.manifest.look_up(partial(Manifest.shard_at, offset=offset))

    @contextmanager
    def reader_of(self, shard: Shard) -> Iterator[ShardReader]:
        """It keeps the index for the next read."""
        reader = ShardReader(self.manifest.current.storage, shard, self._indexes.get(shard.index_file))
        yield reader
        if reader.rebuilt_index:
            warn(f"in {self.manifest.current.storage.location!r}, {reader.faults[0]}; using its shard; run repair")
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
        with self.engine().lane() if self._device == "gpu" else nullcontext(Lane(HOST)) as lane:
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
