"""The LZ4 frame format, with independent blocks, as `lz4 -d` reads it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.codec import Codec, level_of
from shardpress.codecs.containers.blocks import Blocks
from shardpress.codecs.containers.together import convert_together
from shardpress.codecs.lz import LzCodec
from shardpress.cuda.device import HostBytes

if TYPE_CHECKING:
    import xxhash

MAGIC = bytes.fromhex("04224d18")
# By the largest block: the flags (version 1, independent blocks), the block size code and their checksum.
DESCRIPTORS = {
    64 << 10: bytes.fromhex("604082"),
    256 << 10: bytes.fromhex("6050fb"),
    1 << 20: bytes.fromhex("606051"),
    4 << 20: bytes.fromhex("607073"),
}
END_MARK = bytes(4)
HEADER_NBYTES = CHECKSUM_NBYTES = 4
STORED_FLAG = 1 << 31
WINDOW_NBYTES = 64 << 10  # of linked blocks

_SOURCE = Path(__file__).with_suffix(".cu")


def xxh32(data: bytes | memoryview = b"") -> "xxhash.xxh32":
    import xxhash  # only single files need it

    return xxhash.xxh32(data)


def checksum_of(hasher: "xxhash.xxh32") -> bytes:
    return hasher.intdigest().to_bytes(CHECKSUM_NBYTES, "little")


@dataclass(frozen=True)
class Lz4Frame(Blocks):
    has_checksums: bool = False
    """After each block. Only single files have them, and those write a head of their own."""

    name = "lz4-frame"
    suffix = ".lz4"
    max_chunk_size = max(DESCRIPTORS)

    def head(self, chunk_size: int) -> bytes:
        return MAGIC + DESCRIPTORS[min(limit for limit in DESCRIPTORS if limit >= chunk_size)]

    def tail(self) -> bytes:
        return END_MARK

    def max_record_size(self, chunk_size: int) -> int:
        return HEADER_NBYTES + chunk_size + self.has_checksums * CHECKSUM_NBYTES

    def record_ends(self, data: memoryview, next_size: int) -> list[int]:
        return [self.max_record_size(int.from_bytes(data[:HEADER_NBYTES], "little") % STORED_FLAG)]

    def intact_payload(self, record: HostBytes) -> tuple[HostBytes, bool] | None:
        """Return a record's payload and whether that is stored as it is, or None if its size or checksum is wrong."""
        header = int.from_bytes(record[:HEADER_NBYTES].data, "little")
        end = HEADER_NBYTES + header % STORED_FLAG
        payload = record[HEADER_NBYTES:end]
        is_intact = end <= record.size and record[end:].tobytes() == self._trailer(payload)
        return (payload, header >= STORED_FLAG) if is_intact else None

    def _kernels(self) -> tuple[Path, str]:
        return _SOURCE, "lz4_checked_frame" if self.has_checksums else "lz4_frame"

    def _trailer(self, payload: HostBytes) -> bytes:
        return checksum_of(xxh32(payload.data)) if self.has_checksums else b""

    def _encode_together(self, codec: Codec, chunks: Batch, encoded: Output) -> bool:
        is_fast = level_of(codec) == 1 and not self.has_checksums  # the other levels are slow enough to share the GIL
        return is_fast and convert_together("encode_lz4_record", chunks, encoded)

    def _decode_together(self, records: Batch, out: Output) -> bool:
        return not self.has_checksums and convert_together("decode_lz4_record", records, out)

    def _encode_record(self, codec: Codec, chunk: HostBytes, slot: HostBytes, room: HostBytes) -> int:
        block = slot[: cast(LzCodec, codec)._encode_chunk(chunk, slot)]
        payload, flag = (block, 0) if block.size < chunk.size else (chunk, STORED_FLAG)
        end, size = HEADER_NBYTES + payload.size, self.max_record_size(payload.size)
        room.data[:HEADER_NBYTES] = (payload.size | flag).to_bytes(HEADER_NBYTES, "little")
        room[HEADER_NBYTES:end] = payload
        room.data[end:size] = self._trailer(payload)
        return size

    def _decode_record(self, codec: Codec, record: HostBytes, slot: HostBytes) -> int | Status:
        if not (found := self.intact_payload(record)):
            return Status.CORRUPT
        payload, is_stored = found
        if not is_stored:
            return cast(LzCodec, codec)._decode_chunk(payload, slot)
        if payload.size > slot.size:
            return Status.CORRUPT
        slot[: payload.size] = payload
        return payload.size
