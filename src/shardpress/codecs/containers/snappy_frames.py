"""Framed Snappy, whose records each carry a CRC-32C."""

from dataclasses import dataclass
from pathlib import Path

import cramjam

from shardpress.codecs.batch import Status
from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.blocks import Blocks
from shardpress.cuda.device import HostBytes

STREAM_IDENTIFIER = b"\xff\x06\x00\x00sNaPpY"
DATA_TYPES = (0, 1)  # encoded, stored
HEADER_NBYTES = CHECKSUM_NBYTES = 4

_SOURCE = Path(__file__).with_suffix(".cu")


@dataclass(frozen=True)
class SnappyFrames(Blocks):
    """On the CPU, the library takes each record as a stream of its own."""

    name = "snappy-frames"
    suffix = ".sz"
    max_chunk_size = 64 << 10

    def head(self, chunk_size: int) -> bytes:
        return STREAM_IDENTIFIER

    def max_record_size(self, chunk_size: int) -> int:
        return HEADER_NBYTES + CHECKSUM_NBYTES + chunk_size

    def record_ends(self, data: memoryview, next_size: int) -> list[int]:
        return [HEADER_NBYTES + int.from_bytes(data[1:HEADER_NBYTES], "little")]

    def _kernels(self) -> tuple[Path, str]:
        return _SOURCE, "snappy_frames"

    def _encode_record(self, codec: Codec, chunk: HostBytes, slot: HostBytes, room: HostBytes) -> int:
        record = slot[len(STREAM_IDENTIFIER) : cramjam.snappy.compress_into(chunk, slot)]
        room[: record.size] = record
        return record.size

    def _decode_record(self, codec: Codec, record: HostBytes, slot: HostBytes) -> int | Status:
        rest_nbytes, kind = divmod(int.from_bytes(record[:HEADER_NBYTES].data, "little"), 256)
        if kind not in DATA_TYPES or rest_nbytes < CHECKSUM_NBYTES or HEADER_NBYTES + rest_nbytes != record.size:
            return Status.CORRUPT
        try:
            return int(cramjam.snappy.decompress_into(STREAM_IDENTIFIER + record.tobytes(), slot))
        except cramjam.DecompressionError:
            return Status.CORRUPT
