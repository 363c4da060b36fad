"""Chunks through libzstd, with the bounds that its Python binding leaves to the caller."""

import threading
from operator import attrgetter
from typing import Any, cast

import numpy as np
import zstandard

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.zstd import Zstd
from shardpress.codecs.zstd.frames import WINDOW_AT, Frame, frames_of
from shardpress.cuda.device import HostBytes, address_of
from shardpress.errors import DamageError
from shardpress.native.steps import Numbers, for_each
from shardpress.sizes import MIB

MOST_NBYTES = 32 * MIB
SMALLEST_WINDOW_LOG = 10
BLOCK_LOG = 17
BATCH_FEATURES = {"multi_compress_to_buffer", "multi_decompress_to_buffer"}


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.compressors: dict[Zstd, zstandard.ZstdCompressor] = {}
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def _compressor_for(codec: Zstd) -> zstandard.ZstdCompressor:
    if codec not in _contexts.compressors:
        _contexts.compressors[codec] = zstandard.ZstdCompressor(codec.level, write_checksum=bool(codec._variant()))
    return _contexts.compressors[codec]


def encode_together(codec: Zstd, chunks: Batch, out: Output) -> bool:
    """Encode a batch with one turn at the GIL. Return False if it is no ordinary one, and must go chunk by chunk."""
    sizes = chunks.sizes.view(np.int64)
    if not (_is_ordinary(chunks, out, sizes) and sizes.max() <= codec.max_chunk_size):
        return False
    if (out.capacities < codec.max_encoded_size(cast(int, sizes))).any():
        return False
    _place(_compressor_for(codec).multi_compress_to_buffer(_segments_of(chunks)), out)
    return True


def decode_together(codec: Zstd, chunks: Batch, out: Output) -> bool:
    """Decode a batch likewise, if each chunk is one valid frame that declares its size."""
    if not chunks._are_inside(chunks.sizes).all():
        return False
    sizes = for_each("measure_zstd_frame", len(chunks), chunks._addresses(), chunks.sizes)
    if not (_is_ordinary(chunks, out, sizes) and (sizes <= np.minimum(out.capacities, codec.max_chunk_size)).all()):
        return False
    if chunks.sizes.max() > codec.max_encoded_size(codec.max_chunk_size):
        return False
    try:
        _place(_contexts.decompressor.multi_decompress_to_buffer(_segments_of(chunks), sizes.tobytes()), out)
    except zstandard.ZstdError:
        return False
    return True


def _is_ordinary(chunks: Batch, out: Output, decoded_sizes: Numbers) -> bool:
    """Whether it has several chunks, none of them empty or out of bounds, and is small enough to be held twice."""
    if not BATCH_FEATURES.issubset(zstandard.backend_features):  # as in builds on the system's libzstd, or on CFFI
        return False
    are_inside = chunks._are_inside(chunks.sizes) & out._are_inside(out.capacities)
    return len(chunks) > 1 and bool((are_inside & (decoded_sizes > 0)).all() and decoded_sizes.sum() <= MOST_NBYTES)


def _segments_of(chunks: Batch) -> zstandard.BufferWithSegments:
    table = np.stack([chunks.offsets.view(np.int64), chunks.sizes.view(np.int64)], axis=1)
    return zstandard.BufferWithSegments(chunks.data.data, table.tobytes())


def _place(results: Any, out: Output) -> None:
    """Copy the results into their slots. They lie end to end in a few buffers, so only those are looked up."""
    segments = list(results)
    offsets, out.sizes[:] = np.array(list(map(attrgetter("offset"), segments))), list(map(len, segments))
    buffers = np.array([address_of(np.frombuffer(segments[first], np.uint8)) for first in np.flatnonzero(offsets == 0)])
    for_each("copy_chunk", len(out), out._addresses(), buffers[np.cumsum(offsets == 0) - 1] + offsets, out.sizes)
    out.statuses[:] = Status.OK


def encode(codec: Zstd, chunk: HostBytes, slot: HostBytes) -> int:
    frame = _compressor_for(codec).compress(chunk.data)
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
