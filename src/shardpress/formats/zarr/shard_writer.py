"""Writing whole shards of an array, from the blocks that hold their items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np

from shardpress.arrays.view import Box, boxes, shape_of
from shardpress.cuda.device import Array
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.executor import Executor, Task
from shardpress.engine.lane import Lane
from shardpress.engine.pipeline import Encoded, Source
from shardpress.formats.extents import Extent, split
from shardpress.formats.zarr.dtypes import copy_items
from shardpress.formats.zarr.grid import Placed, cells_under, count_of, cut, grown, overlaps
from shardpress.formats.zarr.layout import Layout
from shardpress.formats.zarr.shard_index import encode_index, no_entries
from shardpress.storage.folder import Folder


@dataclass(frozen=True)
class ShardWriter:
    objects: Folder
    layout: Layout

    def tasks(self, box: Box, parts: Sequence[Placed], executor: Executor) -> list[Task]:
        """`box` is the items of whole shards, and the parts cover it. Each task returns its shards' stored sizes."""
        chunks, shard = cells_under(box, self.layout.chunk), self.layout.shard
        cell = grown(shard, shape_of(chunks), self.layout.chunks_per_task(executor))
        return [partial(self._write, own, parts) for own in cut(chunks, cell, shard)]

    def _write(self, chunks: Box, parts: Sequence[Placed], lane: Lane) -> list[int]:
        """The chunks are listed shard by shard, so that their records come in the order in which they are written."""
        lane.enlarge()
        recipe, shards = self.layout.recipe, list(cut(chunks, self.layout.shard, self.layout.shard))
        bounds = list(accumulate((count_of(shard) * recipe.chunk_size for shard in shards), initial=0))
        source = Source(
            partial(self._gather, list(map(Extent, bounds, bounds[1:], shards)), parts), parts[0].view.device
        )
        pieces = pipeline.encode(
            lane, recipe, ChunkTable.covering(bounds[-1], recipe.chunk_size), source, checksums=False
        )
        records = _Records(pieces)
        return [self._write_shard(shard, records) for shard in shards]

    def _gather(self, shards: list[Extent[Box]], parts: Sequence[Placed], start: int, buffer: Array) -> None:
        layout, device, nbytes = self.layout, parts[0].view.device, self.layout.recipe.chunk_size
        for shard, offset, memory in split(shards, start, buffer):
            for first, inside in boxes((*shape_of(shard), 1), offset // nbytes, (offset + memory.size) // nbytes):
                box = tuple(axis[own.start : own.stop] for axis, own in zip(shard, inside, strict=False))
                own_memory = memory[first * nbytes - offset :][: count_of(box) * nbytes]
                axes = zip(box, layout.chunk, layout.shape, strict=True)
                if any(axis.stop * size > length for axis, size, length in axes):
                    layout.fill(device, own_memory)  # what lies past the edge shows if the array is made larger
                for part in parts:
                    for target, source in overlaps(layout.chunks_in(device, own_memory, box), box, part):
                        copy_items(target, source)

    def _write_shard(self, shard: Box, records: "_Records") -> int:
        [key], _, entries = self.layout.locate(shard)
        tables, index = [], no_entries(self.layout)
        with self.objects.upload(key) as write:
            for chunks, data in records.take(len(entries)):
                write(data)
                tables.append(chunks)
            written = ChunkTable.joined(tables)
            index[entries, 0], index[entries, 1] = written.bounds[1, :-1], written.columns[1]
            write(tail := encode_index(index) if self.layout.index else np.empty(0, np.uint8))
        return written.stored_size + tail.size


class _Records:
    """The executor's pieces, cut where the shards end."""

    def __init__(self, pieces: Iterator[Encoded]) -> None:
        self._pieces, self._rest = pieces, next(pieces)

    def take(self, count: int) -> Iterator[Encoded]:
        while count:
            chunks, data = self._rest if len(self._rest.chunks) else next(self._pieces)
            part = chunks[range(min(count, len(chunks)))]
            self._rest = Encoded(chunks[range(len(part), len(chunks))], data[part.stored_size :])
            count -= len(part)
            yield Encoded(part, data[: part.stored_size])
