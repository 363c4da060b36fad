"""The work on one batch, between buffers that are already on its device.

All lanes share the GIL, and that is what limits a job once the kernels are fast. So a batch makes as few calls as
it can, above all of those that let go of the GIL and must queue for it again: NumPy's, CUDA's and the system's.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.primitives.crc32 import crc32
from shardpress.cuda.device import Array, Device, HostBytes
from shardpress.engine.chunk_table import COLUMNS, ChunkTable
from shardpress.engine.recipe import Recipe
from shardpress.engine.stages import DOWNLOAD, KERNEL, READ, UPLOAD, WRITE, StageClock
from shardpress.errors import DeviceError, NotSparseError


class Memory(Protocol):
    """Named buffers that outlive a batch."""

    device: Device
    batch_nbytes: int
    clock: StageClock
    wait: Callable[[], None]

    def on_device(self, name: str, nbytes: int) -> Array: ...
    def on_host(self, name: str, nbytes: int) -> HostBytes: ...
    def staging(self, buffer: Array) -> Array: ...
    def decoded_staging(self, buffer: Array) -> Array: ...


class Row(IntEnum):
    """A batch's tables travel as one array. It starts like a `ChunkTable`, and its results end with the statuses."""

    SIZES = 0
    STORED_SIZES = 1
    CHECKSUMS = 2
    STORED_CHECKSUMS = 3
    STATUSES = 4
    OFFSETS = 5
    STORED_OFFSETS = 6
    PAYLOAD_OFFSETS = 7
    PAYLOAD_SIZES = 8
    CAPACITIES = 9


def allocate_table(allocate: Callable[[str, int], Array], name: str, rows: int, count: int) -> Array:
    return allocate(name, rows * count * np.dtype(np.int64).itemsize).view(np.int64).reshape(rows, count)


class Pass(ABC):
    """Buffers and tables for batches of `count` chunks. Their addresses never change, so the work can be recorded."""

    def __init__(self, memory: Memory, recipe: Recipe, count: int) -> None:
        self._device, self._clock, self._recipe = memory.device, memory.clock, recipe
        self._wait = memory.wait
        self._stored, self._decoded = self._buffers(memory, count)
        self._stored_staging = memory.staging(self._stored)
        self._table = allocate_table(memory.on_device, "table", len(Row), count)
        self._request: NDArray[np.int64] = allocate_table(memory.on_host, "request", len(Row), count)
        self._results: NDArray[np.int64] = allocate_table(memory.on_host, "results", Row.STATUSES + 1, count)
        self._records = self._batch(self._stored, Row.STORED_OFFSETS, Row.STORED_SIZES)
        self._all_ok = np.full(count, Status.OK, np.int64).tobytes()
        self._blank = np.zeros_like(self._request)
        self._blank[Row.STATUSES] = Status.CORRUPT  # until the codec says otherwise
        self._run: Callable[[], None] = self._enqueue_with_tables

    def record(self) -> None:
        self._run = self._device.record(self._enqueue_with_tables)

    def _buffers(self, memory: Memory, count: int) -> tuple[Array, Array]:
        """For the records, and for the decoded bytes."""
        stored = memory.on_device("stored", count * self._recipe.max_record_size)
        return stored, memory.on_device("decoded", count * self._recipe.chunk_size)

    def _clear_request(self) -> None:
        self._request.data.cast("B")[:] = self._blank.data.cast("B")

    def _enqueue_with_tables(self) -> None:
        self._device.copy(self._table, self._request)
        self._enqueue()
        self._device.copy(self._results, self._table[: len(self._results)])

    @abstractmethod
    def _enqueue(self) -> None: ...

    def _batch(self, data: Array, offsets: Row, sizes: Row) -> Batch:
        return Batch(data, self._table[offsets], self._table[sizes], _device=self._device)

    def _output(self, data: Array, offsets: Row, sizes: Row) -> Output:
        tables = (self._table[row] for row in (offsets, sizes, Row.CAPACITIES, Row.STATUSES))
        return Output(data, *tables, _device=self._device)

    def _filter_stages(self, idle: Array) -> list[Batch]:
        """The chunks as the user has them, and then after each filter, the last as the codec has them.

        They alternate between the codec's buffer and one that is idle meanwhile, so filters need no memory.
        """
        buffers = (self._decoded, idle[: self._decoded.size])
        return [
            self._batch(buffers[left % 2], Row.OFFSETS, Row.SIZES) for left in range(len(self._recipe.filters), -1, -1)
        ]


