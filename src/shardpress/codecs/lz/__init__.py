"""What the LZ codecs share: levels, the match finders and the sequence copier."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from shardpress.codecs.batch import SLOT_ALIGNMENT, Batch, Output, Status
from shardpress.codecs.codec import LEVELS, Codec, check_level, map_chunks, scratch_share
from shardpress.cuda.device import Array, HostBytes, Kernel
from shardpress.sizes import round_up

PARSERS = {1: "greedy", 2: "light", 3: "usual"}  # in levels.cuh; the other levels use "deep"
FINDER_THREADS = 256
FINDER_MAX_NBYTES = 4 << 20
LINK_NBYTES = 2
MIN_MATCH_NBYTES = 4
PARSED_SEQUENCE_NBYTES = 8
PARSED_UNIT_NBYTES = 32


@dataclass(frozen=True, kw_only=True)
class LzCodec(Codec):
    level: int
    """From 1, the fastest, to 9, the densest. A decoder does not need it."""

    _chain_depths: ClassVar[tuple[int, ...]] = (1, 1, 1, 2, 3, 4, 5, 6, 8)
    """How many candidates each level tries at a position. Deeper chains gain under 1% and wait for memory."""
    _finder: ClassVar[tuple[Path, str]]
    """The source of the kernels that parse, and what their names begin with."""
    _write_kernel: ClassVar[Kernel | None] = None
    """If there is one, the parse waits in scratch for it to entropy-code. If not, the parser writes the format."""
    _decode_kernel: ClassVar[Kernel]
    _deep_match_nbytes: ClassVar[int] = MIN_MATCH_NBYTES
    """The shortest match of the levels that follow chains."""

    def __post_init__(self) -> None:
        check_level(self.name, self.level)

    def scratch_size(self, count: int, chunk_size: int) -> int:
        has_chains = self._chain_depth > 1
        nbytes = round_up(LINK_NBYTES * min(chunk_size, FINDER_MAX_NBYTES), SLOT_ALIGNMENT) if has_chains else 0
        if self._write_kernel:
            shortest = self._deep_match_nbytes if has_chains else MIN_MATCH_NBYTES
            nbytes += -(-PARSED_SEQUENCE_NBYTES // shortest) * round_up(chunk_size, PARSED_UNIT_NBYTES)
        return count * nbytes

    @property
    def _chain_depth(self) -> int:
        return self._chain_depths[LEVELS.index(self.level)]

    def _variant(self) -> int:
        """The last argument of the kernels that write and read the format, if they have one."""
        return 0

    def _encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        if not chunks._device.runs_kernels:
            map_chunks(self._encode_if_room, chunks, out, self.max_chunk_size)
            return
        (source, prefix), arguments = self._finder, (*scratch_share(chunks, scratch), self._chain_depth)
        finder = Kernel(source, f"{prefix}_{PARSERS.get(self.level, 'deep')}", FINDER_THREADS)
        self._launch("parse", finder, chunks, out, *arguments)
        if self._write_kernel:
            self._launch("encode", self._write_kernel, chunks, out, *arguments, self._variant())

    def _decode(self, chunks: Batch, out: Output) -> None:
        if chunks._device.runs_kernels:
            self._launch("decode", self._decode_kernel, chunks, out, self._variant())
        else:
            map_chunks(self._decode_chunk, chunks, out, self.max_encoded_size(self.max_chunk_size))

    def _encode_if_room(self, chunk: HostBytes, slot: HostBytes) -> int | Status:
        if slot.size < self.max_encoded_size(chunk.size):
            return Status.OUTPUT_TOO_SMALL
        return self._encode_chunk(chunk, slot)

    @abstractmethod
    def _encode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int:
        """On the CPU: the encoded size."""

    @abstractmethod
    def _decode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int | Status:
        """On the CPU: the decoded size, or why there is none."""
