"""Writing a box of a stored array. Shards that it covers are written anew, and the others are read and changed."""

import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from typing import Any, Self

from shardpress.arrays.view import Box, Shape, shape_of
from shardpress.engine.executor import Executor, Task
from shardpress.engine.lane import Lane
from shardpress.errors import StorageError, UnsupportedError
from shardpress.formats.chunked.boxes import cells_under, cut, grown
from shardpress.formats.zarr.layout import IndexFormat
from shardpress.formats.zarr.numbers.settings import settings_of
from shardpress.formats.zarr.shard_writer import ShardWriter
from shardpress.formats.zarr.updates.changes import Change
from shardpress.formats.zarr.updates.guards import Guard, Seen
from shardpress.formats.zarr.updates.recoders import OwnRecoder, StockRecoder, writable_layout
from shardpress.formats.zarr.whole_arrays import WholeArray, shard_shape_of
from shardpress.retry import raise_if_stopped
from shardpress.sizes import round_up
from shardpress.storage.folder import Folder
from shardpress.storage.requests import all_at_once

OUR_INDEX = IndexFormat(has_checksum=True, is_at_start=False)
MAX_RACES = 1000  # for one shard. Each that is lost was won by another writer
MAX_PAUSE_SECONDS = 0.5


def is_aligned(box: Box, shard: Shape, shape: Shape) -> bool:
    """Tell whether a box is made of whole shards. The array's edge ends a shard too."""
    axes = zip(box, shard, shape, strict=True)
    return all(not axis.start % size and (not axis.stop % size or axis.stop == length) for axis, size, length in axes)


@dataclass(frozen=True)
class ShardPatcher:
    stored: Folder
    destination: Folder
    """Where the new shards go: to the stored ones, or to a draft."""
    guard: Guard
    recoder: OwnRecoder | StockRecoder
    why_stock: str | None
    whole: WholeArray | None
    metadata: Any
    shard: Shape
    item_nbytes: int

    @classmethod
    def of(cls, change: Change, stored: Folder, destination: Folder, guard: Guard) -> Self:
        array, why = change.array, None
        recoder: OwnRecoder | StockRecoder
        try:
            writer = ShardWriter(destination, writable_layout(array), shape_of(change.box))
            recoder = OwnRecoder(writer, stored.shown(), settings_of(array))
        except UnsupportedError as error:
            recoder, why = StockRecoder(array.metadata, stored.shown()), str(error)
        shard, nbytes = shard_shape_of(array), array.dtype.itemsize
        return cls(stored, destination, guard, recoder, why, change.whole, array.metadata, shard, nbytes)

    def tasks(self, box: Box, parts: Sequence[Any], executor: Executor) -> list[Task]:
        """The parts cover the box. Each task returns the stored sizes of its shards, which no other task has."""
        tasks: list[Task] = []
        for piece in product(*map(_runs, box, self.shard, self.metadata.shape)):
            writer = self.recoder.writer if isinstance(self.recoder, OwnRecoder) else None
            if writer and writer.layout.index in (None, OUR_INDEX) and self._is_aligned(piece):
                tasks += writer.tasks(piece, parts, executor)
            else:
                cell = grown(self.shard, shape_of(piece), executor.batch_nbytes // self.item_nbytes)
                tasks += [partial(self._patch, own, parts, executor) for own in cut(piece, cell, self.shard)]
        return tasks

    def _is_aligned(self, box: Box) -> bool:
        return is_aligned(box, self.shard, self.metadata.shape)

    def _patch(self, box: Box, parts: Sequence[Any], executor: Executor, lane: Lane) -> list[int]:
        """All the shards go through the lane together. One whose race is lost is then made again by itself."""
        sizes = self._attempt(box, parts, executor, lane)
        for key, own in self._shards(box):
            races = 0
            while key not in sizes:
                if (races := races + 1) == MAX_RACES:
                    raise StorageError(
                        f"{self.stored.shown(key)!r} was changed by another writer {races} times in a row"
                    )
                raise_if_stopped()
                time.sleep(random.uniform(0, min(races**2 / 1000, MAX_PAUSE_SECONDS)))
                with lane.uncounted():
                    sizes |= self._attempt(own, parts, executor, lane)
        return list(sizes.values())

    def _attempt(self, box: Box, parts: Sequence[Any], executor: Executor, lane: Lane) -> dict[str, int]:
        """Return the sizes of the shards that were written, by key."""
        keys = [key for key, _ in self._shards(box)]
        threads = self.stored.filesystem.writes_at_once
        shared = [] if self._is_aligned(box) else keys
        seen = dict(zip(shared, all_at_once(self._read, shared, threads), strict=True))
        old = {key: found.data for key, found in seen.items() if found.data is not None}
        new = self.recoder.recode(box, parts, old, executor, lane)

        def store(key: str) -> bool:
            return (self.guard if shared else Guard()).replace(
                self.destination, key, new[key], seen.get(key, Seen(None))
            )

        are_written = all_at_once(store, keys, threads)
        return {key: len(new[key]) for key, is_written in zip(keys, are_written, strict=True) if is_written}

    def _read(self, key: str) -> Seen:
        seen = self.guard.read(self.stored, key)
        if seen.data is None and self.whole:
            self.whole.refuse_if_lost(key)
        return seen

    def _shards(self, box: Box) -> Iterator[tuple[str, Box]]:
        """Yield the key of each shard that the box touches, with what the box has of it."""
        places = product(*cells_under(box, self.shard))
        return zip(map(self.metadata.encode_chunk_key, places), cut(box, self.shard, self.shard), strict=True)


def _runs(axis: range, size: int, length: int) -> list[range]:
    """Cut an axis into its whole shards, and the parts of a shard before and after them."""
    first = min(round_up(axis.start, size), axis.stop)
    last = axis.stop if axis.stop == length else max(axis.stop // size * size, first)
    return [range(start, stop) for start, stop in pairwise([axis.start, first, last, axis.stop]) if start < stop]
