"""Runs, dictionaries, divisors and decimals, chosen for each chunk, above the tiles of `bitpack`."""

from dataclasses import dataclass
from typing import ClassVar

from shardpress.codecs.batch import Batch
from shardpress.codecs.codec import BlockPerChunk, check_level, scratch_share
from shardpress.codecs.numeric import NumericCodec
from shardpress.cuda.device import Array
from shardpress.sizes import round_up

ENTROPY_LEVEL = 2
ROW_LENGTH = 512


@dataclass(frozen=True, kw_only=True)
class Cascaded(NumericCodec):
    level: int = 1
    """From 2 up, there is an entropy stage. A decoder does not need it."""

    name = "cascaded"
    format_version = 1
    _blocks: ClassVar = {"decode": BlockPerChunk(128, 3)}

    def __post_init__(self) -> None:
        super().__post_init__()
        check_level(self.name, self.level)

    def scratch_size(self, count: int, chunk_size: int) -> int:
        """A symbol for each item waits there, since rANS encodes from the end."""
        items = -(-chunk_size // self._item.nbytes)
        return count * round_up(items, ROW_LENGTH) if self._has_entropy_stage else 0

    @property
    def _has_entropy_stage(self) -> bool:
        return self.level >= ENTROPY_LEVEL

    def _encoder_arguments(self, chunks: Batch, scratch: Array) -> list[int]:
        return [*scratch_share(chunks, scratch), self._has_entropy_stage]

    def _cpu_options(self) -> list[int]:
        return ["uint" not in self._item.name, self._has_entropy_stage]
