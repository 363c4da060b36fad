"""The work on one batch, between buffers that are already on its device."""

from collections.abc import Callable
from enum import IntEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.batch import SLOT_ALIGNMENT, Batch, Output, Status, split_sizes, starts_of
from shardpress.codecs.primitives.crc32 import crc32
from shardpress.cuda.device import Array, Device, HostBytes
from shardpress.engine.chunk_table import COLUMNS, ChunkTable
from shardpress.engine.recipe import Recipe
from shardpress.errors import DeviceError


class Memory(Protocol):
    """Named buffers that outlive a batch."""

    device: Device

    def on_device(self, name: str, nbytes: int) -> Array: ...
    def on_host(self, name: str, nbytes: int) -> HostBytes: ...
    def staging(self, buffer: Array) -> Array: ...


class Row(IntEnum):
    """A batch's tables travel as one array, which starts like a `ChunkTable`."""

    SIZES = 0
    STORED_SIZES = 1
    CHECKSUMS = 2
    STORED_CHECKSUMS = 3
    OFFSETS = 4
    STORED_OFFSETS = 5
    PAYLOAD_OFFSETS = 6
    PAYLOAD_SIZES = 7
    CAPACITIES = 8
    STATUSES = 9


class Pass:
    """Buffers and tables for batches of `count` chunks. Their addresses never change, so the work can be recorded."""

    def __init__(self, memory: Memory, recipe: Recipe, count: int) -> None:
        self.device, self.recipe = memory.device, recipe
        self.stored = memory.on_device("stored", count * recipe.max_record_size)
        self.decoded = memory.on_device("decoded", count * recipe.chunk_size)
        self.stored_staging = memory.staging(self.stored)
        self.decoded_staging = memory.staging(self.decoded)
        self.scratch = memory.on_device("scratch", recipe.codec.scratch_size(count, recipe.chunk_size))

        shape = (len(Row), count)
        table_nbytes = len(Row) * count * np.dtype(np.int64).itemsize
        self.table = memory.on_device("table", table_nbytes).view(np.int64).reshape(shape)
        self.host_table: NDArray[np.int64] = memory.on_host("table", table_nbytes).view(np.int64).reshape(shape)
        self.records = self._batch(self.stored, Row.STORED_OFFSETS, Row.STORED_SIZES)
        self._run: Callable[[], None] = self._enqueue_with_tables

    def record(self) -> None:
        self._run = self.device.record(self._enqueue_with_tables)

    def _enqueue_with_tables(self) -> None:
        self.device.copy(self.table, self.host_table)
        self._enqueue()
        self.device.copy(self.host_table, self.table)

    def _enqueue(self) -> None:
        raise NotImplementedError

    def _batch(self, data: Array, offsets: Row, sizes: Row) -> Batch:
        return Batch(data, self.table[offsets], self.table[sizes], _device=self.device)

    def _output(self, data: Array, offsets: Row, sizes: Row) -> Output:
        tables = (self.table[row] for row in (offsets, sizes, Row.CAPACITIES, Row.STATUSES))
        return Output(data, *tables, _device=self.device)


class EncodePass(Pass):
    def __init__(self, memory: Memory, recipe: Recipe, count: int) -> None:
        super().__init__(memory, recipe, count)
        self._slot_size = recipe.codec.max_encoded_size(recipe.chunk_size)
        stride = self._slot_size + -self._slot_size % SLOT_ALIGNMENT
        self._offsets = np.arange(count) * recipe.chunk_size
        self._slot_offsets = np.arange(count) * stride
        self._chunks = self._batch(self.decoded, Row.OFFSETS, Row.SIZES)
        self._encoded = self._output(memory.on_device("slots", count * stride), Row.PAYLOAD_OFFSETS, Row.PAYLOAD_SIZES)

    def encode(self, nbytes: int, fill: Callable[[Array], None]) -> tuple[Array, ChunkTable]:
        data, table = self.decoded_staging[:nbytes], self.host_table
        fill(data)
        table[Row.OFFSETS] = self._offsets
        table[Row.SIZES] = split_sizes(nbytes, self.recipe.chunk_size)
        table[Row.PAYLOAD_OFFSETS] = self._slot_offsets
        table[Row.CAPACITIES] = self._slot_size
        table[Row.STATUSES] = Status.CORRUPT  # until the codec says otherwise
        self.device.copy(self.decoded[:nbytes], data)
        self._run()
        self.device.wait()
        if failure := table[Row.STATUSES].max():
            raise DeviceError(f"{self.recipe.codec.name} failed on {self.device.label}: {Status(failure).name.lower()}")

        chunks = ChunkTable(table[:COLUMNS].copy())
        stored = self.stored_staging[: int(chunks.stored_sizes.sum())]
        self.device.copy(stored, self.stored[: stored.size])
        self.device.wait()
        return stored, chunks

    def _enqueue(self) -> None:
        crc32(self._chunks, self.table[Row.CHECKSUMS])
        self.recipe.container.encode(self.recipe.codec, self._chunks, self._encoded, self.scratch, self.records)
        crc32(self.records, self.table[Row.STORED_CHECKSUMS])


class DecodePass(Pass):
    def __init__(self, memory: Memory, recipe: Recipe, count: int) -> None:
        super().__init__(memory, recipe, count)
        self._payloads = self._batch(self.stored, Row.PAYLOAD_OFFSETS, Row.PAYLOAD_SIZES)
        self._chunks = self._output(self.decoded, Row.OFFSETS, Row.SIZES)

    def decode(self, chunks: ChunkTable, fill: Callable[[Array], None], fetch: bool) -> tuple[Array, NDArray[np.bool_]]:
        stored, table = self.stored_staging[: int(chunks.stored_sizes.sum())], self.host_table
        fill(stored)
        table[Row.OFFSETS] = starts_of(chunks.sizes)
        table[Row.CAPACITIES] = chunks.sizes
        table[Row.STORED_OFFSETS] = starts_of(chunks.stored_sizes)
        table[Row.STORED_SIZES] = chunks.stored_sizes
        table[Row.STATUSES] = Status.CORRUPT
        self.device.copy(self.stored[: stored.size], stored)
        self._run()
        data = self.decoded_staging[: int(chunks.sizes.sum()) if fetch else 0]
        self.device.copy(data, self.decoded[: data.size])
        self.device.wait()
        return data, (table[Row.STATUSES] != Status.OK) | (table[:COLUMNS] != chunks.columns).any(axis=0)

    def _enqueue(self) -> None:
        crc32(self.records, self.table[Row.STORED_CHECKSUMS])
        self.recipe.container.decode(self.recipe.codec, self.records, self._payloads, self.scratch, self._chunks)
        crc32(self._chunks, self.table[Row.CHECKSUMS])
