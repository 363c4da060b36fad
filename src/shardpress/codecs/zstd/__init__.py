"""Zstandard frames: our kernels on the GPU, libzstd on the CPU."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.codec import BlockPerChunk
from shardpress.codecs.lz import LzCodec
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

    def max_encoded_size(self, size: int) -> int:
        return size + size // 256 + 64

    def _encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        from shardpress.codecs.zstd import on_cpu

        if chunks._device.runs_kernels or not on_cpu.encode_together(self, chunks, out):
            super()._encode(chunks, out, scratch)

    def _decode(self, chunks: Batch, out: Output) -> None:
        from shardpress.codecs.zstd import on_cpu

        if chunks._device.runs_kernels or not on_cpu.decode_together(self, chunks, out):
            super()._decode(chunks, out)

    def _encode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int:
        from shardpress.codecs.zstd import on_cpu

        return on_cpu.encode(self, chunk, slot)

    def _decode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int | Status:
        from shardpress.codecs.zstd import on_cpu

        return on_cpu.decode(chunk, slot[: self.max_chunk_size])


@dataclass(frozen=True, kw_only=True)
class ChecksummedZstd(Zstd):
    """For files that have no index: each frame ends in its content's checksum."""

    def _variant(self) -> int:
        return 1
