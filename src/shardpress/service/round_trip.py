"""A sample that stays on its device, to see how well and how fast recipes code it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shardpress.codecs.batch import SLOT_ALIGNMENT, Batch, Output, Status, split_sizes, starts_of
from shardpress.cuda.device import Array, Device, HostBytes
from shardpress.engine.recipe import Recipe
from shardpress.errors import DeviceError

MAX_RUNS = 3
ENOUGH_SECONDS = 0.05


class Measurement(NamedTuple):
    ratio: float
    encode_rate: float
    """Decoded bytes a second."""
    decode_rate: float


class Resident:
    """Copies of a sample, each of which starts a chunk and has the same phase. The device must be active."""

    def __init__(self, device: Device, sample: HostBytes, copies: int) -> None:
        self.device, self.sample, self.copies = device, sample, copies
        self.nbytes = sample.size * copies
        padded = np.pad(sample, (0, -sample.size % SLOT_ALIGNMENT))
        self.data = device.empty(padded.size * copies)
        device.copy(self.data, device.from_host(padded))
        filled = padded.size
        while filled < self.data.size:
            device.copy(self.data[filled:], self.data[:filled])
            filled *= 2

    def fill_at(self, offset: int, buffer: Array) -> None:
        self.device.copy(buffer, self.data[offset : offset + buffer.size])

    def chunks(self, chunk_size: int) -> Batch:
        sizes = split_sizes(self.sample.size, chunk_size)
        offsets = np.add.outer(np.arange(0, self.data.size, self.data.size // self.copies), starts_of(sizes))
        tables = (self.device.from_host(table) for table in (offsets.ravel(), np.tile(sizes, self.copies)))
        return Batch(self.data, *tables, _device=self.device)


class RoundTrip:
    """`encode` and `decode` only enqueue a recipe's filters, codec and container, without a dataset's checksums."""

    def __init__(self, resident: Resident, recipe: Recipe) -> None:
        device, chunks = resident.device, resident.chunks(recipe.chunk_size)
        self._resident, self._recipe, self._device, self._chunks = resident, recipe, device, chunks
        largest = min(recipe.chunk_size, resident.sample.size)
        self._slots = Output.allocate(np.full(len(chunks), recipe.codec.max_encoded_size(largest)), like=chunks)
        self._buffers = [device.empty(resident.data.size) for _ in range(2 if recipe.filters else 1)]
        records_nbytes = len(chunks) * recipe.container.max_record_size(largest)
        scratch_nbytes = recipe.codec.scratch_size(len(chunks), largest) if device.runs_kernels else 0
        self._stored = device.empty(max(records_nbytes, scratch_nbytes))
        self._records, self._payloads = (Batch(self._stored, *self._tables(), _device=device) for _ in range(2))
        sizes, statuses = self._tables(Status.CORRUPT)  # until the codec says otherwise
        self._decoded = Output(self._buffers[0], chunks.offsets, sizes, chunks.sizes, statuses, _device=device)

    def encode(self) -> None:
        chunks = self._chunks
        for number, step in enumerate(self._recipe.filters):
            step._apply(chunks, self._buffers[number % 2])
            chunks = self._chunks_in(self._buffers[number % 2])
        self._recipe.container.encode(self._recipe.codec, chunks, self._slots, self._stored, self._records)

    def decode(self) -> None:
        self._recipe.container.decode(self._recipe.codec, self._records, self._payloads, self._decoded)
        for number, step in enumerate(reversed(self._recipe.filters)):
            step._undo(self._chunks_in(self._buffers[number % 2]), self._buffers[(number + 1) % 2])

    def ratio(self) -> float:
        """Of the last `encode`."""
        return self._resident.nbytes / int(self._device.to_host(self._records.sizes).sum())

    def measure(self) -> Measurement:
        """Raises unless every chunk decodes, and the sample comes back."""
        encode_seconds = self._seconds(self.encode)
        for buffer in self._buffers:  # the filters have left there what the decoder should write
            buffer.fill(0)
        decode_seconds = self._seconds(self.decode)
        sample, device = self._resident.sample, self._device
        result = device.to_host(self._buffers[len(self._recipe.filters) % 2][: sample.size])
        if device.to_host(self._decoded.statuses).any() or not np.array_equal(result, sample):
            raise DeviceError(f"{self._recipe.codec.name} gave wrong bytes on {device.label}")
        nbytes = self._resident.nbytes
        return Measurement(self.ratio(), nbytes / encode_seconds, nbytes / decode_seconds)

    def _seconds(self, run: Callable[[], None]) -> float:
        run()  # compiles, and maps the buffers' pages
        seconds: list[float] = []
        while len(seconds) < MAX_RUNS and sum(seconds) < ENOUGH_SECONDS:
            start = self._device.timestamp()
            run()
            end = self._device.timestamp()
            self._device.wait()
            seconds.append(self._device.seconds_between(start, end))
        return min(seconds)  # other programs only ever add time

    def _tables(self, value: int = 0) -> list[Array]:
        return [self._device.from_host(np.full(len(self._chunks), value, np.int64)) for _ in range(2)]

    def _chunks_in(self, data: Array) -> Batch:
        return Batch(data, self._chunks.offsets, self._chunks.sizes, _device=self._device)
