"""Batches: independent chunks in one buffer, on the host or on a GPU."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardpress.cuda.device import HOST, Array, Device, address_of, is_on_gpu
from shardpress.cuda.discovery import device_of
from shardpress.display import type_name
from shardpress.errors import DamageError, UnsupportedError, UsageError
from shardpress.sizes import parse_size

SLOT_ALIGNMENT = 16


class Status(enum.IntEnum):
    """What became of a chunk. A chunk that failed has size 0, and its slot holds nothing of use."""

    OK = 0
    CORRUPT = 1  # not valid in this format, or decodes to more than its slot holds
    OUTPUT_TOO_SMALL = 2  # the slot is under the codec's `max_encoded_size`
    TOO_LARGE = 3  # past the codec's largest chunk
    OUT_OF_BOUNDS = 4  # the offset and size leave the buffer
    NEEDS_DICTIONARY = 5  # the chunk names a dictionary, and there is no way to give one
    SCRATCH_TOO_SMALL = 6  # the scratch is under the codec's `scratch_size` for chunks of this size
    NOT_SPARSE = 7  # sparse24 met a group of four with more than two items that are not zero
    WRONG_BLOCK_SHAPE = 8  # in the device API: the kernel was launched with blocks that do not suit the team
    MISALIGNED_SCRATCH = 9  # in the device API: the scratch is off its `SCRATCH_ALIGNMENT`


def as_bytes(data: object) -> Array:
    """A flat `uint8` view of a bytes-like object or a NumPy or CuPy array; a copy only if it is not contiguous."""
    if is_on_gpu(data) or isinstance(data, np.ndarray):
        array: Array = data if is_on_gpu(data) else np.asarray(data)  # a subclass may refuse to be flat
        if array.dtype.hasobject:
            raise UsageError("arrays of Python objects have no bytes to compress")
        return array.ravel().view(np.uint8)
    try:
        return as_bytes(np.asarray(memoryview(data)))  # type: ignore[arg-type]
    except TypeError:
        raise UsageError(f"expected bytes or an array in memory, not {type_name(data)}") from None


def starts_of(sizes: NDArray[Any]) -> NDArray[np.int64]:
    """Where each item begins when they lie end to end."""
    return np.cumsum(np.append(0, sizes), dtype=np.int64)[:-1]


def split_sizes(nbytes: int, chunk_size: int) -> NDArray[np.int64]:
    return np.minimum(chunk_size, nbytes - np.arange(0, nbytes, chunk_size, dtype=np.int64))


class Batch:
    """Chunk `i` is `data[offsets[i] : offsets[i] + sizes[i]]`, at any alignment.

    `data` is a flat `uint8` array. `offsets` and `sizes` are 64-bit integer arrays in the same place.
    """

    def __init__(self, data: Array, offsets: Array, sizes: Array, *, _device: Device | None = None) -> None:
        self._device = _device or device_of(data)
        self.data = self._checked("data", data, np.uint8)
        self.offsets = self._checked("offsets", offsets, np.int64, np.uint64)
        self.sizes = self._table("sizes", sizes)

    @classmethod
    def split(cls, data: object, chunk_size: int | str = 1 << 16) -> Batch:
        """Cut one buffer into chunks, without copying it."""
        chunk_size = parse_size(chunk_size, "chunk_size")
        if not chunk_size:
            raise UsageError(f"chunk_size must be positive, not {chunk_size}")
        flat = as_bytes(data)
        return Batch._end_to_end(flat, split_sizes(flat.size, chunk_size))

    @classmethod
    def of(cls, chunks: Iterable[object]) -> Batch:
        """Copy chunks, all on the host or all on one GPU, into one buffer."""
        parts = [as_bytes(chunk) for chunk in chunks]
        devices = {device_of(part) for part in parts} or {HOST}
        if len(devices) > 1:
            raise UsageError("the chunks of a batch must all be on the host or all on one GPU")
        with devices.pop().activate():
            data = np.concatenate(parts) if parts else HOST.empty(0)
        return Batch._end_to_end(data, np.array([part.size for part in parts], np.int64))

    @staticmethod
    def _end_to_end(data: Array, sizes: NDArray[np.int64]) -> Batch:
        device = device_of(data)
        with device.activate():
            return Batch(data, device.from_host(starts_of(sizes)), device.from_host(sizes))

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, index: int) -> Array:
        """A view of one chunk. On a GPU it waits for the current stream."""
        offset = int(self.offsets[range(len(self))[index]])
        return self.data[offset : offset + int(self.sizes[index])]

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} chunks on {self._device.label}>"

    def _part(self, chunks: slice) -> Batch:
        return Batch(self.data, self.offsets[chunks], self.sizes[chunks], _device=self._device)

    def _arguments(self) -> list[int]:
        return [address_of(self.data), self.data.size, len(self), address_of(self.offsets), address_of(self.sizes)]

    def _views(self, sizes: Array) -> list[Array | None]:
        """On the host: the range of each size at its offset, or None if it leaves the buffer."""
        data, ranges = self.data, zip(self.offsets.tolist(), sizes.tolist(), strict=True)
        return [data[at : at + size] if 0 <= at <= at + size <= data.size else None for at, size in ranges]

    def _are_inside(self, sizes: Array) -> Array:
        """On the host: whether the range of each size at its offset lies in the buffer."""
        offsets = self.offsets.view(np.uint64)
        return (offsets <= self.data.size) & (sizes.view(np.uint64) <= self.data.size - offsets)

    def _addresses(self) -> Array:
        return self.offsets.view(np.int64) + address_of(self.data)

    def _table(self, name: str, table: Array) -> Array:
        if len(self._checked(name, table, np.int64, np.uint64)) != len(self):
            raise UsageError(f"{name} has {len(table)} items, but offsets has {len(self)}")
        return table

    def _checked(self, name: str, array: Array, *dtypes: type) -> Array:
        is_array = is_on_gpu(array) or isinstance(array, np.ndarray)
        if not (is_array and array.ndim == 1 and array.dtype in dtypes and array.flags.c_contiguous):
            raise UsageError(f"{name} must be a flat, contiguous {np.dtype(dtypes[0])} array")
        if name != "data" and array.device != self.data.device:
            raise UsageError(f"{name} must be in the same place as data")
        return array


class Output(Batch):
    """Slots for a codec to fill, and then the batch of its results.

    Slot `i` starts at `offsets[i]` and holds `capacities[i]` bytes; slots must not overlap.
    The codec sets `sizes` and `statuses`, and writes nothing outside the slots.
    """

    def __init__(
        self,
        data: Array,
        offsets: Array,
        sizes: Array,
        capacities: Array,
        statuses: Array,
        *,
        _device: Device | None = None,
    ) -> None:
        super().__init__(data, offsets, sizes, _device=_device)
        self.capacities = self._table("capacities", capacities)
        self.statuses = self._table("statuses", statuses)

    @classmethod
    def allocate(cls, capacities: ArrayLike, *, like: Batch) -> Self:
        """Slots of the given sizes, in the same place as `like`."""
        device = like._device
        with device.activate():
            wanted = np.asarray(device.to_host(capacities))
            if wanted.ndim != 1 or (wanted.size and (wanted.dtype.kind not in "iu" or wanted.min() < 0)):
                raise UsageError("sizes must be a flat sequence of whole numbers, none negative")
            tables = np.zeros((4, wanted.size), np.int64)
            offsets, _, slot_sizes, _ = tables
            slot_sizes[:] = wanted
            offsets[:] = starts_of(slot_sizes + -slot_sizes % SLOT_ALIGNMENT)
            data = device.empty(int((offsets + slot_sizes).max(initial=0)))
            return cls(data, *device.from_host(tables), _device=device)

    def check(self) -> Self:
        """Raise for the first chunk that failed. On a GPU it waits for the current stream."""
        with self._device.activate():
            statuses = self._device.to_host(self.statuses)
        if (failed := np.flatnonzero(statuses)).size:
            status = Status(statuses[failed[0]])
            error = {Status.CORRUPT: DamageError, Status.NEEDS_DICTIONARY: UnsupportedError}.get(status, UsageError)
            raise error(f"{failed.size} of {len(self)} chunks failed; chunk {failed[0]}: {status.name.lower()}")
        return self

    def _part(self, chunks: slice) -> Output:
        tables = (table[chunks] for table in (self.offsets, self.sizes, self.capacities, self.statuses))
        return Output(self.data, *tables, _device=self._device)

    def _output_arguments(self) -> list[int]:
        return [*self._arguments(), address_of(self.capacities), address_of(self.statuses)]