class EncodePass(Pass):
    def __init__(self, memory: Memory, recipe: Recipe, count: int) -> None:
        # The codec is done with its scratch before any record is written, so the two share a buffer.
        scratch_nbytes = recipe.scratch_size_on(memory.device)
        self._scratch = memory.on_device("stored", count * max(scratch_nbytes, recipe.max_record_size))
        super().__init__(memory, recipe, count)
        self._blank[Row.OFFSETS] = np.arange(count) * recipe.chunk_size
        self._blank[Row.SIZES] = recipe.chunk_size
        self._blank[Row.PAYLOAD_OFFSETS] = np.arange(count) * recipe.slot_size
        self._blank[Row.CAPACITIES] = recipe.slot_size
        slots = memory.on_device("slots", count * recipe.slot_size)
        self._encoded = self._output(slots, Row.PAYLOAD_OFFSETS, Row.PAYLOAD_SIZES)
        self._stages = self._filter_stages(idle=slots)
        self._staging = memory.decoded_staging(self._stages[0].data)

    def encode(self, nbytes: int, fill: Callable[[Array], None]) -> tuple[Array, ChunkTable]:
        self._clock.begin_batch(EncodePass)
        data = self._staging[:nbytes]
        fill(data)
        self._clear_request()
        self._request[Row.SIZES, -1] = nbytes - self._request[Row.OFFSETS, -1]
        self._clock.enqueue(UPLOAD, self._device.copy, self._stages[0].data, data)
        self._clock.enqueue(KERNEL, self._run)
        self._wait()
        if failure := self._failure():
            if Status.NOT_SPARSE in self._results[Row.STATUSES]:
                raise NotSparseError("the data is not 2:4 sparse")
            raise DeviceError(f"{self._recipe.codec.name} failed on {self._device.label}: {failure}")

        chunks = ChunkTable(np.frombuffer(self._results[:COLUMNS].tobytes(), np.int64).reshape(COLUMNS, -1))
        stored = self._stored_staging[: chunks.stored_size]
        self._clock.enqueue(DOWNLOAD, self._device.copy, stored, self._stored)
        self._wait()
        self._clock.end_batch(WRITE)
        return stored, chunks

    def _failure(self) -> str | None:
        statuses = self._results[Row.STATUSES]
        return None if statuses.tobytes() == self._all_ok else Status(statuses.max()).name.lower()

    def _enqueue(self) -> None:
        crc32(self._stages[0], self._table[Row.CHECKSUMS])
        self._enqueue_records()

    def _enqueue_records(self) -> None:
        recipe, stages = self._recipe, self._stages
        for index, step in enumerate(recipe.filters):
            step._apply(stages[index], stages[index + 1].data)
        recipe.container.encode(recipe.codec, stages[-1], self._encoded, self._scratch, self._records)
        crc32(self._records, self._table[Row.STORED_CHECKSUMS])


class LossyEncodePass(EncodePass):
    """A chunk's checksum is that of what a reader gets, so the records are decoded again, into the spent slots."""

    def __init__(self, memory: Memory, recipe: Recipe, count: int) -> None:
        super().__init__(memory, recipe, count)
        self._outcomes = allocate_table(memory.on_device, "outcomes", 2, count)
        self._host_outcomes: NDArray[np.int64] = allocate_table(memory.on_host, "outcomes", 2, count)
        offsets, capacities = self._table[Row.OFFSETS], self._table[Row.SIZES]
        sizes, statuses = self._outcomes[0], self._outcomes[1]
        self._reread = Output(self._encoded.data, offsets, sizes, capacities, statuses, _device=self._device)
        self._payloads = self._batch(self._stored, Row.PAYLOAD_OFFSETS, Row.PAYLOAD_SIZES)

    def _failure(self) -> str | None:
        is_readable = self._host_outcomes.tobytes() == self._request[Row.SIZES].tobytes() + self._all_ok
        return super()._failure() or (None if is_readable else "it cannot decode what it wrote")

    def _enqueue(self) -> None:
        self._enqueue_records()
        self._recipe.container.decode(self._recipe.codec, self._records, self._payloads, self._reread)
        crc32(self._reread, self._table[Row.CHECKSUMS])
        self._device.copy(self._host_outcomes, self._outcomes)


