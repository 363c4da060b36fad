"""Interleaved rANS, for bytes and for the exponents of floats."""

from dataclasses import dataclass
from typing import ClassVar

from shardpress.codecs.batch import Batch
from shardpress.codecs.codec import BlockPerChunk
from shardpress.codecs.numeric import NumericCodec
from shardpress.codecs.numeric.item_types import BYTES, ItemType

STRANDED_NBYTES = 32 << 10
"""From this size on, a chunk has a strand for each warp of a block."""


@dataclass(frozen=True, kw_only=True)
class Ans(NumericCodec):
    """Each byte is coded by how common it is in its chunk. Of floats, only the exponents are."""

    name = "ans"
    format_version = 1
    _blocks: ClassVar = {"encode": BlockPerChunk(256, 1), "decode": BlockPerChunk(256, 1)}

    @property
    def _item(self) -> ItemType:
        item = super()._item
        return item if item.is_float else BYTES

    def _variant(self) -> str:
        """The bytes in a unit. 8-bit floats go in pairs."""
        return str(max(self._item.nbytes, 2) if self._item.is_float else 1)

    def _suits_blocks(self, step: str, decoded: Batch) -> bool:
        return decoded.data.size >= len(decoded) * STRANDED_NBYTES or super()._suits_blocks(step, decoded)
