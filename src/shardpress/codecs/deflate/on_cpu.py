"""Chunks through libdeflate. What has no checksum that libdeflate confirms is decoded by zlib-ng, which is stricter."""

import ctypes
import enum
import struct
from ctypes import byref, c_size_t, c_void_p

import deflate
from zlib_ng import zlib_ng

from shardpress.codecs.batch import Status
from shardpress.cuda.device import HostBytes, address_of
from shardpress.native.steps import for_each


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
GZIP_FLAGS_AT, HAS_HEADER_CRC = 3, 2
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


def decode(chunk: HostBytes, slot: HostBytes, wrapper: Wrapper) -> int | Status:
    if wrapper == Wrapper.ZLIB and _names_dictionary(chunk[:2].tobytes()):
        return Status.NEEDS_DICTIONARY
    is_gzip = wrapper >= Wrapper.GZIP
    if (is_gzip or wrapper == Wrapper.ZLIB) and (nbytes := _only_stream(chunk, slot, is_gzip)) is not None:
        return nbytes
    rest, written = chunk.data, 0
    while ended := _inflate(rest, slot[written:], WINDOW_BITS[wrapper]):
        rest, written = rest[ended[0] :], written + ended[1]
        if not rest:
            return written
        if not is_gzip:
            break
    return Status.CORRUPT


def _names_dictionary(header: bytes) -> bool:
    """zlib has no error of its own for it in Python."""
    word = int.from_bytes(header, "big")
    return word % 31 == 0 and word & 0x8F20 == 0x0820


def _only_stream(chunk: HostBytes, slot: HostBytes, is_gzip: bool) -> int | None:
    """Decode a chunk that is one valid stream, if this build of libdeflate shows its functions."""
    decompress = getattr(_LIBDEFLATE, f"libdeflate_{'gzip' if is_gzip else 'zlib'}_decompress_ex", None)
    has_header_crc = is_gzip and chunk.size > GZIP_FLAGS_AT and chunk[GZIP_FLAGS_AT] & HAS_HEADER_CRC  # it skips that
    if not decompress or has_header_crc:
        return None
    _LIBDEFLATE.libdeflate_alloc_decompressor.restype = c_void_p
    if not (state := c_void_p(_LIBDEFLATE.libdeflate_alloc_decompressor())):
        raise MemoryError
    taken, given = c_size_t(), c_size_t()
    buffers = c_void_p(address_of(chunk)), c_size_t(chunk.size), c_void_p(address_of(slot)), c_size_t(slot.size)
    has_failed = decompress(state, *buffers, byref(taken), byref(given))
    _LIBDEFLATE.libdeflate_free_decompressor(state)
    return None if has_failed or taken.value < chunk.size else given.value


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
