"""Deflate, bare or wrapped: our kernels on the GPU, libdeflate and zlib on the CPU."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.codec import BlockPerChunk
from shardpress.codecs.deflate import on_cpu
from shardpress.codecs.deflate.on_cpu import Wrapper
from shardpress.codecs.lz import LzCodec
from shardpress.cuda.device import HostBytes, Kernel

_ENCODE_SOURCE = Path(__file__).with_name("encode.cu")


@dataclass(frozen=True, kw_only=True)
class Deflate(LzCodec):
    """A chunk is one stream of RFC 1951, with no header and no checksum."""

    level: int = 3

    name = "deflate"
    format_version = 1
    max_chunk_size = 16 << 20
    _container = "bgzf"
    _wrapper: ClassVar[Wrapper] = Wrapper.NONE
    _chain_depths = (1, 1, 1, 2, 4, 6, 10, 16, 32)  # a short window keeps chains short, and in the cache
    _deep_match_nbytes = 3
    _finder = (_ENCODE_SOURCE, "deflate_parse")
    _write_kernel = Kernel(_ENCODE_SOURCE, "deflate_write", threads=128, items_per_block=4)
    _decode_kernel = Kernel(Path(__file__).with_name("decode.cu"), "deflate_decode", threads=128, items_per_block=4)
    _blocks: ClassVar = {"encode": BlockPerChunk(512, 4)}

    def max_encoded_size(self, size: int) -> int:
        return size + size // 256 + 64

    def _variant(self) -> int:
        return self._wrapper

    def _encode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int:
        return on_cpu.encode(chunk, slot, self._wrapper, self.level)

    def _decode(self, chunks: Batch, out: Output) -> None:
        if chunks._device.runs_kernels:
            super()._decode(chunks, out)
            return
        limits = self.max_chunk_size, self.max_encoded_size(self.max_chunk_size)
        for row in on_cpu.decode_usual(chunks, out, self._wrapper, *limits).tolist():
            super()._decode(chunks._part(slice(row, row + 1)), out._part(slice(row, row + 1)))

    def _decode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int | Status:
        return on_cpu.decode(chunk, slot[: self.max_chunk_size], self._wrapper)


@dataclass(frozen=True, kw_only=True)
class Zlib(Deflate):
    """A chunk is one stream of RFC 1950, with its Adler-32."""

    name = "zlib"
    _wrapper = Wrapper.ZLIB


@dataclass(frozen=True, kw_only=True)
class Gzip(Deflate):
    """A chunk is encoded as one member of RFC 1952, with its CRC-32. Any run of members decodes."""

    name = "gzip"
    _wrapper = Wrapper.GZIP


@dataclass(frozen=True, kw_only=True)
class BgzfMember(Gzip):
    """A gzip member with BGZF's header. Only the BGZF container may use it, since that keeps chunks small enough."""

    _wrapper = Wrapper.BGZF


@dataclass(frozen=True, kw_only=True)
class DeflatePiece(Deflate):
    """Deflate blocks that others can follow, for a file of one member. Its levels search about as far as gzip's."""

    _wrapper = Wrapper.PIECE
    _chain_depths = (1, 1, 1, 8, 32, 128, 192, 256, 512)

    def _encode_chunk(self, chunk: HostBytes, slot: HostBytes) -> int:
        return on_cpu.encode_piece(chunk, slot, self.level)
