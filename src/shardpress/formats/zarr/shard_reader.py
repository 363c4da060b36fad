"""Reading a box of an array: listing its chunks' records, with as few requests as possible."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import NoReturn

import numpy as np
import zarr
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from shardpress.arrays.view import Box, Shape
from shardpress.errors import DamageError, ReplacedError, UnsupportedError
from shardpress.formats.chunked.reader import ChunkReader, Records
from shardpress.formats.zarr.hierarchy import METADATA
from shardpress.formats.zarr.layout import IndexFormat, Layout, Whereabouts
from shardpress.formats.zarr.shard_index import ABSENT, Entries, decode_index, index_nbytes, no_entries
from shardpress.formats.zarr.whole_arrays import WholeArray
from shardpress.storage.folder import Folder
from shardpress.storage.spans import Gathered, Span

V2_ARRAY, V2_CONSOLIDATED = ".zarray", ".zmetadata"
KEPT_LAYOUTS = 256


@dataclass(frozen=True)
class ShardReader(ChunkReader):
    objects: Folder
    layout: Layout
    whole: WholeArray | None

    def check_is_unchanged(self) -> None:
        objects, layout = self.objects, self.layout
        document = objects.read(METADATA if layout.zarr_format == 3 else V2_ARRAY)
        if document is None:
            names = objects.name.split("/")
            groups = (replace(objects, name="/".join(names[:depth])) for depth in range(len(names)))
            if layout.zarr_format == 2 and any(group.read(V2_CONSOLIDATED) for group in groups):  # some have only that
                return
            raise ReplacedError(f"{objects.shown()!r} has been deleted, or is not where this process can see it")
        now = _layout_in(document, layout.zarr_format)
        if not now or replace(now, shape=layout.shape) != layout or any(map(operator.gt, layout.shape, now.shape)):
            raise ReplacedError(f"{objects.shown()!r} has been replaced since it was opened; open it again")

    @contextmanager
    def _records(self, box: Box) -> Iterator[list[Records]]:
        layout, where = self.layout, self.layout.locate(box)
        yield [self._in_shards(layout.index, where) if layout.index else self._in_objects(where)]

    def _blame_chunk(self, place: Shape, problem: str) -> NoReturn:
        [key] = self.layout.locate(tuple(range(at, at + 1) for at in place)).keys
        self._blame(key, f"chunk {place} {problem}")

    def _in_objects(self, where: Whereabouts) -> Records:
        too_long = self.layout.recipe.max_record_size + 1
        sizes, fill_at = self._open([Span(key, None, too_long) for key in where.keys])
        for number in np.flatnonzero((sizes == 0) | (sizes == too_long)).tolist():
            self._blame(where.keys[number], "it is too long for its chunk" if sizes[number] else "it is empty")
        return Records(self.layout.recipe, np.flatnonzero(sizes > 0), sizes[sizes > 0], fill_at)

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
        found = self._open(spans)
        for span, nbytes in zip(spans, found.sizes.tolist(), strict=True):
            if nbytes != span.nbytes:
                self._blame(span.name, "it is shorter than its index says")
        return Records(self.layout.recipe, order, sizes, found.fill_at)

    def _indexes(self, index: IndexFormat, keys: list[str]) -> list[Entries]:
        layout, nbytes, indexes = self.layout, index_nbytes(self.layout, index), []
        found = self._open([Span(key, 0 if index.is_at_start else -nbytes, nbytes) for key in keys])
        for key, data in zip(keys, found.contents(), strict=True):
            try:
                indexes.append(
                    no_entries(layout) if data is None else decode_index(layout, index, np.frombuffer(data, np.uint8))
                )
            except DamageError as error:
                self._blame(key, str(error))
        return indexes

    def _open(self, spans: list[Span]) -> Gathered:
        found = self.objects.read_spans(spans)
        if self.whole:
            for row in np.flatnonzero(found.sizes < 0).tolist():
                self.whole.refuse_if_lost(spans[row].name)
        return found

    def _blame(self, key: str, problem: str) -> NoReturn:
        raise DamageError(f"{self.objects.shown(key)!r} is damaged: {problem}") from None


@lru_cache(KEPT_LAYOUTS)
def _layout_in(document: bytes, zarr_format: int) -> Layout | None:
    values = {METADATA if zarr_format == 3 else V2_ARRAY: default_buffer_prototype().buffer.from_bytes(document)}
    with suppress(UnsupportedError, LookupError, TypeError, ValueError):
        return Layout.of(zarr.open_array(MemoryStore(values, read_only=True), mode="r", zarr_format=zarr_format))
    return None
