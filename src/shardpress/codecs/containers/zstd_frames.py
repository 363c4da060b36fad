"""Zstandard frames end to end, one for each chunk, as `zstd -d` reads them."""

from dataclasses import asdict, dataclass

from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.end_to_end import EndToEnd
from shardpress.codecs.zstd import ChecksummedZstd, Zstd
from shardpress.codecs.zstd.frames import first_frame

# The magic, a header that says one segment of 0 bytes, and a last raw block of 0 bytes.
EMPTY_FRAME = bytes.fromhex("28b52ffd 2000 010000")


@dataclass(frozen=True)
class ZstdFrames(EndToEnd):
    has_checksums: bool = False

    name = "zstd-frames"
    suffix = ".zst"
    max_chunk_size = Zstd.max_chunk_size

    def tail(self) -> bytes:
        """Return an empty frame, since a shard may have no chunks, and `zstd -d` refuses empty input."""
        return EMPTY_FRAME

    def max_record_size(self, chunk_size: int) -> int:
        return Zstd().max_encoded_size(chunk_size)

    def record_ends(self, data: memoryview, next_size: int) -> list[int]:
        return [len(first_frame(data).data)]

    def _record_codec(self, codec: Codec) -> Codec:
        return ChecksummedZstd(**asdict(codec)) if self.has_checksums else codec
