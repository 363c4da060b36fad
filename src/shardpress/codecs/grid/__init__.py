"""Floats within an error bound, predicted from their neighbours along up to four axes."""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.bitpack import Bitpack
from shardpress.cuda.device import Array
from shardpress.errors import UsageError
from shardpress.sizes import MIB

MAX_AXES = 4
LENGTH_BITS = 21
TILE_NBYTES = MIB


@dataclass(frozen=True, kw_only=True)
class Grid(Bitpack):
    """A chunk is one tile, in C order. It is coded as `bitpack` would code it wherever that is smaller."""

    shape: tuple[int, ...] | None = None
    """A chunk's lengths along 1 to 4 axes. The first follows from its size. Without it, a chunk is one row."""

    name = "grid"
    format_version = 1
    _shapes: ClassVar[Array] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "shape", _checked_shape(self.shape))

    def _shaped(self, shapes: Array) -> Self:
        """Return the encoder for batches whose chunks have shapes of their own: `packed_shapes`, on their device."""
        bound = copy.copy(self)
        object.__setattr__(bound, "_shapes", shapes)
        return bound

    def _encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        self._bitpack._encode(chunks, out, None)

    def _decode(self, chunks: Batch, out: Output) -> None:
        self._bitpack._decode(chunks, out)

    @property
    def _bitpack(self) -> Bitpack:
        loss: dict[str, Any] = {name: getattr(self, name) for name in ("error_bound", "relative_error", "fill_value")}
        return Bitpack(dtype=self.dtype, phase=self.phase, **loss)


def packed_shapes(shapes: ArrayLike) -> NDArray[np.int64]:
    """Turn each row of up to four lengths into the word that the encoders take. It leaves out the first length."""
    inner = np.asarray(shapes, np.int64)[..., :0:-1] - 1
    return np.asarray((inner << LENGTH_BITS * np.arange(inner.shape[-1])).sum(axis=-1))


def _checked_shape(shape: object) -> tuple[int, ...] | None:
    if shape is None:
        return None
    lengths = tuple(shape) if isinstance(shape, list | tuple) else ()
    if not (1 <= len(lengths) <= MAX_AXES and all(type(n) is int and 1 <= n <= 1 << LENGTH_BITS for n in lengths)):
        raise UsageError(f"shape must be 1 to {MAX_AXES} lengths, each from 1 to {1 << LENGTH_BITS}, not {shape!r}")
    return lengths
