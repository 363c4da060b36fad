"""What the codecs for numbers share: item types, the chunk header, and tiles of packed integers."""

import functools
import importlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.codec import Codec
from shardpress.codecs.numeric.item_types import Typed
from shardpress.cuda.device import Array, Kernel

HEADER_NBYTES = 5
MAX_CHUNK_NBYTES = 4 << 20

_CODECS_FOLDER = Path(__file__).parent.parent


@dataclass(frozen=True, kw_only=True)
class NumericCodec(Typed, Codec):
    """Its folder has its name, and holds `encode.cu`, `decode.cu` and the module `on_cpu`."""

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

    def _variant(self) -> str:
        """What the names of this item type's kernels end in."""
        return "64" if self._item.nbytes == 8 else "32"

    def _encoder_arguments(self, chunks: Batch, scratch: Array) -> list[int]:
        return []

    def _encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        if chunks._device.runs_kernels:
            more = self._encoder_arguments(chunks, scratch)
            self._launch("encode", self._kernel("encode"), chunks, out, self._type_code, *more)
        else:
            _on_cpu(self.name).encode(self, chunks, out)

    def _decode(self, chunks: Batch, out: Output) -> None:
        if chunks._device.runs_kernels:
            self._launch("decode", self._kernel("decode"), chunks, out, self._type_code)
        else:
            _on_cpu(self.name).decode(self, chunks, out)

    def _kernel(self, step: str) -> Kernel:
        return Kernel(_CODECS_FOLDER / f"{self.name}/{step}.cu", f"{self.name}_{step}_{self._variant()}", self._threads)


@functools.cache
def _on_cpu(name: str) -> ModuleType:
    """It is imported at first use, since Numba is slow to load."""
    return importlib.import_module(f"shardpress.codecs.{name}.on_cpu")
