"""Floats within an error bound, predicted from their neighbours along up to four axes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardpress.codecs.batch import SLOT_ALIGNMENT, Batch, Output
from shardpress.codecs.bitpack import Bitpack
from shardpress.codecs.codec import scratch_share
from shardpress.codecs.numeric import MAX_CHUNK_NBYTES
from shardpress.cuda.device import Array, address_of
from shardpress.errors import UsageError
from shardpress.sizes import KIB, MIB, round_up

MAX_AXES = 4
LENGTH_BITS = 21
TILE_NBYTES = MIB
TOKEN_NBYTES, CELLS_ALIGNMENT, SCRATCH_MARGIN = 8, 128, KIB


@dataclass(frozen=True, kw_only=True)
class Grid(Bitpack):
    """A chunk is one tile, in C order. It is coded as `bitpack` would code it wherever that is smaller."""

    shape: tuple[int, ...] | None = None
    """A chunk's lengths along 1 to 4 axes. The first follows from its size. Without it, a chunk is one row."""

    name = "grid"
    format_version = 1
    _has_shaped_chunks = True
    _threads = 384
    _blocks: ClassVar = {}
    _shapes: ClassVar[Array] = None
    _is_on_lattice: ClassVar[bool] = False
    _is_restored: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "shape", _checked_shape(self.shape))

    def _on_lattice(self) -> Self:
        """Return an encoder for values that `bitpack` has rounded. It keeps no bound, so check what it decodes to."""
        return self._with("_is_on_lattice", True)

    def scratch_size(self, count: int, chunk_size: int) -> int:
        """Mirrors encode.cu: tokens and the head of the body, and then cells."""
        nbytes = round_up(chunk_size, CELLS_ALIGNMENT)
        return count * (nbytes * self._scratch_quarters // 4 + SCRATCH_MARGIN) if self._predicts else 0

    @property
    def _takes_shapes(self) -> bool:
        return self.shape is None

    def _shaped(self, shapes: Array) -> Self:
        """Return the encoder for batches whose chunks have shapes of their own: `packed_shapes`, on their device."""
        return self._with("_shapes", shapes)

    def _left_in(self, scratch: Array, count: int) -> tuple[Self, Array, int] | None:
        if not self._predicts:
            return None
        start, share = self._cells_in(scratch, count)
        return self._with("_is_restored", True), scratch[start:], share

    def _cells_in(self, scratch: Array, count: int) -> tuple[int, int]:
        """Find where in its scratch the kernel leaves the decoded items, and the room for each chunk's."""
        share = scratch.size // max(count, 1) // SLOT_ALIGNMENT * SLOT_ALIGNMENT
        own = max(share - SCRATCH_MARGIN, 0) * 4 // self._scratch_quarters // CELLS_ALIGNMENT * CELLS_ALIGNMENT
        return count * (share - own), own

    def _encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        self._bitpack._encode(chunks, out, None)
        if not self._predicts:
            return
        shapes = 0 if self._shapes is None else address_of(self._shapes)
        more = (shapes, int(packed_shapes(self.shape or (1,))), int(self._is_on_lattice), *self._loss.kernel_arguments)
        if chunks._device.runs_kernels:
            start, share = self._cells_in(scratch, len(chunks))
            rooms = (*scratch_share(chunks, scratch[:start]), address_of(scratch) + start, share)
            self._launch("encode", self._kernel("encode"), chunks, out, self._type_code, *rooms, *more)
        else:
            self._go_on("encode", chunks, out, 5 * (_largest(chunks.sizes) + SCRATCH_MARGIN), *more)

    def _decode(self, chunks: Batch, out: Output) -> None:
        self._bitpack._decode(chunks, out)
        if not self._has_tiles:
            return
        if chunks._device.runs_kernels:
            self._launch("decode", self._kernel("decode"), chunks, out, self._type_code, int(self._is_restored))
        else:
            self._go_on("decode", chunks, out, 3 * (_largest(out.capacities) + SCRATCH_MARGIN))

    def _go_on(self, step: str, chunks: Batch, out: Output, scratch_nbytes: int, *more: int) -> None:
        """Run a step on the CPU that sees what `bitpack` has made of each chunk."""
        options = np.array([address_of(out.sizes), address_of(out.statuses), *more], np.uint64)
        self._run_on_cpu(step, chunks, out, np.empty(scratch_nbytes, np.uint8), options)

    @property
    def _scratch_quarters(self) -> int:
        """The scratch in quarters of a chunk's size: a token for each item, one for the head, and four for cells."""
        return 4 * TOKEN_NBYTES // self._item.nbytes + 1 + 4

    @property
    def _has_tiles(self) -> bool:
        return self._item.is_float and self._item.nbytes >= 4 and not self.phase

    @property
    def _predicts(self) -> bool:
        return self._has_tiles and self._loss.bound > 0

    @cached_property
    def _bitpack(self) -> Bitpack:
        loss: dict[str, Any] = {name: getattr(self, name) for name in ("error_bound", "relative_error", "fill_value")}
        return Bitpack(dtype=self.dtype, phase=self.phase, **loss)


def packed_shapes(shapes: ArrayLike) -> NDArray[np.int64]:
    """Turn each row of up to four lengths into the word that the encoders take. It leaves out the first length."""
    inner = np.asarray(shapes, np.int64)[..., :0:-1] - 1
    return np.asarray((inner << LENGTH_BITS * np.arange(inner.shape[-1])).sum(axis=-1))


def _largest(sizes: Array) -> int:
    return min(int(sizes.view(np.uint64).max(initial=0)), MAX_CHUNK_NBYTES)


def _checked_shape(shape: object) -> tuple[int, ...] | None:
    if shape is None:
        return None
    lengths = tuple(shape) if isinstance(shape, list | tuple) else ()
    if not (1 <= len(lengths) <= MAX_AXES and all(type(n) is int and 1 <= n <= 1 << LENGTH_BITS for n in lengths)):
        raise UsageError(f"shape must be 1 to {MAX_AXES} lengths, each from 1 to {1 << LENGTH_BITS}, not {shape!r}")
    return lengths
