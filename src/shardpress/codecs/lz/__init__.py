"""What the LZ codecs share: levels, the match finders and the sequence copier."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from shardpress.codecs.batch import SLOT_ALIGNMENT, Batch, Output
from shardpress.codecs.codec import Codec
from shardpress.cuda.device import Array, Kernel, address_of
from shardpress.errors import UsageError

# For each level: its parser in levels.cuh, and how many candidates it tries at a position.
SEARCHES = {
    1: ("greedy", 1),
    2: ("light", 1),
    3: ("usual", 1),
    4: ("deep", 2),
    5: ("deep", 3),
    6: ("deep", 4),
    7: ("deep", 5),
    8: ("deep", 6),
    9: ("deep", 8),  # deeper chains gain under 1% and wait for memory
}
LEVELS = list(SEARCHES)
FINDER_THREADS = 256
FINDER_MAX_NBYTES = 4 << 20
LINK_NBYTES = 2


def is_level(value: object) -> bool:
    return type(value) is int and value in LEVELS


@dataclass(frozen=True, kw_only=True)
class LzCodec(Codec):
    level: int
    """From 1, the fastest, to 9, the densest. A decoder does not need it."""

    _decode_kernel: ClassVar[Kernel]

    def __post_init__(self) -> None:
        if not is_level(self.level):
            limits = f"a whole number from {LEVELS[0]} to {LEVELS[-1]}"
            raise UsageError(f"the level of {self.name} must be {limits}, not {self.level!r}")

    def scratch_size(self, count: int, chunk_size: int) -> int:
        return count * self._scratch_per_chunk(chunk_size)

    def _scratch_per_chunk(self, chunk_size: int) -> int:
        _, depth = SEARCHES[self.level]
        links_nbytes = LINK_NBYTES * min(chunk_size, FINDER_MAX_NBYTES) if depth > 1 else 0
        return links_nbytes + -links_nbytes % SLOT_ALIGNMENT

    def _launch_decode(self, chunks: Batch, out: Output) -> None:
        chunks._device.launch(self._decode_kernel, len(chunks), chunks._arguments() + out._output_arguments())

    def _finder_kernel(self, source: Path, name: str) -> Kernel:
        parser, _ = SEARCHES[self.level]
        return Kernel(source, f"{name}_{parser}", FINDER_THREADS)

    def _encode_arguments(self, chunks: Batch, out: Output, scratch: Array) -> list[int]:
        """The chunks share the scratch equally."""
        _, depth = SEARCHES[self.level]
        share = scratch.size // max(len(chunks), 1) // SLOT_ALIGNMENT * SLOT_ALIGNMENT if scratch is not None else 0
        return [*chunks._arguments(), *out._output_arguments(), address_of(scratch) if share else 0, share, depth]
