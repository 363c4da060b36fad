"""The kernels of one batch, between buffers that are already on its device.

All lanes share the GIL, and that is what limits a job once the kernels are fast. So a batch makes as few calls as
it can, above all of those that let go of the GIL and must queue for it again: NumPy's, CUDA's and the system's.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from enum import IntEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.containers.container import Container, Listing
from shardpress.codecs.numeric.structured import StructuredCodec
from shardpress.codecs.primitives.crc32 import crc32
from shardpress.cuda.device import Array, Device, HostBytes
from shardpress.engine.chunk_table import COLUMNS, ChunkTable
from shardpress.engine.recipe import Recipe
from shardpress.errors import DeviceError

INPUT, SLOTS, OUTPUT, BASE = "input", "slots", "output", "base"  # a lane's buffers on the device


class Memory(Protocol):
    """Named buffers that outlive a batch."""

    device: Device

    def on_device(self, name: str, nbytes: int) -> Array: ...

    def pinned(self, name: str, nbytes: int) -> HostBytes: ...


class Lent:
    """A lane's memory, with parts of a caller's arrays in the place of some buffers."""

    def __init__(self, lane: Memory, buffers: Mapping[str, Array]) -> None:
        self.device, self._lane, self._buffers = lane.device, lane, buffers

    def on_device(self, name: str, nbytes: int) -> Array:
        return self._buffers[name] if name in self._buffers else self._lane.on_device(name, nbytes)

    def pinned(self, name: str, nbytes: int) -> HostBytes:
        return self._lane.pinned(name, nbytes)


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
    SHAPES = 10
    REREAD_OFFSETS = 11


def allocate_table(allocate: Callable[[str, int], Array], name: str, rows: int, count: int) -> Array:
    nbytes = rows * count * np.dtype(np.int64).itemsize
    return allocate(name, nbytes)[:nbytes].view(np.int64).reshape(rows, count)


class Pass(ABC):
    """Buffers and tables for batches of `count` chunks. Their addresses never change, so the work can be recorded."""

    input: Array
    """Where a batch is put."""
    output: Array
    """Where its result is found."""

    def __init__(self, memory: Memory, recipe: Recipe, count: int, checksums: bool) -> None:
        if recipe.codec._needs_base:
            recipe = replace(recipe, codec=recipe.codec._against(memory.on_device(BASE, 0)))
        self._device, self._recipe, self._has_checksums = memory.device, recipe, checksums
        self._table = allocate_table(memory.on_device, "table", len(Row), count)
        self._request: NDArray[np.int64] = allocate_table(memory.pinned, "request", len(Row), count)
        self._results: NDArray[np.int64] = allocate_table(memory.pinned, "results", Row.STATUSES + 1, count)
        self._blank = np.zeros_like(self._request)
        self._blank[Row.STATUSES] = Status.CORRUPT  # until the codec says otherwise
        self._recording: Callable[[], None] | None = None

    def record(self) -> None:
        self._recording = self._device.record(self._enqueue_with_tables)

    def enqueue(self) -> None:
        (self._recording or self._enqueue_with_tables)()

    def peek(self, chunks: range, data: HostBytes) -> None:  # noqa: B027
        """See the input of those chunks on its way through the host."""

    def results(self) -> NDArray[np.int64]:
        """A copy of the rows up to the statuses, once the device has finished."""
        return np.frombuffer(self._results.tobytes(), np.int64).reshape(self._results.shape)

    def _ask(self, chunks: ChunkTable, sizes: Row) -> None:
        """Fill the request for chunks that lie end to end."""
        request = self._request
        request.data.cast("B")[:] = self._blank.data.cast("B")
        np.subtract(chunks.bounds[:, :-1], chunks.bounds[:, :1], out=request[Row.OFFSETS : Row.STORED_OFFSETS + 1])
        request[sizes].data[:] = chunks.columns[Row.SIZES].data
        request[Row.STORED_SIZES].data[:] = chunks.columns[Row.STORED_SIZES].data

    def _enqueue_with_tables(self) -> None:
        self._device.copy(self._table, self._request)
        self._enqueue()
        self._device.copy(self._results, self._table[: len(self._results)])

    @abstractmethod
    def _enqueue(self) -> None: ...

    def _checksum(self, chunks: Batch, row: Row) -> None:
        if self._has_checksums:
            crc32(chunks, self._table[row])

    def _batch(self, data: Array, offsets: Row, sizes: Row) -> Batch:
        return Batch(data, self._table[offsets], self._table[sizes], _device=self._device)

    def _output(self, data: Array, offsets: Row, sizes: Row) -> Output:
        tables = (self._table[row] for row in (offsets, sizes, Row.CAPACITIES, Row.STATUSES))
        return Output(data, *tables, _device=self._device)

    def _filter_stages(self, codecs: Array, idle: Array) -> list[Batch]:
        """The chunks as the user has them, and then after each filter, the last as the codec has them.

        They alternate between the codec's buffer and one that is idle meanwhile, so filters need no memory.
        """
        lefts = range(len(self._recipe.all_filters), -1, -1)
        return [self._batch((codecs, idle)[left % 2], Row.OFFSETS, Row.SIZES) for left in lefts]


class EncodePass(Pass):
    def __init__(self, memory: Memory, recipe: Recipe, count: int, checksums: bool) -> None:
        super().__init__(memory, recipe, count, checksums)
        if recipe.codec._takes_shapes:
            self._recipe = replace(recipe, codec=recipe.codec._shaped(self._table[Row.SHAPES]))
        self._blank[Row.PAYLOAD_OFFSETS] = np.arange(count) * recipe.slot_size
        self._blank[Row.CAPACITIES] = recipe.slot_size
        # The codec is done with its scratch before any record is written, so the two share a buffer.
        nbytes = count * max(recipe.scratch_size_on(memory.device), recipe.max_record_size)
        self.output = memory.on_device(OUTPUT, nbytes)[:nbytes]
        self._records = self._batch(self.output, Row.STORED_OFFSETS, Row.STORED_SIZES)
        slots = memory.on_device(SLOTS, count * recipe.slot_size)[: count * recipe.slot_size]
        self._encoded = self._output(slots, Row.PAYLOAD_OFFSETS, Row.PAYLOAD_SIZES)
        chunks = memory.on_device(INPUT, count * recipe.chunk_size)[: count * recipe.chunk_size]
        self._stages = self._filter_stages(chunks, idle=slots)
        self.input = self._stages[0].data
        self._all_ok = np.full(count, Status.OK, np.int64).tobytes()

    def ask(self, chunks: ChunkTable, shapes: NDArray[np.int64] | None = None) -> None:
        """Say which chunks the next run encodes. Without `shapes`, each chunk is one row."""
        self._ask(chunks, Row.SIZES)
        if shapes is not None:
            self._request[Row.SHAPES] = shapes

    def written(self) -> ChunkTable:
        """The table of the records, once the device has finished. It raises if a chunk has failed."""
        if failure := self._failure():
            if isinstance(self._recipe.codec, StructuredCodec):
                self._recipe.codec._check_statuses(self._results[Row.STATUSES])
            raise DeviceError(f"{self._recipe.codec.name} failed on {self._device.label}: {failure}")
        return ChunkTable(self.results()[:COLUMNS])

    def _failure(self) -> str | None:
        statuses = self._results[Row.STATUSES]
        return None if statuses.tobytes() == self._all_ok else Status(statuses.max()).name.lower()

    def _enqueue(self) -> None:
        self._checksum(self._stages[0], Row.CHECKSUMS)
        self._enqueue_records()

    def _enqueue_records(self) -> None:
        recipe, stages = self._recipe, self._stages
        for index, step in enumerate(recipe.filters):
            step._apply(stages[index], stages[index + 1].data)
        recipe.container.encode(recipe.codec, stages[-1], self._encoded, self.output, self._records)
        self._checksum(self._records, Row.STORED_CHECKSUMS)


class LossyEncodePass(EncodePass):
    """Encodes, and then decodes into the spent slots, since a chunk's checksum is that of what a reader gets.

    `grid`'s kernel has left that in its scratch, beyond the records. So only its chunks of `bitpack` are decoded.
    """

    def __init__(self, memory: Memory, recipe: Recipe, count: int, checksums: bool) -> None:
        super().__init__(memory, recipe, count, checksums)
        self._outcomes = allocate_table(memory.on_device, "outcomes", 2, count)
        self._host_outcomes: NDArray[np.int64] = allocate_table(memory.pinned, "outcomes", 2, count)
        self._decoder, places, share = recipe.codec, self._encoded.data, recipe.slot_size
        if memory.device.runs_kernels and (left := recipe.codec._left_in(self.output, count)):
            self._decoder, places, share = left
        self._blank[Row.REREAD_OFFSETS] = np.arange(count) * share
        offsets, capacities = self._table[Row.REREAD_OFFSETS], self._table[Row.SIZES]
        sizes, statuses = self._outcomes[0], self._outcomes[1]
        self._reread = Output(places, offsets, sizes, capacities, statuses, _device=self._device)
        self._payloads = self._batch(self.output, Row.PAYLOAD_OFFSETS, Row.PAYLOAD_SIZES)

    def _failure(self) -> str | None:
        is_readable = self._host_outcomes.tobytes() == self._request[Row.SIZES].tobytes() + self._all_ok
        return super()._failure() or (None if is_readable else "it cannot decode what it wrote")

    def _enqueue(self) -> None:
        self._enqueue_records()
        self._recipe.container.decode(self._decoder, self._records, self._payloads, self._reread)
        self._checksum(self._reread, Row.CHECKSUMS)
        self._device.copy(self._host_outcomes, self._outcomes)


class DecodePass(Pass):
    """Decodes in the buffers as they are. The records' sizes vary, so `reserve` must come first."""

    @staticmethod
    def reserve(memory: Memory, recipe: Recipe, chunks: ChunkTable, nbytes: int) -> None:
        """Make room for those chunks, and for `nbytes` of output."""
        if share := recipe.decoding_scratch_size_on(memory.device):
            # Chunks get equal shares of the scratch. If most are far shorter than the recipe's, the shares shrink.
            shares = min(len(chunks), chunks.size // recipe.chunk_size * 2 + 2)
            memory.on_device(SLOTS, shares * share)
        is_reused = recipe.all_filters or recipe.container.header_nbytes
        memory.on_device(INPUT, max(chunks.stored_size, nbytes) if is_reused else chunks.stored_size)
        memory.on_device(OUTPUT, nbytes)

    def __init__(self, memory: Memory, recipe: Recipe, count: int, checksums: bool, into: Array = None) -> None:
        """The last step writes to `into`, if that is given."""
        super().__init__(memory, recipe, count, checksums)
        self.input, decoded = memory.on_device(INPUT, 0), memory.on_device(OUTPUT, 0)[: self._output_nbytes(count)]
        self._records = self._batch(self.input, Row.STORED_OFFSETS, Row.STORED_SIZES)
        self._payloads = self._batch(self.input, Row.PAYLOAD_OFFSETS, Row.PAYLOAD_SIZES)
        self._stages = self._filter_stages(decoded, idle=self.input)
        if into is not None:
            self._stages[0] = self._batch(into, Row.OFFSETS, Row.SIZES)
        self._chunks = self._output(self._stages[-1].data, Row.OFFSETS, Row.SIZES)
        self.output = self._stages[0].data
        nbytes = count * recipe.decoding_scratch_size_on(memory.device)
        self._scratch = memory.on_device(SLOTS, 0)[:nbytes] if nbytes else None

    def _output_nbytes(self, count: int) -> int | None:
        """What the codec is shown of the buffer. It may choose its kernel by that."""
        return count * self._recipe.chunk_size

    def ask(self, chunks: ChunkTable, places: NDArray[np.int64] | None = None) -> None:
        self._ask(chunks, Row.CAPACITIES)
        if places is not None:
            self._request[Row.OFFSETS] = places

    def _container(self) -> Container:
        return self._recipe.container

    def _enqueue(self) -> None:
        self._checksum(self._records, Row.STORED_CHECKSUMS)
        self._container().decode(self._recipe.codec, self._records, self._payloads, self._chunks, self._scratch)
        for index, step in reversed(list(enumerate(self._recipe.all_filters))):
            step._undo(self._stages[index + 1], self._stages[index].data)
        self._checksum(self._stages[0], Row.CHECKSUMS)


class IrregularPass(DecodePass):
    """A pass whose chunks may go anywhere in the buffer, or be larger than the recipe says."""

    def _output_nbytes(self, count: int) -> None:
        return None


class HeaderPass(IrregularPass):
    """A pass for a container that plans its kernels from the records' headers.

    The headers are taken on the host, since fetching them back from the device would take a wait.
    """

    def __init__(self, memory: Memory, recipe: Recipe, count: int, checksums: bool, into: Array = None) -> None:
        super().__init__(memory, recipe, count, checksums, into)
        self._headers = np.zeros((count, recipe.container.header_nbytes), np.uint8)

    def record(self) -> None:
        """Do nothing, since each batch has other kernels."""

    def peek(self, chunks: range, data: HostBytes) -> None:
        starts = self._request[Row.STORED_OFFSETS, chunks.start : chunks.stop, None]
        places = starts - starts[0] + np.arange(self._headers.shape[1])
        self._headers[chunks.start : chunks.stop] = data.take(places, mode="clip") if data.size else 0

    def _container(self) -> Container:
        rows = self._request[[Row.STORED_OFFSETS, Row.STORED_SIZES, Row.OFFSETS, Row.CAPACITIES]]
        return self._recipe.container.knowing(Listing(self._headers, *rows))
