"""Items as their differences from those of a base, in rANS whose frequencies follow the base's exponent."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from shardpress.codecs.batch import SLOT_ALIGNMENT, Batch, Output
from shardpress.codecs.codec import scratch_share
from shardpress.codecs.numeric import MAX_CHUNK_NBYTES, NumericCodec
from shardpress.cuda.device import Array, address_of
from shardpress.errors import UsageError
from shardpress.sizes import KIB, round_up

SCRATCH_MARGIN = 16 * KIB


@dataclass(frozen=True, kw_only=True)
class Delta(NumericCodec):
    """The codec for items that are close to those of a base.

    Nobody names it: a call that is given a base chooses it. Its chunks must start at multiples of the item size.
    """

    name = "delta"
    format_version = 1
    _needs_base = True
    _threads = 128
    _base: ClassVar[Array] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.phase:
            raise UsageError("a delta begins with a whole item")

    def scratch_size(self, count: int, chunk_size: int) -> int:
        return count * round_up(chunk_size + SCRATCH_MARGIN, SLOT_ALIGNMENT)

    def _against(self, base: Array) -> Self:
        """Return the codec for batches in which each chunk's base lies in `base`, at the chunk's own offset."""
        return self._with("_base", base)

    def _variant(self) -> str:
        return str(self._item.nbytes)

    def _encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        if not chunks._device.runs_kernels:
            scratch = np.empty(min(int(chunks.sizes.max(initial=0)), MAX_CHUNK_NBYTES) + SCRATCH_MARGIN, np.uint8)
        covered = Batch(chunks.data[: self._base.size], chunks.offsets, chunks.sizes, _device=chunks._device)
        self._launch_against("encode", covered, out, covered, scratch)

    def _decode(self, chunks: Batch, out: Output) -> None:
        tables = (out.offsets, out.sizes, out.capacities, out.statuses)
        covered = Output(out.data[: self._base.size], *tables, _device=out._device)
        self._launch_against("decode", chunks, covered, covered, None)

    def _launch_against(self, step: str, chunks: Batch, out: Output, decoded: Batch, scratch: Array) -> None:
        base, mantissa_bits = address_of(self._base), self._item.mantissa_bits
        if chunks._device.runs_kernels:
            more = (self._type_code, base, mantissa_bits, *scratch_share(chunks, scratch))
            self._launch(step, self._kernel(step), chunks, out, *more)
        else:
            options = np.array([base - address_of(decoded.data), mantissa_bits], np.int64)
            self._run_on_cpu(step, chunks, out, 0 if scratch is None else scratch, options)
