"""Chunks through libzstd, with the bounds that its Python binding leaves to the caller."""

import threading

import zstandard

from shardpress.codecs.batch import Status
from shardpress.codecs.zstd.frames import WINDOW_AT, Frame, frames_of
from shardpress.cuda.device import HostBytes
from shardpress.errors import DamageError

SMALLEST_WINDOW_LOG = 10
BLOCK_LOG = 17


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.compressors: dict[tuple[int, bool], zstandard.ZstdCompressor] = {}
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def encode(chunk: HostBytes, slot: HostBytes, level: int, *, has_checksum: bool) -> int:
    if (level, has_checksum) not in _contexts.compressors:
        _contexts.compressors[level, has_checksum] = zstandard.ZstdCompressor(level=level, write_checksum=has_checksum)
    frame = _contexts.compressors[level, has_checksum].compress(chunk.data)
    slot.data[: len(frame)] = frame
    return len(frame)


def decode(chunk: HostBytes, slot: HostBytes) -> int | Status:
    written = 0
    try:
        for frame in frames_of(chunk.data):
            if frame.header.dictionary_id:
                return Status.NEEDS_DICTIONARY
            content = _content_of(frame, slot.size - written)
            if content is None:
                return Status.CORRUPT
            slot.data[written : written + len(content)] = content
            written += len(content)
    except (DamageError, zstandard.ZstdError):
        return Status.CORRUPT
    return written


def _content_of(frame: Frame, room: int) -> bytes | None:
    """None if there is more than `room`, which also bounds what libzstd allocates."""
    decompressor, content_size = _contexts.decompressor, frame.header.content_size
    if content_size is None:
        content = decompressor.decompress(_with_window_for(frame, room), max_output_size=room + 1)
    elif content_size == 0:
        # `decompress` would take the header's word for it.
        return None if decompressor.stream_reader(frame.data).read(1) else b""
    elif content_size <= room:
        content = decompressor.decompress(frame.data)
    else:
        return None
    return content if len(content) <= room else None


def _with_window_for(frame: Frame, room: int) -> bytearray:
    """No match reaches further than the content is long, so a larger window is only memory."""
    data = bytearray(frame.data)
    data[WINDOW_AT] = min(data[WINDOW_AT], (max(room.bit_length(), BLOCK_LOG) - SMALLEST_WINDOW_LOG) << 3)
    return data
