"""Filters of Zarr and HDF5 that our own cannot undo. They are only read, and no recipe of ours stores them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from shardpress.codecs.batch import Batch
from shardpress.codecs.filters.filter import THREADS
from shardpress.codecs.primitives.copy_chunks import copy_chunks
from shardpress.codecs.primitives.fletcher32 import keep_if_fletcher32_holds
from shardpress.cuda.device import Array, Kernel, address_of
from shardpress.native.steps import codecs_library, for_each

_SOURCE = Path(__file__).with_suffix(".cu")
_UNSHUFFLE, _SUM = Kernel(_SOURCE, "unshuffle_any", THREADS), Kernel(_SOURCE, "sum_differences", threads=32)


class Undoable(Protocol):
    def _undo(self, chunks: Batch, out: Array) -> None:
        """Put each chunk at the same offset of `out`, another buffer."""


@dataclass(frozen=True)
class ByteShuffle:
    """Our `shuffle`, for items of any size."""

    item_nbytes: int

    def _undo(self, chunks: Batch, out: Array) -> None:
        if chunks._device.runs_kernels:
            chunks._device.launch(_UNSHUFFLE, len(chunks), [*chunks._arguments(), address_of(out), self.item_nbytes])
        else:
            arguments = chunks.offsets + address_of(out), chunks.sizes, self.item_nbytes, chunks._addresses()
            for_each("unshuffle_bytes", len(chunks), *arguments, library=codecs_library())


@dataclass(frozen=True)
class Differences:
    """The `delta` of numcodecs. Floats are added one after another, since any other order would round otherwise.

    A chunk grows if the differences are the narrower type, so its slot must have that room. Its size stays as it was.
    """

    dtype: np.dtype[Any]
    differences: np.dtype[Any]

    def _undo(self, chunks: Batch, out: Array) -> None:
        if chunks._device.runs_kernels:
            types = [field for own in (self.differences, self.dtype) for field in (own.itemsize, own.str[0] == ">")]
            kind = "uif".index(self.differences.kind)
            chunks._device.launch(_SUM, len(chunks), [*chunks._arguments(), address_of(out), *types, kind])
            return
        for offset, nbytes in zip(chunks.offsets.tolist(), chunks.sizes.tolist(), strict=True):
            count = nbytes // self.differences.itemsize
            with np.errstate(all="ignore"):
                given, sums = np.frombuffer(chunks.data, self.differences, count, offset), out[offset:]
                np.cumsum(given, out=sums[: count * self.dtype.itemsize].view(self.dtype))


@dataclass(frozen=True)
class InnerFletcher32:
    """A checksum that is compressed with its chunk, as netCDF has it. A chunk that fails it gets the size 0."""

    def _undo(self, chunks: Batch, out: Array) -> None:
        keep_if_fletcher32_holds(chunks, chunks, 0)
        copy_chunks(chunks, out, chunks.offsets)
