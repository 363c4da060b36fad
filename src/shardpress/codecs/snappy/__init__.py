"""Raw Snappy: our kernels on the GPU, the `snap` library on the CPU."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import cramjam

from shardpress.codecs.batch import Status
from shardpress.codecs.codec import BlockPerChunk
from shardpress.codecs.lz import LzCodec
from shardpress.cuda.device import HostBytes, Kernel


@dataclass(frozen=True, kw_only=True)
class Snappy(LzCodec):
    """A chunk is its size and then its elements, with no frame. The CPU's encoder has only one level."""

    level: int = 1

    name = "snappy"
    format_version = 1
    max_chunk_size = 4 << 20
    _container = "snappy-frames"
    _finder = (Path(__file__).with_name("encode.cu"), "snappy_encode")
    _decode_kernel = Kernel(Path(__file__).with_name("decode.cu"), "snappy_decode", threads=64, items_per_block=2)
    _blocks: ClassVar = {"decode": BlockPerChunk(512, 8)}

    def max_encoded_size(self, size: int) -> int:
        return size + size // 6 + 32

    def _encode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int:
        return int(cramjam.snappy.compress_raw_into(chunk, slot))

    def _decode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int | Status:
        try:
            return int(cramjam.snappy.decompress_raw_into(chunk, slot[: self.max_chunk_size]))
        except cramjam.DecompressionError:
            return Status.CORRUPT
