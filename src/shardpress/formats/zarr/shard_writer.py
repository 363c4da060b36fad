"""Writing whole shards of an array, from the blocks that hold their items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice

from shardpress.arrays.view import Box, Shape, boxes, shape_of
from shardpress.cuda.device import Array
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.executor import Executor, Task
from shardpress.engine.lane import Lane
from shardpress.engine.pipeline import Encoded, Source
from shardpress.formats.chunked.boxes import Placed, cells_under, count_of, cut, grown, overlaps
from shardpress.formats.chunked.items import copy_items
from shardpress.formats.extents import Extent, split
from shardpress.formats.zarr.layout import Layout
from shardpress.formats.zarr.shard_index import encode_index, no_entries
from shardpress.storage.folder import Folder


@dataclass(frozen=True)
class ShardWriter:
    objects: Folder
    layout: Layout
    extent: Shape | None = None
    """The shape of all that the job writes, if that is less than the array."""

    def tasks(self, box: Box, parts: Sequence[Placed], executor: Executor) -> list[Task]:
        """Return the tasks that write the shards in `box`.

        `box` is the items of whole shards, and the parts cover it. Each task returns its shards' stored sizes.
        """
        chunks, shard = cells_under(box, self.layout.chunk), self.layout.shard
        most = replace(self.layout, shape=self.extent or self.layout.shape).chunks_per_task(executor)
        return [partial(self._write, own, parts) for own in cut(chunks, grown(shard, shape_of(chunks), most), shard)]

    def encode(self, runs: Sequence[Box], parts: Sequence[Placed], lane: Lane) -> Iterator[Encoded]:
        """Yield the records of some boxes of chunks, each in C order. The parts cover them, up to the array's edge."""
        recipe = self.layout.recipe
        bounds = list(accumulate((count_of(run) * recipe.chunk_size for run in runs), initial=0))
        source = Source(partial(self._gather, list(map(Extent, bounds, bounds[1:], runs)), parts), parts[0].view.device)
        table = ChunkTable.covering(bounds[-1], recipe.chunk_size)
        return pipeline.encode(lane, recipe, table, source, checksums=False)

    def _write(self, chunks: Box, parts: Sequence[Placed], lane: Lane) -> list[int]:
        """The chunks are listed shard by shard, so that their records come in the order in which they are written."""
        lane.enlarge()
        if self.layout.index is None:
            return self._write_objects(chunks, parts, lane)
        shards = list(cut(chunks, self.layout.shard, self.layout.shard))
        records = Records(self.encode(shards, parts, lane))
        return [self._write_shard(shard, records) for shard in shards]

    def _write_objects(self, chunks: Box, parts: Sequence[Placed], lane: Lane) -> list[int]:
        """Write an array without shards, each chunk as an object.

        They are written in batches, as a shard's chunks are.
        """
        keys, sizes = iter(self.layout.locate(chunks).keys), list[int]()
        for table, data in self.encode([chunks], parts, lane):
            sizes += (own := table.columns[1].tolist())
            self.objects.upload_all(islice(keys, len(own)), data, own)
        return sizes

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

    def _write_shard(self, shard: Box, records: "Records") -> int:
        [key], _, entries = self.layout.locate(shard)
        tables, index = [], no_entries(self.layout)
        with self.objects.upload(key) as write:
            for chunks, data in records.take(len(entries)):
                write(data)
                tables.append(chunks)
            written = ChunkTable.joined(tables)
            index[entries, 0], index[entries, 1] = written.bounds[1, :-1], written.columns[1]
            write(tail := encode_index(index))
        return written.stored_size + tail.size


class Records:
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
