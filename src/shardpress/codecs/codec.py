"""The contract that every codec keeps, on every back end."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shardpress.codecs.batch import SLOT_ALIGNMENT, Batch, Output, Status
from shardpress.cuda.device import Array, HostBytes, Kernel, Stream, address_of
from shardpress.cuda.discovery import device_of
from shardpress.errors import UsageError

# Scratch that the caller left to us suits at most this many times the batch's bytes, or else a small batch.
UNEVEN_SCRATCH_FACTOR = 2
SMALL_BATCH_NBYTES = 16 << 20
MOST_OWN_SCRATCH_NBYTES = 512 << 20  # for decoding
LEVELS = list(range(1, 10))


class BlockPerChunk(NamedTuple):
    """A kernel in `block_*.cu` that gives each chunk a block of threads, and writes the same bytes as the usual one.

    That one gives each chunk a warp, which leaves a GPU idle if there are few.
    """

    threads: int
    most_per_multiprocessor: int
    """With more chunks than this, warps are faster."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Codec(ABC):
    """A way to encode independent chunks. Its fields are its options: validated, and plain JSON values."""

    name: ClassVar[str]
    format_version: ClassVar[int]
    """Raised whenever a reader of the earlier version could misread what is written."""
    max_chunk_size: ClassVar[int]
    alignment: ClassVar[int] = 1
    _container: ClassVar[str]
    _blocks: ClassVar[dict[str, BlockPerChunk]] = {}
    """For "encode" and "decode", if it has such kernels."""
    _needs_base: ClassVar[bool] = False
    """Whether a chunk is coded against other bytes, which `_against` gives it."""
    _has_shaped_chunks: ClassVar[bool] = False
    """Whether a chunk is a box of an array, so that a shard must not end inside one."""

    @property
    def lossy(self) -> bool:
        return False

    @property
    def _long_chunk_size(self) -> int:
        """The default chunk size for a dataset's files, if the codec gains by a long window. Otherwise it is 0."""
        return 0

    @abstractmethod
    def max_encoded_size(self, size: int) -> int:
        """The slot that a chunk of `size` bytes needs."""

    def scratch_size(self, count: int, chunk_size: int) -> int:
        """The GPU scratch for encoding `count` chunks of at most `chunk_size` bytes. It also suits decoding them."""
        return 0

    def _decoding_scratch_size(self, chunk_size: int) -> int:
        """Return the scratch bytes for each chunk. Decoding needs none, but may be faster with them."""
        return 0

    def _against(self, base: Array) -> Codec:
        raise NotImplementedError

    @property
    def _takes_shapes(self) -> bool:
        """Whether the encoder can use a shape for each chunk, which `_shaped` gives it."""
        return False

    def _shaped(self, shapes: Array) -> Codec:
        raise NotImplementedError

    def _left_in(self, scratch: Array, count: int) -> tuple[Codec, Array, int] | None:
        """Find what a lossy kernel leaves of its chunks' decoded items in its scratch, if it leaves any.

        Return the decoder that completes them, their buffer, and the room for each chunk in it.
        """
        return None

    def to_dict(self) -> dict[str, Any]:
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {"name": self.name, "version": self.format_version, "options": options}

    def encode_batch(
        self,
        chunks: Batch | Iterable[object],
        *,
        out: Output | None = None,
        scratch: Array = None,
        stream: Stream = None,
    ) -> Output:
        """Encode bare chunks where they lie. A chunk that fails gets a status; see `Output.check`.

        Given a `Batch`, `out` and any scratch that the codec needs, it neither allocates nor synchronises.
        """
        batch = _as_batch(chunks, stream)
        with batch._device.activate(stream):
            if out is None:
                sizes = np.clip(batch._device.to_host(batch.sizes), 0, self.max_chunk_size).tolist()
                out = Output.allocate([self.max_encoded_size(size) for size in sizes], like=batch)
            _check_pair(batch, out)
            if not (batch._device.runs_kernels and self.scratch_size(1, self.max_chunk_size)):
                self._encode(batch, out, None)
            elif scratch is None:
                self._encode_with_own_scratch(batch, out)
            else:
                self._encode(batch, out, _checked_scratch(batch, scratch))
        return out

    def decode_batch(
        self,
        chunks: Batch | Iterable[object],
        sizes: ArrayLike | None = None,
        *,
        out: Output | None = None,
        scratch: Array = None,
        stream: Stream = None,
    ) -> Output:
        """Decode bare chunks where they lie, into `out` or into new slots of `sizes` bytes.

        `sizes` are upper bounds, one for each chunk or one for all. Any bytes are safe as input. Long `zstd` frames
        decode much faster with `scratch`. Given `sizes` it is allocated; given `out`, nothing is.

        The back ends differ on some invalid chunks. Only the GPU decodes a zstd frame that exceeds its declared window,
        or an LZ4 block whose last match is too near its end. Only the CPU decodes some Huffman streams that do not end
        at their last bit, an LZ4 distance of 0, and some invalid codes in a lone gzip member whose checksum holds.
        """
        batch = _as_batch(chunks, stream)
        if (sizes is None) == (out is None):
            raise UsageError("decode_batch needs either sizes or out")
        with batch._device.activate(stream):
            if out is None:
                bounds = batch._device.to_host(sizes)
                if bounds.dtype.kind in "iu" and bounds.max(initial=0) > self.max_chunk_size:
                    raise UsageError(f"{self.name} chunks hold at most {self.max_chunk_size} bytes, not {bounds.max()}")
                out = Output.allocate(bounds if bounds.ndim else np.full(len(batch), bounds), like=batch)
            _check_pair(batch, out)
            uses_scratch = batch._device.runs_kernels and self._decoding_scratch_size(self.max_chunk_size)
            if uses_scratch and scratch is not None:
                self._decode_with(batch, out, _checked_scratch(batch, scratch))
            elif uses_scratch and sizes is not None:
                self._decode_with_own_scratch(batch, out, np.broadcast_to(bounds, len(batch)))
            else:
                self._decode(batch, out)
        return out

    def _decode_with_own_scratch(self, chunks: Batch, out: Output, sizes: Array) -> None:
        """Decode with scratch that is allocated here.

        It goes in parts that each begin with a long chunk, so that the scratch stays small beside a large batch.
        """
        if not (share := self._decoding_scratch_size(int(sizes.max(initial=0)))):
            self._decode(chunks, out)
            return
        length, done = max(MOST_OWN_SCRATCH_NBYTES // share, 1), 0
        scratch = chunks._device.empty(min(length, len(chunks)) * share)
        for first, size in enumerate(sizes.tolist()):
            if first >= done and self._decoding_scratch_size(size):
                short, part = slice(done, first), slice(first, done := first + length)
                self._decode(chunks._part(short), out._part(short))
                self._decode_with(chunks._part(part), out._part(part), scratch)
        self._decode(chunks._part(slice(done, None)), out._part(slice(done, None)))

    def _encode_with_own_scratch(self, chunks: Batch, out: Output) -> None:
        """Encode with scratch that is allocated here.

        It goes in parts if the sizes are uneven, since each chunk gets as much scratch as the largest one needs.
        """
        sizes = chunks._device.to_host(chunks.sizes)
        sizes = sizes[(sizes >= 0) & (sizes <= min(self.max_chunk_size, chunks.data.size))]
        largest = int(sizes.max(initial=1))
        served_nbytes = max(int(sizes.sum()) * UNEVEN_SCRATCH_FACTOR, SMALL_BATCH_NBYTES)
        length = max(min(served_nbytes // largest, len(chunks)), 1)
        scratch = chunks._device.empty(self.scratch_size(length, largest))
        for first in range(0, len(chunks), length):
            part = slice(first, first + length)
            self._encode(chunks._part(part), out._part(part), scratch)

    @abstractmethod
    def _encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        """Encode a checked batch on its device, which is active. On a GPU it only enqueues."""

    @abstractmethod
    def _decode(self, chunks: Batch, out: Output) -> None: ...

    def _decode_with(self, chunks: Batch, out: Output, scratch: Array) -> None:
        """Decode with the help of `scratch`, if this codec can use any. It may be None, or of any size."""
        self._decode(chunks, out)

    def _launch(self, step: str, kernel: Kernel, chunks: Batch, out: Output, *more: int) -> None:
        """Launch a kernel, or the variant of it that gives each chunk a block of threads.

        For few chunks, lz4_block_decode in block_decode.cu takes the place of lz4_decode in decode.cu, and so on.
        """
        if step in self._blocks and self._suits_blocks(step, out if step == "decode" else chunks):
            source = kernel.source.with_name(f"block_{kernel.source.name}")
            kernel = Kernel(source, kernel.name.replace("_", "_block_", 1), self._blocks[step].threads)
        chunks._device.launch(kernel, len(chunks), [*chunks._arguments(), *out._output_arguments(), *more])

    def _suits_blocks(self, step: str, decoded: Batch) -> bool:
        return len(decoded) <= self._blocks[step].most_per_multiprocessor * decoded._device.multiprocessors


def is_level(value: object) -> bool:
    return type(value) is int and value in LEVELS


def level_of(codec: Codec) -> int | None:
    return getattr(codec, "level", None)


def check_level(name: str, level: object) -> None:
    if not is_level(level):
        raise UsageError(f"the level of {name} must be a whole number from {LEVELS[0]} to {LEVELS[-1]}, not {level!r}")


def scratch_share(chunks: Batch, scratch: Array) -> tuple[int, int]:
    """The scratch's address, and how much of it each chunk gets."""
    share = scratch.size // max(len(chunks), 1) // SLOT_ALIGNMENT * SLOT_ALIGNMENT if scratch is not None else 0
    return address_of(scratch) if share else 0, share


def _as_batch(chunks: Batch | Iterable[object], stream: Stream) -> Batch:
    if isinstance(chunks, Batch):
        return chunks
    if isinstance(chunks, bytes | bytearray | memoryview) or hasattr(chunks, "dtype"):
        raise UsageError("expected a list of chunks or a Batch; Batch.split cuts one buffer into chunks")
    parts = list(chunks)
    with device_of(parts[0] if parts else None).activate(stream):
        return Batch.of(parts)


def _check_pair(chunks: Batch, out: Output) -> None:
    if len(out) != len(chunks):
        raise UsageError(f"there are {len(chunks)} chunks but {len(out)} output slots")
    if out._device is not chunks._device:
        raise UsageError(f"the chunks are on {chunks._device.label} but the output is on {out._device.label}")
    if isinstance(out.data, np.ndarray) and not out.data.flags.writeable:
        raise UsageError("the output buffer is read-only")


def _checked_scratch(chunks: Batch, scratch: Array) -> Array:
    if address_of(chunks._checked("scratch", scratch, np.uint8)) % SLOT_ALIGNMENT:
        raise UsageError(f"scratch must be aligned to {SLOT_ALIGNMENT} bytes")
    return scratch


def map_chunks(
    convert: Callable[[HostBytes, HostBytes], int | Status], chunks: Batch, out: Output, max_size: int
) -> None:
    for index, (chunk, slot) in enumerate(zip(chunks._views(chunks.sizes), out._views(out.capacities), strict=True)):
        result: int | Status
        if chunk is None or slot is None:
            result = Status.OUT_OF_BOUNDS
        else:
            result = Status.TOO_LARGE if chunk.size > max_size else convert(chunk, slot)
        out.sizes[index], out.statuses[index] = (0, result) if isinstance(result, Status) else (result, Status.OK)
