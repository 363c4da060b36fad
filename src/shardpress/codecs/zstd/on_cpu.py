"""Chunks through libzstd, with the bounds that its Python binding leaves to the caller."""

import threading
from operator import attrgetter
from typing import Any, cast

import numpy as np
import zstandard

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.zstd import Zstd
from shardpress.codecs.zstd.frames import SMALLEST_WINDOW_LOG, WINDOW_AT, Frame, first_frame, frames_of, read_header
from shardpress.cuda.device import HostBytes, address_of
from shardpress.errors import DamageError
from shardpress.native.steps import Numbers, for_each
from shardpress.sizes import MIB
from shardpress.untrusted import require

MOST_NBYTES = 32 * MIB
LONG_CHUNK_NBYTES = MIB // 2  # from here on, a turn at the GIL for each chunk costs less than a copy of it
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
    if len(chunks) < 2 or not chunks._are_inside(chunks.sizes).all():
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
    """Whether it has several short chunks, none empty or out of bounds, and is small enough to be held twice."""
    if not BATCH_FEATURES.issubset(zstandard.backend_features):  # as in builds on the system's libzstd, or on CFFI
        return False
    if len(chunks) < 2 or decoded_sizes.sum() > min(MOST_NBYTES, len(chunks) * LONG_CHUNK_NBYTES):
        return False
    return bool((chunks._are_inside(chunks.sizes) & out._are_inside(out.capacities) & (decoded_sizes > 0)).all())


def _segments_of(chunks: Batch) -> "zstandard.BufferWithSegments":  # quoted, as some builds lack the class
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
    slot[: len(frame)] = np.frombuffer(frame, np.uint8)  # NumPy lets go of the GIL for it
    return len(frame)


def encode_piece(codec: Zstd, chunk: HostBytes, slot: HostBytes) -> int:
    """Write blocks that inherit no distances and no tables, and of which none ends the frame.

    libzstd does that for each job of its threads but the first, so the first is made one byte long.
    """
    if codec not in _contexts.compressors:
        options = {"job_size": codec.max_chunk_size, "threads": 1}
        parameters = zstandard.ZstdCompressionParameters.from_level(codec.level, **options)
        _contexts.compressors[codec] = zstandard.ZstdCompressor(compression_params=parameters)
    stream, written = _contexts.compressors[codec].compressobj(), 0
    for job in (chunk[:1], chunk[1:]):
        for blocks in (stream.compress(job.data), stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)):
            skipped = read_header(memoryview(blocks)).nbytes if blocks and not written else 0
            slot[written:][: len(blocks) - skipped] = np.frombuffer(blocks, np.uint8)[skipped:]
            written += len(blocks) - skipped
    return written


def decode(chunk: HostBytes, slot: HostBytes) -> int | Status:
    written = 0
    try:
        for frame in frames_of(chunk.data):
            if frame.header.dictionary_id:
                return Status.NEEDS_DICTIONARY
            if (nbytes := _decode_frame(frame, slot[written:])) is None:
                return Status.CORRUPT
            written += nbytes
    except (DamageError, zstandard.ZstdError):
        return Status.CORRUPT
    return written


def _decode_frame(frame: Frame, slot: HostBytes) -> int | None:
    """Return the content's size, or None if that is over the slot's, which also bounds what libzstd allocates."""
    decompressor, nbytes = _contexts.decompressor, frame.header.content_size
    if nbytes is None:
        content = decompressor.decompress(_with_window_for(frame, slot.size), max_output_size=slot.size + 1)
        if len(content) > slot.size:
            return None
        slot.data[: len(content)] = content
        return len(content)
    if nbytes > slot.size:
        return None
    # Given a whole frame and room for its content, libzstd decodes straight into that room.
    reader = decompressor.stream_reader(frame.data)
    return nbytes if (not nbytes or reader.readinto(slot[:nbytes]) == nbytes) and not reader.read(1) else None


def _with_window_for(frame: Frame, room: int) -> bytearray:
    """Copy the frame, with no larger a window than that room needs. No match can reach further."""
    data = bytearray(frame.data)
    data[WINDOW_AT] = min(data[WINDOW_AT], (max(room.bit_length(), BLOCK_LOG) - SMALLEST_WINDOW_LOG) << 3)
    return data


class FrameReader:
    """Decodes a record of one frame in steps, each of which takes only the blocks that it needs."""

    def __init__(self, record: HostBytes, nbytes: int) -> None:
        """The frame must declare `nbytes` of content, which bounds what libzstd allocates."""
        frame = first_frame(record.data)
        require((len(frame.data), frame.header.content_size) == (record.size, nbytes), "it is no single frame")
        self._reader = zstandard.ZstdDecompressor().stream_reader(frame.data)

    def fill(self, buffer: HostBytes) -> None:
        try:
            require(self._reader.readinto(buffer) == buffer.size, "a zstd frame ends early")
        except zstandard.ZstdError as error:
            raise DamageError(str(error)) from None
