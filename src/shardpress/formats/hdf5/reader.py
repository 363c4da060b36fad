"""Reading a box of a dataset: listing its chunks' records, with as few requests as possible."""

import secrets
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NoReturn

import numpy as np

from shardpress.arrays.view import Box, Shape, packed_strides
from shardpress.codecs.batch import starts_of
from shardpress.cuda.device import HostBytes
from shardpress.engine.executor import Executor, Task
from shardpress.errors import DamageError
from shardpress.formats.chunked.boxes import Placed
from shardpress.formats.chunked.reader import ChunkReader, Records, place_in
from shardpress.formats.extents import Extent, split
from shardpress.formats.hdf5.addresses import KEPT_ADDRESSES, Addresses
from shardpress.formats.hdf5.file import Hdf5File
from shardpress.formats.hdf5.filters import recipe_of
from shardpress.formats.hdf5.layout import Layout
from shardpress.native.steps import Numbers
from shardpress.sizes import KIB
from shardpress.storage.files import StoredFile

MOST_GROWTH, MOST_FRAMING_NBYTES = 4, 4 * KIB  # of a record beside its chunk, which no filter comes near


@dataclass(frozen=True)
class DatasetReader(ChunkReader):
    file: Hdf5File
    name: str
    layout: Layout
    token: str = field(default_factory=lambda: secrets.token_hex(16))

    def tasks(self, target: Placed, executor: Executor) -> list[Task]:
        if self.layout.start is None:  # on this thread, since it may hold h5py's lock, as in `visititems`
            KEPT_ADDRESSES.of(self.file, self.name, self.layout, self.token)
        return super().tasks(target, executor)

    def check_is_unchanged(self) -> None:
        self.file.check_is_unchanged()

    @contextmanager
    def _records(self, box: Box) -> Iterator[Iterator[Records]]:
        layout, filesystem = self.layout, self.file.filesystem
        places = (
            np.indices(tuple(map(len, box))).reshape(len(box), -1) + np.array([axis.start for axis in box])[:, None]
        )
        found = self._slabs_at(places) if layout.start is not None else self._chunks_at(places)
        with filesystem.open(filesystem.root) as opened:
            too_long = found.sizes > MOST_GROWTH * layout.chunk_nbytes + MOST_FRAMING_NBYTES
            for number in found.numbers[too_long | (found.sizes == 0) | (found.offsets > opened.size - found.sizes)]:
                self._blame_chunk(place_in(box, number), "has an impossible size, or lies past the end of the file")
            masks, counts = np.unique(found.masks, return_counts=True)
            with closing(self._groups(opened, found, masks[np.argsort(-counts)].tolist() or [0])) as groups:
                yield groups

    def _blame_chunk(self, place: Shape, problem: str) -> NoReturn:
        origin = tuple(at * size for at, size in zip(place, self.layout.chunk, strict=True))
        raise DamageError(f"{self.name!r} in {self.file.shown!r} is damaged: the chunk at {origin} {problem}")

    def _chunks_at(self, places: Numbers) -> Addresses:
        layout = self.layout
        stored = KEPT_ADDRESSES.of(self.file, self.name, layout, self.token)
        return stored.among(np.ravel_multi_index(tuple(places), layout.grid))

    def _slabs_at(self, places: Numbers) -> Addresses:
        """The last slab along an axis may be short."""
        layout, strides = self.layout, np.array(packed_strides(self.layout.shape, self.layout.dtype.itemsize))
        origins = places.T * layout.chunk
        sizes = np.minimum(layout.shape - origins, layout.chunk).prod(1) * layout.dtype.itemsize
        return Addresses(np.arange(len(sizes)), layout.start + origins @ strides, sizes, np.zeros_like(sizes))

    def _groups(self, opened: StoredFile, found: Addresses, masks: list[int]) -> Generator[Records, None, None]:
        layout = self.layout
        for mask in masks:
            [rows] = (found.masks == mask).nonzero()
            numbers, offsets, sizes = (column[rows[np.argsort(found.offsets[rows])]] for column in found[:3])
            slots = sizes if layout.start is None else np.full_like(sizes, layout.chunk_nbytes)
            breaks = np.flatnonzero((np.diff(offsets) != sizes[:-1]) | (sizes != slots)[:-1]) + 1
            starts, runs = starts_of(slots), pairwise([0, *breaks.tolist(), len(sizes)] if len(sizes) else [])
            extents = [Extent(int(starts[a]), int(starts[b - 1] + sizes[b - 1]), int(offsets[a])) for a, b in runs]
            with opened.expecting([range(offset, offset + end - start) for start, end, offset in extents]) as file:
                yield Records(
                    recipe_of(layout.pipeline, layout.chunk_nbytes, mask),
                    numbers,
                    slots,
                    partial(_fill_at, file, extents),
                )


def _fill_at(file: StoredFile, extents: list[Extent[int]], position: int, buffer: HostBytes) -> None:
    for offset, inside, part in split(extents, position, buffer):
        file.fill_at(offset + inside, part)
