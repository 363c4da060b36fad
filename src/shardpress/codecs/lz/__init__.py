"""What the LZ codecs share: levels, the match finders and the sequence copier."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from shardpress.codecs.batch import SLOT_ALIGNMENT, Batch, Output, Status
from shardpress.codecs.codec import LEVELS, BlockPerChunk, Codec, check_level, map_chunks, scratch_share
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
    _decode_kernel: ClassVar[Kernel]
    _decode_blocks: ClassVar[BlockPerChunk | None] = None

    def __post_init__(self) -> None:
        check_level(self.name, self.level)

    def scratch_size(self, count: int, chunk_size: int) -> int:
        return count * self._scratch_per_chunk(chunk_size)

    @property
    def _chain_depth(self) -> int:
        return self._chain_depths[LEVELS.index(self.level)]

    def _variant(self) -> int:
        """The last argument of the kernels that write and read the format, if they have one."""
        return 0

    def _scratch_per_chunk(self, chunk_size: int) -> int:
        links_nbytes = LINK_NBYTES * min(chunk_size, FINDER_MAX_NBYTES) if self._chain_depth > 1 else 0
        return round_up(links_nbytes, SLOT_ALIGNMENT)

    def _launch_encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        source, prefix = self._finder
        kernel = Kernel(source, f"{prefix}_{PARSERS.get(self.level, 'deep')}", FINDER_THREADS)
        chunks._device.launch(kernel, len(chunks), self._encode_arguments(chunks, out, scratch))

    def _launch_decode(self, chunks: Batch, out: Output) -> None:
        kernel = _for_batch(self._decode_kernel, self._decode_blocks, chunks)
        chunks._device.launch(kernel, len(chunks), [*chunks._arguments(), *out._output_arguments(), self._variant()])

    def _encode_arguments(self, chunks: Batch, out: Output, scratch: Array) -> list[int]:
        return [*chunks._arguments(), *out._output_arguments(), *scratch_share(chunks, scratch), self._chain_depth]

    def _encode_on_cpu(self, chunks: Batch, out: Output) -> None:
        map_chunks(self._encode_if_room, chunks, out, self.max_chunk_size)

    def _decode_on_cpu(self, chunks: Batch, out: Output) -> None:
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


class TwoStageCodec(LzCodec):
    """Its parse waits in scratch for a second kernel, which entropy-codes it."""

    _write_kernel: ClassVar[Kernel]
    _write_blocks: ClassVar[BlockPerChunk] = BlockPerChunk(512, 4)
    _deep_match_nbytes: ClassVar[int] = MIN_MATCH_NBYTES
    """The shortest match of the levels that follow chains."""

    def _scratch_per_chunk(self, chunk_size: int) -> int:
        shortest = self._deep_match_nbytes if self._chain_depth > 1 else MIN_MATCH_NBYTES
        per_byte = -(-PARSED_SEQUENCE_NBYTES // shortest)
        return super()._scratch_per_chunk(chunk_size) + per_byte * round_up(chunk_size, PARSED_UNIT_NBYTES)

    def _launch_encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        super()._launch_encode(chunks, out, scratch)
        arguments = [*self._encode_arguments(chunks, out, scratch), self._variant()]
        chunks._device.launch(_for_batch(self._write_kernel, self._write_blocks, chunks), len(chunks), arguments)


def _for_batch(kernel: Kernel, blocks: BlockPerChunk | None, chunks: Batch) -> Kernel:
    return blocks.of(kernel) if blocks and blocks.suits(chunks) else kernel
