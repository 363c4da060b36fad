"""What Dask slices to get a block: an array that reads only the chunks that a slice touches."""

import operator
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import zarr
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from shardpress.arrays.libraries import allocate
from shardpress.arrays.view import Box, Shape, shape_of
from shardpress.cluster.fan_out import run_steps
from shardpress.cuda.device import Array
from shardpress.cuda.discovery import parse_place
from shardpress.engine.engine import PROCESS_ENGINES, Engine
from shardpress.engine.lane import Lane
from shardpress.errors import DamageError, ReplacedError, UnsupportedError
from shardpress.integrations.zarr.batch_sizes import chunks_per_batch, chunks_per_step
from shardpress.integrations.zarr.decoding import BatchDecoder
from shardpress.integrations.zarr.dtypes import copy_items
from shardpress.integrations.zarr.fetching import Fetch
from shardpress.integrations.zarr.grid import Placed, batches, cells_under, count_of, overlaps
from shardpress.integrations.zarr.hierarchy import METADATA
from shardpress.integrations.zarr.layout import Layout
from shardpress.integrations.zarr.locations import Location
from shardpress.integrations.zarr.objects import Objects
from shardpress.integrations.zarr.whole_arrays import WholeArray

KEPT_LAYOUTS = 256


@dataclass(frozen=True, eq=False)
class Reader(ABC):
    shape: Shape
    dtype: np.dtype[Any]
    place: str
    """Where the blocks go. Each worker finds its own GPU by it."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        """Dask merges the slices that follow a read into it, so an axis may get steps, an index or a list."""
        box: list[range] = []
        rest: list[Any] = []
        for length, chosen in zip(self.shape, (*index, *[slice(None)] * (self.ndim - len(index))), strict=True):
            if isinstance(chosen, slice):
                taken = range(length)[chosen]
                box.append(_covering([*taken[:1], *taken[-1:]]))
                rest.append(slice(None, None, taken.step))
            else:
                indices = [range(length)[each] for each in np.ravel(chosen)]
                box.append(_covering(indices))
                rest.append([each - box[-1].start for each in indices] if np.ndim(chosen) else 0)
        return self._read(tuple(box))[(*rest, ...)]

    @abstractmethod
    def _read(self, box: Box) -> Array: ...


def _covering(indices: list[int]) -> range:
    return range(min(indices, default=0), max(indices, default=-1) + 1)


@dataclass(frozen=True, eq=False)
class StockReader(Reader):
    array: Any
    location: Location
    name: str

    def _read(self, box: Box) -> Array:
        with self.location.stock_errors(self.name):
            block = np.asarray(self.array[(*(slice(axis.start, axis.stop) for axis in box), ...)], self.dtype)
        if not parse_place(self.place)[0]:
            return block
        device = PROCESS_ENGINES.at(self.place).device
        with device.activate():
            uploaded = device.from_host(block)
            device.wait()
        return uploaded


@dataclass(frozen=True, eq=False)
class OwnReader(Reader):
    objects: Objects
    layout: Layout
    whole: WholeArray | None

    def _read(self, box: Box) -> Array:
        engine, layout = PROCESS_ENGINES.at(self.place), self.layout
        with engine.device.activate():
            block = allocate(engine.device, shape_of(box), self.dtype)
            engine.device.wait()  # the memory may have been in use on this stream, and the lanes have others
        if count_of(box):
            steps = list(batches(cells_under(box, layout.chunk), layout.shard, chunks_per_step(engine, layout)))
            target = Placed.over(box, block.view)
            try:
                run_steps(engine, partial(self._read_step, engine, target), steps)
            except DamageError:
                self._check_is_unchanged()
                raise
            self._check_is_unchanged()
        return block.finish()

    def _read_step(self, engine: Engine, target: Placed, lane: Lane, step: Box) -> None:
        layout = self.layout
        for box in batches(step, layout.shard, chunks_per_batch(engine, lane, layout.chunk_nbytes)):
            fetch = Fetch(self.objects, layout, self.whole, box)
            chunks = layout.chunks_in(lane.device, BatchDecoder(lane, layout, box, fetch).decode(), box)
            for decoded, wanted in overlaps(chunks, box, target):
                copy_items(wanted, decoded)

    def _check_is_unchanged(self) -> None:
        """Or else what looks like values, fill values or damage is none of them."""
        document = self.objects.read(METADATA)
        if document is None:
            raise ReplacedError(f"{self.objects.shown()!r} has been deleted, or is not where this process can see it")
        now = _layout_in(document)
        if not now or replace(now, shape=self.shape) != self.layout or any(map(operator.gt, self.shape, now.shape)):
            raise ReplacedError(f"{self.objects.shown()!r} has been replaced since it was opened; open it again")


@lru_cache(KEPT_LAYOUTS)
def _layout_in(document: bytes) -> Layout | None:
    values = {METADATA: default_buffer_prototype().buffer.from_bytes(document)}
    with suppress(UnsupportedError, LookupError, TypeError, ValueError):
        return Layout.of(zarr.open_array(MemoryStore(values, read_only=True), mode="r", zarr_format=3))
    return None
