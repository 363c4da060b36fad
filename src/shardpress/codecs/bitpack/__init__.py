"""Prediction and bit-packing, exact or within an error bound."""

from dataclasses import dataclass
from typing import ClassVar

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.bitpack.loss import Loss, checked_bound, checked_fill_value, loss_for
from shardpress.codecs.codec import BlockPerChunk
from shardpress.codecs.numeric import NumericCodec
from shardpress.cuda.device import Array
from shardpress.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Bitpack(NumericCodec):
    """The codec that packs numbers into as few bits as they need. It is lossy only if it is given a bound."""

    error_bound: float | None = None
    """How far any value may move."""
    relative_error: float | None = None
    """How far any value may move, as a share of its own magnitude."""
    fill_value: float | None = None
    """A lossy encoder keeps it exactly, as it does the customary ones, and rounds no other value to it."""

    name = "bitpack"
    format_version = 1
    _blocks: ClassVar = {"encode": BlockPerChunk(256, 8), "decode": BlockPerChunk(256, 2)}

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("error_bound", "relative_error"):
            object.__setattr__(self, name, checked_bound(getattr(self, name), name))
        object.__setattr__(self, "fill_value", checked_fill_value(self.fill_value))
        if self.error_bound and self.relative_error:
            raise UsageError("give error_bound or relative_error, not both")
        if self.fill_value is not None and not self.lossy:
            raise UsageError("fill_value needs error_bound or relative_error; without one, every value is kept exactly")
        if self.lossy and self.dtype is not None:
            self._require_floats()

    @property
    def lossy(self) -> bool:
        return self.error_bound is not None or self.relative_error is not None

    @property
    def _loss(self) -> Loss:
        return loss_for(self._item, self.error_bound, self.relative_error, self.fill_value)

    def _require_floats(self) -> None:
        if self.dtype is None:
            raise UsageError("an error bound needs a float dtype, and cannot apply to untyped bytes")
        if not self._item.is_float or self._item.nbytes == 1:
            raise UsageError(f"an error bound applies to floats of 16 bits and more, not to {self.dtype}")

    def _encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        if self.lossy:
            self._require_floats()
        super()._encode(chunks, out, scratch)

    def _encoder_arguments(self, chunks: Batch, scratch: Array) -> list[int]:
        return list(self._loss.kernel_arguments)

    def _cpu_options(self) -> list[int]:
        return self._loss.cpu_options