class DecodePass(Pass):
    def __init__(self, memory: Memory, recipe: Recipe, count: int) -> None:
        super().__init__(memory, recipe, count)
        self._payloads = self._batch(self._stored, Row.PAYLOAD_OFFSETS, Row.PAYLOAD_SIZES)
        self._chunks = self._output(self._decoded, Row.OFFSETS, Row.SIZES)
        self._stages = self._filter_stages(idle=self._stored)
        self._staging = self._staging_for(memory, self._stages[0].data)

    def _staging_for(self, memory: Memory, decoded: Array) -> Array:
        return memory.decoded_staging(decoded)

    def decode(self, chunks: ChunkTable, fill: Callable[[Array], None], fetch: bool) -> tuple[Array, list[int]]:
        self._clock.begin_batch((DecodePass, fetch))
        stored, request = self._stored_staging[: chunks.stored_size], self._request
        fill(stored)
        self._clear_request()
        np.subtract(chunks.bounds[:, :-1], chunks.bounds[:, :1], out=request[Row.OFFSETS : Row.STORED_OFFSETS + 1])
        request[Row.CAPACITIES].data[:] = chunks.columns[Row.SIZES].data
        request[Row.STORED_SIZES].data[:] = chunks.columns[Row.STORED_SIZES].data
        self._clock.enqueue(UPLOAD, self._device.copy, self._stored, stored)
        self._clock.enqueue(KERNEL, self._run)
        data = self._staging[: chunks.size if fetch else 0]
        if fetch:
            self._clock.enqueue(DOWNLOAD, self._device.copy, data, self._stages[0].data)
        self._wait()
        self._clock.end_batch(WRITE if fetch else READ)

        if self._results.tobytes() == b"".join([*chunks.columns, self._all_ok]):
            return data, []
        is_damaged = (self._results[Row.STATUSES] != Status.OK) | (self._results[:COLUMNS] != chunks.columns).any(0)
        return data, np.flatnonzero(is_damaged).tolist()

    def measure(self, sizes: ChunkTable, fill: Callable[[Array], None]) -> ChunkTable | None:
        """The table with its checksums filled in, or None unless every record decodes to its size."""
        self.decode(sizes, fill, fetch=False)
        found = self._results[:COLUMNS].copy()
        is_whole = (self._results[Row.STATUSES] == Status.OK).all() and (found[:2] == sizes.columns[:2]).all()
        return ChunkTable(found) if is_whole else None

    def _enqueue(self) -> None:
        crc32(self._records, self._table[Row.STORED_CHECKSUMS])
        self._recipe.container.decode(self._recipe.codec, self._records, self._payloads, self._chunks)
        for index, step in reversed(list(enumerate(self._recipe.filters))):
            step._undo(self._stages[index + 1], self._stages[index].data)
        crc32(self._stages[0], self._table[Row.CHECKSUMS])


class LongCheckPass(DecodePass):
    """For more chunks than a batch holds. Their records must fit one, and their bytes are never fetched."""

    def _buffers(self, memory: Memory, count: int) -> tuple[Array, Array]:
        """They change places, since only one may grow to the size of an encoder's scratch."""
        decoded = memory.on_device("stored", count * self._recipe.chunk_size)
        return memory.on_device("decoded", memory.batch_nbytes), decoded

    def _staging_for(self, memory: Memory, decoded: Array) -> Array:
        return memory.decoded_staging(decoded[:0])
