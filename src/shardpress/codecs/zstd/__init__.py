"""Zstandard frames: our kernels on the GPU, libzstd on the CPU."""

from dataclasses import dataclass
from pathlib import Path

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.lz import LzCodec
from shardpress.cuda.device import Array, HostBytes, Kernel

PARSED_UNIT_NBYTES = 32

_ENCODE_SOURCE = Path(__file__).with_name("encode.cu")
_WRITE = Kernel(_ENCODE_SOURCE, "zstd_write", threads=128, items_per_block=4)


@dataclass(frozen=True, kw_only=True)
class Zstd(LzCodec):
    """A chunk is encoded as one frame. Any run of frames decodes, unless it needs a dictionary."""

    level: int = 3

    name = "zstd"
    format_version = 1
    max_chunk_size = 16 << 20
    _container = "zstd-frames"
    _decode_kernel = Kernel(Path(__file__).with_name("decode.cu"), "zstd_decode", threads=128, items_per_block=4)

    def max_encoded_size(self, size: int) -> int:
        return size + size // 256 + 64

    def _scratch_per_chunk(self, chunk_size: int) -> int:
        return super()._scratch_per_chunk(chunk_size) + 2 * (chunk_size + -chunk_size % PARSED_UNIT_NBYTES)

    def _launch_encode(self, chunks: Batch, out: Output, scratch: Array) -> None:
        arguments = self._encode_arguments(chunks, out, scratch)
        chunks._device.launch(self._finder_kernel(_ENCODE_SOURCE, "zstd_parse"), len(chunks), arguments)
        chunks._device.launch(_WRITE, len(chunks), arguments)

    def _encode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int:
        from shardpress.codecs.zstd import on_cpu

        return on_cpu.encode(chunk, slot, self.level)

    def _decode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int | Status:
        from shardpress.codecs.zstd import on_cpu

        return on_cpu.decode(chunk, slot[: self.max_chunk_size])
