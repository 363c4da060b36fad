"""What the codecs for numbers share: item types, the chunk header, and tiles of packed integers.

Except for `grid`, the CPU's C shares no code with the kernels, and its encoders may choose otherwise.
"""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.codec import Codec
from shardpress.codecs.numeric.item_types import Typed
from shardpress.cuda.device import Array, Kernel
from shardpress.native.steps import codecs_library, for_each

HEADER_NBYTES = 5
MAX_CHUNK_NBYTES = 4 << 20
CPU_SCRATCH_MARGIN = 1024

_CODECS_FOLDER = Path(__file__).parent.parent


@dataclass(frozen=True, kw_only=True)
class NumericCodec(Typed, Codec):
    """A codec for items of one dtype. Its folder has its name, and holds `encode.cu`, `decode.cu` and `on_cpu.c`."""

    max_chunk_size = MAX_CHUNK_NBYTES
    _container = "numeric-chunks"
    _group_items: ClassVar[int] = 1
    """A chunk size must be a multiple of this many items."""
    _threads: ClassVar[int] = 32

    def max_encoded_size(self, size: int) -> int:
        return HEADER_NBYTES + size

    @property
    def _type_code(self) -> int:
        return self._item.code(self.phase % self._item.nbytes)

    def _with(self, name: str, value: object) -> Self:
        """Return a copy with that private attribute, which is no option and so is never stored."""
        bound = copy.copy(self)
        object.__setattr__(bound, name, value)
        return bound

    def _variant(self) -> str:
        """What the names of this item type's kernels end in."""
        return "64" if self._item.nbytes == 8 else "32"

    def _encoder_arguments(self, chunks: Batch, scratch: Array) -> list[int]:
        return []

    def _cpu_options(self) -> list[int]:
        """The 64-bit fields of the struct that the encoder in `on_cpu.c` gets."""
        return []

    def _encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        if chunks._device.runs_kernels:
            more = self._encoder_arguments(chunks, scratch)
            self._launch("encode", self._kernel("encode"), chunks, out, self._type_code, *more)
        else:
            room = np.empty(min(int(chunks.sizes.max(initial=0)), MAX_CHUNK_NBYTES) + CPU_SCRATCH_MARGIN, np.uint8)
            self._run_on_cpu("encode", chunks, out, room, np.array(self._cpu_options(), np.uint64))

    def _decode(self, chunks: Batch, out: Output) -> None:
        if chunks._device.runs_kernels:
            self._launch("decode", self._kernel("decode"), chunks, out, self._type_code)
        else:
            self._run_on_cpu("decode", chunks, out, 0, 0)

    def _run_on_cpu(self, step: str, chunks: Batch, out: Output, *more: int | NDArray[Any]) -> None:
        """The arguments mirror Batch in on_cpu/chunk.h. Each result is a size, or a negated status."""
        arguments = [chunks.data, chunks.data.size, chunks.offsets, chunks.sizes]
        arguments += [out.data, out.data.size, out.offsets, out.capacities, self._type_code, *more]
        results = for_each(f"{self.name}_{step}", len(chunks), *arguments, library=codecs_library())
        out.sizes[:], out.statuses[:] = np.maximum(results, 0), np.maximum(-results, 0)

    def _kernel(self, step: str) -> Kernel:
        return Kernel(_CODECS_FOLDER / f"{self.name}/{step}.cu", f"{self.name}_{step}_{self._variant()}", self._threads)
