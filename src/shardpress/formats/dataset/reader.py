"""Random access to an open dataset, which jobs may append to. A read decodes only the chunks that it touches."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from shardpress.cuda.device import HOST, Array, Device
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.lane import Lane
from shardpress.errors import DamageError, EntryNotFoundError, ReplacedError, UsageError
from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.index import Index
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.shard_reader import ShardReader
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.retry import retrying, warn

T = TypeVar("T")

KEPT_INDEXES = 64


class DatasetReader:
    def __init__(self, storage: Storage, device: str) -> None:
        self.location, self._device = storage.location, device
        self.manifest = retrying(lambda: Manifest(storage))
        """It moves on to a newer root only when it must, because an append has deleted the old pages."""
        self._indexes: dict[str, Index] = {}

    @property
    def device_choice(self) -> str:
        """Where reads decode. `auto` is the CPU, which answers sooner and leaves the process free to fork."""
        return "gpu" if self._device == "gpu" else "cpu"

    def look_up(self, question: Callable[[Manifest], T]) -> T:
        while True:
            manifest = self.manifest
            try:
                return retrying(partial(question, manifest))
            except ReplacedError:
                if (grown := manifest.grown()) is None:
                    raise
                self.manifest = grown

    def find(self, name: str) -> Entry | None:
        if not isinstance(name, str):
            raise UsageError(f"an entry's name is a string, not {type(name).__name__}")
        return self.look_up(partial(Manifest.find, name=name))

    def entry(self, name: str) -> Entry:
        if (entry := self.find(name)) is None:
            raise EntryNotFoundError(f"{self.location!r} has no entry {name!r}")
        return entry

    def entries(self) -> Iterator[Entry]:
        last = ""
        while entries := self.look_up(partial(Manifest.entries_after, name=last)):
            yield from entries
            last = entries[-1].name

    def shard_at(self, offset: int) -> Shard:
        return self.look_up(partial(Manifest.shard_at, offset=offset))

    def read_shard(
        self, lane: Lane, shard: Shard, wanted: list[range], to: Device, name_at: Callable[[int], str]
    ) -> Iterator[tuple[int, Array, int]]:
        """Yield the chunks under the wanted ranges: their offset in the stream, their bytes, and the chunk size.

        At the first damage it raises. `name_at` tells it what lies at an offset in the stream.
        """
        reader = ShardReader(self.manifest.storage, shard, self._indexes.get(shard.index_file))
        for start, data in reader.read(lane, wanted, to=to, skips_damage=False):
            yield start, data, reader.recipe.chunk_size
        if reader.rebuilt_index:
            warn(f"in {self.location!r}, {reader.faults[0]}; using its shard; run repair")
        if len(self._indexes) >= KEPT_INDEXES:
            self._indexes.clear()
        if reader.index:
            self._indexes[shard.index_file] = reader.index
        if fault := next((fault for fault in reader.faults if fault.lost), None):
            self.look_up(Manifest.raise_if_replaced)
            raise DamageError(f"cannot read {name_at(max(fault.lost[0].start, wanted[0].start))}: {fault}")

    def read(self, entry: Entry, wanted: range, sink: Callable[[memoryview], object]) -> tuple[int, bytes]:
        """Give `sink` that range of the entry, in order.

        Returns the last chunk that was decoded, and its offset in the entry, which may be negative.
        """

        def name_at(offset: int) -> str:
            return f"{entry.name!r} at byte {offset - entry.offset}"

        position, end = entry.offset + wanted.start, entry.offset + wanted.stop
        last = (0, b"")
        with EXECUTORS.get(self.device_choice).lane() as lane:
            while position < end:
                shard = self.shard_at(position)
                part = range(position, min(end, shard.end))
                for start, data, chunk_size in self.read_shard(lane, shard, [part], HOST, name_at):
                    sink(data.data[max(position - start, 0) : end - start])
                    if start + len(data) >= end:
                        last = (start + max(len(data) - chunk_size, 0) - entry.offset, data[-chunk_size:].tobytes())
                position = part.stop
        return last
