"""What the codecs for numbers share: item types, the chunk header, and tiles of packed integers."""

import functools
import importlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.codec import BlockPerChunk, Codec
from shardpress.codecs.numeric.item_types import BYTES, ItemType, checked_dtype, parse_item_type
from shardpress.cuda.device import Array, Kernel

HEADER_NBYTES = 5
MAX_CHUNK_NBYTES = 4 << 20

_CODECS_FOLDER = Path(__file__).parent.parent


@dataclass(frozen=True, kw_only=True)
class NumericCodec(Codec):
    """Its folder has its name, and holds `encode.cu`, `decode.cu` and the module `on_cpu`."""

    dtype: Any = None
    """Given as a name or a NumPy dtype, and kept as a name. If None, it is the array's, or else bytes."""
    phase: int = 0
    """How many bytes of each chunk come before its first whole item."""

    max_chunk_size = MAX_CHUNK_NBYTES
    _container = "numeric-chunks"
    _group_items: ClassVar[int] = 1
    """A chunk size must be a multiple of this many items."""
    _threads: ClassVar[int] = 32
    _blocks: ClassVar[dict[str, BlockPerChunk]] = {}
    """For "encode" and "decode"."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", checked_dtype(self.dtype, self.phase))

    def max_encoded_size(self, size: int) -> int:
        return HEADER_NBYTES + size

    @property
    def _item(self) -> ItemType:
        """The items as the format sees them."""
        return BYTES if self.dtype is None else parse_item_type(self.dtype)

    @property
    def _type_code(self) -> int:
        return self._item.code(self.phase % self._item.nbytes)

    def _variant(self) -> str:
        """What the names of this item type's kernels end in."""
        return "64" if self._item.nbytes == 8 else "32"

    def _encoder_arguments(self, chunks: Batch, scratch: Array) -> list[int]:
        return []

    def _launch_encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        self._launch("encode", chunks, out, self._encoder_arguments(chunks, scratch))

    def _launch_decode(self, chunks: Batch, out: Output) -> None:
        self._launch("decode", chunks, out, [])

    def _encode_on_cpu(self, chunks: Batch, out: Output) -> None:
        _on_cpu(self.name).encode(self, chunks, out)

    def _decode_on_cpu(self, chunks: Batch, out: Output) -> None:
        _on_cpu(self.name).decode(self, chunks, out)

    def _suits_blocks(self, way: str, decoded: Batch) -> bool:
        return way in self._blocks and self._blocks[way].suits(decoded)

    def _launch(self, way: str, chunks: Batch, out: Output, more: list[int]) -> None:
        kernel = Kernel(_CODECS_FOLDER / f"{self.name}/{way}.cu", f"{self.name}_{way}_{self._variant()}", self._threads)
        if self._suits_blocks(way, chunks if way == "encode" else out):
            kernel = self._blocks[way].of(kernel)
        arguments = [*chunks._arguments(), *out._output_arguments(), self._type_code, *more]
        chunks._device.launch(kernel, len(chunks), arguments)


@functools.cache
def _on_cpu(name: str) -> ModuleType:
    """It is imported at first use, since Numba is slow to load."""
    return importlib.import_module(f"shardpress.codecs.{name}.on_cpu")
