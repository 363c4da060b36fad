"""Zstandard frames: our kernels on the GPU, libzstd on the CPU."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.codec import BlockPerChunk
from shardpress.codecs.lz import LzCodec
from shardpress.codecs.zstd import long_frames
from shardpress.cuda.device import Array, HostBytes, Kernel

_ENCODE_SOURCE = Path(__file__).with_name("encode.cu")


@dataclass(frozen=True, kw_only=True)
class Zstd(LzCodec):
    """A chunk is encoded as one frame. Any run of frames decodes, unless it needs a dictionary."""

    level: int = 3

    name = "zstd"
    format_version = 1
    max_chunk_size = 16 << 20
    _container = "zstd-frames"
    _finder = (_ENCODE_SOURCE, "zstd_parse")
    _write_kernel = Kernel(_ENCODE_SOURCE, "zstd_write", threads=128, items_per_block=4)
    _decode_kernel = Kernel(Path(__file__).with_name("decode.cu"), "zstd_decode", threads=128, items_per_block=4)
    _blocks: ClassVar = {"encode": BlockPerChunk(512, 4), "decode": BlockPerChunk(64, 8)}

    @property
    def _long_chunk_size(self) -> int:
        """Twice the window of `zstd -3`, or of `zstd -9`. Such frames come within 1% of its size on whole files."""
        return (8 if self.level == 9 else 4) << 20

    def max_encoded_size(self, size: int) -> int:
        return size + size // 256 + 64

    def scratch_size(self, count: int, chunk_size: int) -> int:
        if chunk_size > long_frames.SHORT_NBYTES:
            return count * long_frames.encoding_scratch_size(self.level, chunk_size)
        return super().scratch_size(count, chunk_size)

    def _decoding_scratch_size(self, chunk_size: int) -> int:
        return long_frames.decoding_scratch_size(chunk_size) if chunk_size > long_frames.PLANNED_NBYTES else 0

    def _encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        if chunks._device.runs_kernels:
            super()._encode(chunks, out, scratch)
            long_frames.encode(self.level, self._variant(), chunks, out, scratch)
            return
        from shardpress.codecs.zstd import on_cpu

        if isinstance(self, ZstdPiece) or not on_cpu.encode_together(self, chunks, out):
            super()._encode(chunks, out, scratch)

    def _decode(self, chunks: Batch, out: Output) -> None:
        self._decode_with(chunks, out, None)

    def _decode_with(self, chunks: Batch, out: Output, scratch: Array) -> None:
        if chunks._device.runs_kernels:
            has_decoded_most = long_frames.decode(chunks, out, scratch)
            self._launch("decode", self._decode_kernel, chunks, out, has_decoded_most)
            return
        from shardpress.codecs.zstd import on_cpu

        if not on_cpu.decode_together(self, chunks, out):
            super()._decode(chunks, out)

    def _encode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int:
        from shardpress.codecs.zstd import on_cpu

        return on_cpu.encode(self, chunk, slot)

    def _decode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int | Status:
        from shardpress.codecs.zstd import on_cpu

        return on_cpu.decode(chunk, slot[: self.max_chunk_size])


@dataclass(frozen=True, kw_only=True)
class ChecksummedZstd(Zstd):
    """Zstandard whose frames each end in their content's checksum, for files that have no index."""

    def _variant(self) -> int:
        return 1


@dataclass(frozen=True, kw_only=True)
class ZstdPiece(Zstd):
    """Zstandard blocks that can follow any others, since they inherit nothing. They make up a file of one frame."""

    def _variant(self) -> int:
        return 2

    def _encode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int:
        from shardpress.codecs.zstd import on_cpu

        return on_cpu.encode_piece(self, chunk, slot)
