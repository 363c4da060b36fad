"""LZ4 blocks: our kernels on the GPU, liblz4 on the CPU."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import cramjam

from shardpress.codecs.batch import Status
from shardpress.codecs.codec import BlockPerChunk
from shardpress.codecs.lz import LzCodec
from shardpress.cuda.device import HostBytes, Kernel

# The level of liblz4's denser encoder whose ratio is about the kernels'. Level 1 is its fast encoder.
HC_LEVELS = {2: 2, 3: 2, 4: 3, 5: 3, 6: 3, 7: 3, 8: 4, 9: 4}


@dataclass(frozen=True, kw_only=True)
class Lz4(LzCodec):
    """A chunk is one LZ4 block, with no size before it."""

    level: int = 1

    name = "lz4"
    format_version = 1
    max_chunk_size = 4 << 20
    _container = "lz4-frame"
    _finder = (Path(__file__).with_name("encode.cu"), "lz4_encode")
    _decode_kernel = Kernel(Path(__file__).with_name("decode.cu"), "lz4_decode", threads=64, items_per_block=2)
    _blocks: ClassVar = {"decode": BlockPerChunk(512, 8)}

    def max_encoded_size(self, size: int) -> int:
        return size + size // 255 + 16

    def _encode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int:
        options = {"mode": "high_compression", "compression": HC_LEVELS[self.level]} if self.level in HC_LEVELS else {}
        return int(cramjam.lz4.compress_block_into(chunk, slot, store_size=False, **options))

    def _decode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int | Status:
        if not chunk.size:
            return Status.CORRUPT
        slot = slot[: self.max_chunk_size]
        try:
            if int.from_bytes(chunk[:4].tobytes(), "little") <= slot.size:
                # The call below would retry a bad block as one with its size in front; this one does not.
                cramjam.lz4.decompress_block(chunk, output_len=slot.size)
            return int(cramjam.lz4.decompress_block_into(chunk, slot, output_len=slot.size))
        except cramjam.DecompressionError:
            return Status.CORRUPT
