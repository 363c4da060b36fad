"""Chunks through libdeflate. What has no checksum that libdeflate confirms is decoded by zlib-ng, which is stricter."""

import ctypes
import enum
import struct

import deflate
import numpy as np
from zlib_ng import zlib_ng

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.cuda.device import HostBytes, address_of
from shardpress.native.steps import Numbers, for_each


class Wrapper(enum.IntEnum):
    """Mirrors wrappers.cuh."""

    NONE = 0
    ZLIB = 1
    GZIP = 2
    BGZF = 3
    PIECE = 4


# The level of libdeflate whose ratio is about the kernels'.
LIBDEFLATE_LEVELS = {1: 1, 2: 1, 3: 2, 4: 3, 5: 4, 6: 5, 7: 5, 8: 5, 9: 6}
ENCODERS = {Wrapper.NONE: deflate.deflate_compress, Wrapper.ZLIB: deflate.zlib_compress}
WINDOW_BITS = {Wrapper.NONE: -15, Wrapper.ZLIB: 15, Wrapper.GZIP: 31, Wrapper.BGZF: 31}

GZIP_MAGIC = b"\x1f\x8b\x08"
GZIP_HEADER_NBYTES = 10
GZIP_FLAGS_AT = 3
GZIP_TRAILER = struct.Struct("<II")  # the content's CRC-32 and size
BGZF_HEADER = bytes.fromhex("1f8b0804 00000000 00ff 0600 4243 0200")  # the member's size less 1 follows
STEP_NBYTES = 1 << 16

# The module's own functions cannot fill a buffer of ours, nor tell where a stream ends.
_LIBDEFLATE = ctypes.CDLL(deflate._deflate.__file__)


def encode(chunk: HostBytes, slot: HostBytes, wrapper: Wrapper, level: int) -> int:
    encoded = ENCODERS.get(wrapper, deflate.gzip_compress)(chunk, LIBDEFLATE_LEVELS[level])
    if wrapper == Wrapper.BGZF:
        size = len(encoded) - GZIP_HEADER_NBYTES + len(BGZF_HEADER) + 2
        encoded[:GZIP_HEADER_NBYTES] = BGZF_HEADER + (size - 1).to_bytes(2, "little")
    slot.data[: len(encoded)] = encoded
    return len(encoded)


def encode_piece(chunk: HostBytes, slot: HostBytes, level: int) -> int:
    encoded = deflate.deflate_compress(chunk, level)
    slot.data[: len(encoded)] = encoded
    return int(for_each("reopen_deflate_stream", 1, address_of(slot))[0])


def decode_usual(chunks: Batch, out: Output, wrapper: Wrapper, most_nbytes: int, most_encoded_nbytes: int) -> Numbers:
    """Decode the chunks that are one valid stream with a checksum. Return the rows that are left."""
    names = "alloc_decompressor", f"{'zlib' if wrapper == Wrapper.ZLIB else 'gzip'}_decompress_ex", "free_decompressor"
    found = [getattr(_LIBDEFLATE, f"libdeflate_{name}", None) for name in names]  # a build may hide them
    functions = [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in found if function]
    if wrapper == Wrapper.NONE or len(functions) < len(names):
        return np.arange(len(chunks))
    are_fit = chunks._are_inside(chunks.sizes) & out._are_inside(out.capacities) & (chunks.sizes <= most_encoded_nbytes)
    buffers = chunks._addresses(), chunks.sizes * are_fit, out._addresses(), np.minimum(out.capacities, most_nbytes)
    sizes = for_each("inflate_only_stream", len(chunks), *functions, *buffers)
    out.sizes[:], out.statuses[:] = np.maximum(sizes, 0), Status.OK
    return np.flatnonzero(sizes < 0)


def decode(chunk: HostBytes, slot: HostBytes, wrapper: Wrapper) -> int | Status:
    if wrapper == Wrapper.ZLIB and _names_dictionary(chunk[:2].tobytes()):
        return Status.NEEDS_DICTIONARY
    is_gzip = wrapper >= Wrapper.GZIP
    rest, written = chunk.data, 0
    while ended := _inflate(rest, slot[written:], WINDOW_BITS[wrapper]):
        rest, written = rest[ended[0] :], written + ended[1]
        if not rest:
            return written
        if not is_gzip:
            break
    return Status.CORRUPT


def _names_dictionary(header: bytes) -> bool:
    """Tell whether a zlib header names a dictionary, for which Python's zlib has no error of its own."""
    word = int.from_bytes(header, "big")
    return word % 31 == 0 and word & 0x8F20 == 0x0820


def _inflate(data: memoryview, slot: HostBytes, window_bits: int) -> tuple[int, int] | None:
    """The bytes that the first stream takes and gives, if it is valid and fits. In steps, as zlib copies the rest."""
    inflater, written = zlib_ng.decompressobj(window_bits), 0
    for start in range(0, len(data), STEP_NBYTES):
        step = data[start : start + STEP_NBYTES]
        try:
            content = inflater.decompress(step, slot.size - written + 1)
        except zlib_ng.error:
            return None
        if written + len(content) > slot.size:
            return None
        slot.data[written : written + len(content)] = content
        written += len(content)
        if inflater.eof:
            return start + len(step) - len(inflater.unused_data), written
    return None
