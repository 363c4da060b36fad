"""Reading a box of an array: listing its chunks' records, with as few requests as possible."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NoReturn

import numpy as np

from shardpress.arrays.view import Box, shape_of
from shardpress.cuda.device import HOST, Array, HostBytes
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.executor import Executor, Task
from shardpress.engine.lane import Lane
from shardpress.errors import DamageError
from shardpress.formats.extents import Extent, split
from shardpress.formats.zarr.dtypes import copy_items
from shardpress.formats.zarr.grid import Placed, batches, cells_under, count_of, overlaps
from shardpress.formats.zarr.layout import IndexFormat, Layout, Numbers, Whereabouts
from shardpress.formats.zarr.shard_index import ABSENT, Entries, decode_index, index_nbytes, no_entries
from shardpress.formats.zarr.whole_arrays import WholeArray
from shardpress.storage.files import StoredFile
from shardpress.storage.filesystem import Span
from shardpress.storage.folder import Folder

Records = tuple[Numbers, Numbers, list[StoredFile]]
"""Which chunks of a box are stored, their records' sizes, and the files that hold those records end to end."""


@dataclass(frozen=True)
class ShardReader:
    objects: Folder
    layout: Layout
    whole: WholeArray | None

    def tasks(self, target: Placed, executor: Executor) -> list[Task]:
        """They fill `target`, which lies on the executor's device."""
        layout = self.layout
        parts = batches(cells_under(target.box, layout.chunk), layout.shard, layout.chunks_per_task(executor))
        return [partial(self._read, part, target) for part in parts]

    def _read(self, chunks: Box, target: Placed, lane: Lane) -> None:
        lane.enlarge()
        for box in batches(chunks, self.layout.shard, pipeline.chunks_in(lane.batch_nbytes, self.layout.recipe, HOST)):
            for decoded, wanted in overlaps(
                self.layout.chunks_in(lane.device, self._decode(lane, box), box), box, target
            ):
                copy_items(wanted, decoded)

    def _decode(self, lane: Lane, box: Box) -> Array:
        """Return the box's chunks end to end, on the lane's device. Absent ones hold the fill value."""
        layout, where, nbytes = self.layout, self.layout.locate(box), self.layout.recipe.chunk_size
        numbers, sizes, files = self._in_shards(layout.index, where) if layout.index else self._in_objects(where)
        bounds = pairwise(np.cumsum([0, *(file.size for file in files)]).tolist())
        extents = [Extent(start, end, file) for (start, end), file in zip(bounds, files, strict=True)]

        def fill_at(start: int, buffer: HostBytes) -> None:
            for file, offset, part in split(extents, start, buffer):
                file.fill_at(offset, part)

        table, source = ChunkTable.of_sizes(np.full(len(sizes), nbytes), sizes), pipeline.Source(fill_at)
        places = numbers * nbytes
        decoded = pipeline.decode_scattered(lane, layout.recipe, table, source, places, count_of(box) * nbytes)
        if damaged := numbers[decoded.damaged()].tolist():
            inside = np.unravel_index(damaged[0], shape_of(box))
            chunk = tuple(axis[at] for axis, at in zip(box, inside, strict=True))
            problem = f"fails its checksum, or does not decode as {layout.recipe.codec.name} to its size"
            self._blame(where.keys[where.owners[damaged[0]]], f"chunk {chunk} {problem}")
        if len(numbers) < count_of(box):
            for before, after in pairwise([-1, *np.sort(numbers).tolist(), count_of(box)]):
                if after > before + 1:
                    layout.fill(lane.device, decoded.data[(before + 1) * nbytes : after * nbytes])
        return decoded.data

    def _in_objects(self, where: Whereabouts) -> Records:
        too_long = self.layout.recipe.max_record_size + 1
        opened = self._open([Span(key, None, too_long) for key in where.keys])
        files = {number: file for number, file in enumerate(opened) if file}
        for number, file in files.items():
            if file.size in (0, too_long):
                self._blame(where.keys[number], "it is too long for its chunk" if file.size else "it is empty")
        sizes = np.array([file.size for file in files.values()], np.int64)
        return np.array(list(files), np.int64), sizes, list(files.values())

    def _in_shards(self, index: IndexFormat, where: Whereabouts) -> Records:
        """Records that lie end to end in a shard take one request."""
        keys, owners, entries = where
        offsets, sizes = np.stack(self._indexes(index, keys))[owners, entries].T
        order = np.lexsort((offsets, owners))
        order = order[sizes[order] != ABSENT]
        owners, offsets, sizes = owners[order], offsets[order], sizes[order]
        breaks = np.flatnonzero((np.diff(owners) != 0) | (np.diff(offsets) != sizes[:-1])) + 1
        runs = pairwise([0, *breaks.tolist(), len(order)] if len(order) else [])
        spans = [Span(keys[owners[first]], int(offsets[first]), int(sizes[first:end].sum())) for first, end in runs]
        files = []
        for span, file in zip(spans, self._open(spans), strict=True):
            if not file or file.size != span.nbytes:
                self._blame(span.name, "it is shorter than its index says")
            files.append(file)
        return order, sizes, files

    def _indexes(self, index: IndexFormat, keys: list[str]) -> list[Entries]:
        layout, nbytes, indexes = self.layout, index_nbytes(self.layout, index), []
        files = self._open([Span(key, 0 if index.is_at_start else -nbytes, nbytes) for key in keys])
        for key, file in zip(keys, files, strict=True):
            data = np.frombuffer(file.read(file.size) if file else b"", np.uint8)
            try:
                indexes.append(decode_index(layout, index, data) if file else no_entries(layout))
            except DamageError as error:
                self._blame(key, str(error))
        return indexes

    def _open(self, spans: list[Span]) -> list[StoredFile | None]:
        files = self.objects.read_spans(spans)
        for span, file in zip(spans, files, strict=True):
            if not file and self.whole:
                self.whole.refuse_if_lost(span.name)
        return files

    def _blame(self, key: str, problem: str) -> NoReturn:
        raise DamageError(f"{self.objects.shown(key)!r} is damaged: {problem}") from None
