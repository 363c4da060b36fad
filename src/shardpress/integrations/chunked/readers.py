"""What Dask slices to get a block: an array that reads only the chunks that a slice touches."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardpress.arrays.indexing import parse_index
from shardpress.arrays.libraries import allocate
from shardpress.arrays.view import Box, Shape, shape_of
from shardpress.cluster.in_task import run_in_task
from shardpress.cuda.device import HOST, Array
from shardpress.cuda.discovery import parse_place
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.executor import Executor
from shardpress.errors import DamageError, StorageError
from shardpress.formats.chunked.reader import ChunkReader
from shardpress.formats.zarr.grid import Placed, count_of
from shardpress.integrations.chunked.reports import Route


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
        """Read a block. Dask merges later slices into the read, so an axis may get steps, an index or a list."""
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

    def _placed(self, block: Array) -> Array:
        """Upload a block from the host, if it is wanted on a GPU."""
        if not parse_place(self.place)[0]:
            return block
        device = EXECUTORS.at(self.place).device
        with device.activate():
            uploaded = device.from_host(block)
            device.wait_awake()
        return uploaded


@dataclass(frozen=True)
class DirectArray:
    """Reads when it is indexed. Dask takes about as long to plan a task as a core takes to decode a chunk."""

    _reader: Reader

    def __getitem__(self, index: object) -> Array:
        chosen, shape = parse_index(index, self._reader.shape)
        box = tuple(_covering([*indices[:1], *indices[-1:]]) for indices in chosen)
        return self._reader._read(box)[(*(slice(None, None, indices.step) for indices in chosen), ...)].reshape(shape)


def _covering(indices: list[int]) -> range:
    return range(min(indices, default=0), max(indices, default=-1) + 1)


@dataclass(frozen=True, eq=False)
class OwnReader(Reader):
    stored: ChunkReader
    route: Route

    def _read(self, box: Box) -> Array:
        if self.route.decoder == "gpu" and self.stored.layout.decoded_nbytes(box) > self.route.cpu_up_to:
            return self._decoded(box, EXECUTORS.at(self.place))
        return self._placed(self._decoded(box, EXECUTORS.of(HOST)))

    def _decoded(self, box: Box, executor: Executor) -> Array:
        with executor.device.activate():
            block = allocate(executor.device, shape_of(box), self.dtype)
            executor.device.wait()  # the memory may have been in use on this stream, and the lanes have others
        if count_of(box):
            try:
                run_in_task(executor, self.stored.tasks(Placed(box, block.view), executor))
            except (DamageError, StorageError):
                self.stored.check_is_unchanged()
                raise
            self.stored.check_is_unchanged()
        return block.finish()
