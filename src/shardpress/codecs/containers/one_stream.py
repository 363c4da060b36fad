"""Records that together are the blocks of one gzip member or one Zstandard frame. They are only ever written."""

from dataclasses import asdict, dataclass

from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.end_to_end import EndToEnd
from shardpress.codecs.deflate import DeflatePiece
from shardpress.codecs.zstd import ZstdPiece


@dataclass(frozen=True)
class OneMember(EndToEnd):
    name = "one-member"
    suffix = ".gz"
    max_chunk_size = 4 << 20  # what the match finder takes at once

    def head(self, chunk_size: int) -> bytes:
        return bytes.fromhex("1f8b0800 00000000 00ff")

    def tail(self) -> bytes:
        """An empty last block."""
        return b"\3\0"

    def max_record_size(self, chunk_size: int) -> int:
        return DeflatePiece().max_encoded_size(chunk_size)

    def _record_codec(self, codec: Codec) -> Codec:
        return DeflatePiece(**asdict(codec))


@dataclass(frozen=True)
class OneFrame(EndToEnd):
    name = "one-frame"
    suffix = ".zst"
    max_chunk_size = ZstdPiece.max_chunk_size

    def tail(self) -> bytes:
        """An empty last block."""
        return b"\1\0\0"

    def max_record_size(self, chunk_size: int) -> int:
        return ZstdPiece().max_encoded_size(chunk_size)

    def _record_codec(self, codec: Codec) -> Codec:
        return ZstdPiece(**asdict(codec))
