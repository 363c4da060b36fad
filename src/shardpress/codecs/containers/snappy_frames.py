"""Framed Snappy, whose records each carry a CRC-32C."""

from dataclasses import dataclass
from pathlib import Path

import cramjam
import numpy as np

from shardpress.codecs.batch import Batch, Output, Status, split_sizes, starts_of
from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.blocks import Blocks
from shardpress.cuda.device import Array, HostBytes

STREAM_IDENTIFIER = b"\xff\x06\x00\x00sNaPpY"
STORED = 1
DATA_TYPES = (0, STORED)  # the first is encoded
VARINT_NBYTES = 5
HEADER_NBYTES = CHECKSUM_NBYTES = 4

_SOURCE = Path(__file__).with_suffix(".cu")


@dataclass(frozen=True)
class SnappyFrames(Blocks):
    """On the CPU, the library takes a usual batch as one stream, and any other record as a stream of its own."""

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

    def _encode_together(self, codec: Codec, chunks: Batch, encoded: Output) -> bool:
        """The library cuts a stream into the largest chunks, so the batch must be cut alike."""
        data = _end_to_end(chunks, chunks.sizes)
        if data is None or not np.array_equal(chunks.sizes, split_sizes(data.size, self.max_chunk_size)):
            return False
        rest = memoryview(cramjam.snappy.compress(data))[len(STREAM_IDENTIFIER) :]
        for index, at in enumerate(encoded.offsets.tolist()):
            [size] = self.record_ends(rest, 0)
            encoded.data.data[at : at + size], encoded.sizes[index], rest = rest[:size], size, rest[size:]
        encoded.statuses[:] = Status.OK
        return not rest

    def _decode_together(self, records: Batch, out: Output) -> bool:
        data, slots = _end_to_end(records, records.sizes), _end_to_end(out, out.capacities)
        if data is None or slots is None or list(map(_declared_size, records)) != out.capacities.tolist():
            return False
        try:
            cramjam.snappy.decompress_into(STREAM_IDENTIFIER + data.data, slots)
        except cramjam.DecompressionError:
            return False
        out.sizes[:], out.statuses[:] = out.capacities, Status.OK
        return True

    def _encode_record(self, codec: Codec, chunk: HostBytes, slot: HostBytes, room: HostBytes) -> int:
        record = slot[len(STREAM_IDENTIFIER) : cramjam.snappy.compress_into(chunk, slot)]
        room[: record.size] = record
        return record.size

    def _decode_record(self, codec: Codec, record: HostBytes, slot: HostBytes) -> int | Status:
        if _declared_size(record) is None:
            return Status.CORRUPT
        try:
            return int(cramjam.snappy.decompress_into(STREAM_IDENTIFIER + record.tobytes(), slot))
        except cramjam.DecompressionError:
            return Status.CORRUPT


def _end_to_end(batch: Batch, sizes: Array) -> HostBytes | None:
    """The ranges of those sizes as one, if they follow each other from the start of the buffer."""
    are_joined = batch._are_inside(sizes).all() and np.array_equal(batch.offsets, starts_of(sizes))
    return batch.data[: sizes.sum()] if are_joined else None


def _declared_size(record: HostBytes) -> int | None:
    """Return None unless it is exactly one record of data."""
    rest_nbytes, kind = divmod(int.from_bytes(record[:HEADER_NBYTES].data, "little"), 256)
    if kind not in DATA_TYPES or rest_nbytes < CHECKSUM_NBYTES or HEADER_NBYTES + rest_nbytes != record.size:
        return None
    payload, size = record.data[HEADER_NBYTES + CHECKSUM_NBYTES :], 0
    for place, byte in enumerate(payload[:VARINT_NBYTES]):
        size |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            break
    return len(payload) if kind == STORED else size
