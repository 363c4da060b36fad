"""What Dask slices to get a block: an array that reads only the chunks that a slice touches."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from shardpress.arrays.indexing import parse_index
from shardpress.arrays.libraries import allocate
from shardpress.arrays.view import Box, Shape, View, shape_of
from shardpress.cluster.in_task import run_in_task
from shardpress.cuda.device import HOST, Array
from shardpress.cuda.discovery import parse_place
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.executor import Executor
from shardpress.errors import DamageError, StorageError
from shardpress.formats.chunked.boxes import Placed, count_of
from shardpress.formats.chunked.reader import ChunkReader
from shardpress.integrations.chunked.reports import Route
from shardpress.sizes import MIB

# A step that passes over so many bytes of chunks is worth a task for each index. A GPU wants many chunks in a task.
LEAST_SKIPPED_NBYTES = {"cpu": MIB, "gpu": 64 * MIB}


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
                box.append(range(length)[chosen])
                rest.append(slice(None))
            else:
                indices = [range(length)[each] for each in np.ravel(chosen)]
                box.append(_covering(indices))
                rest.append([each - box[-1].start for each in indices] if np.ndim(chosen) else 0)
        return self._take(tuple(box))[(*rest, ...)]

    def _take(self, chosen: Box) -> Array:
        """Read ranges that may have any steps."""
        box = self._box_for(chosen)
        steps = (slice(None, None, own.step // axis.step) for own, axis in zip(chosen, box, strict=True))
        return self._read(box)[(*steps, ...)]

    def _box_for(self, chosen: Box) -> Box:
        return tuple(_covering([*indices[:1], *indices[-1:]]) for indices in chosen)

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
        return self._reader._take(tuple(chosen)).reshape(shape)


def _covering(indices: list[int]) -> range:
    return range(min(indices, default=0), max(indices, default=-1) + 1)


def _without_steps(box: Box, view: View) -> Iterator[Placed]:
    """Cut a box, whose items `view` holds, into one for each index of its axes that have steps."""
    cuts = ([range(len(axis))] if axis.step == 1 else [range(at, at + 1) for at in range(len(axis))] for axis in box)
    for places in product(*cuts):
        part = tuple(range(axis[own.start], axis[own.start] + len(own)) for axis, own in zip(box, places, strict=True))
        yield Placed(part, view.part(places))


@dataclass(frozen=True, eq=False)
class OwnReader(Reader):
    stored: ChunkReader
    route: Route

    def _box_for(self, chosen: Box) -> Box:
        """Keep the steps that pass over many chunks, so that those are not read."""
        layout, box = self.stored.layout, list(super()._box_for(chosen))
        part = box.copy()
        for axis, (indices, length) in enumerate(zip(chosen, layout.chunk, strict=True)):
            gap = (*part[:axis], range(max(abs(indices.step) // length - 1, 0) * length), *part[axis + 1 :])
            if layout.decoded_nbytes(gap) >= LEAST_SKIPPED_NBYTES[self.route.decoder]:
                box[axis], part[axis] = box[axis][:: abs(indices.step)], range(1)
        return tuple(box)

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
                parts = _without_steps(box, block.view)
                run_in_task(executor, [task for part in parts for task in self.stored.tasks(part, executor)])
            except (DamageError, StorageError):
                self.stored.check_is_unchanged()
                raise
            self.stored.check_is_unchanged()
        return block.finish()
