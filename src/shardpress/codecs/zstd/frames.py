"""Finding the frames in Zstandard data from their headers alone (RFC 8878, section 3.1)."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from shardpress.errors import DamageError

if TYPE_CHECKING:
    import xxhash

MAGIC = 0xFD2FB528
SKIPPABLE_MAGICS = range(0x184D2A50, 0x184D2A60)
MAGIC_NBYTES = 4
WINDOW_AT = MAGIC_NBYTES + 1
MAX_HEADER_NBYTES = 18
BLOCK_HEADER_NBYTES = 3
MAX_BLOCK_NBYTES = 128 << 10
CHECKSUM_NBYTES = 4
RLE_BLOCK = 1
SMALLEST_WINDOW_LOG = 10
RESERVED_FLAG, CHECKSUM_FLAG = 8, 4


class Header(NamedTuple):
    nbytes: int
    content_size: int | None
    dictionary_id: int
    checksum_nbytes: int
    """Of what follows the last block."""
    window_nbytes: int


class Frame(NamedTuple):
    data: memoryview
    header: Header


def frames_of(data: memoryview) -> Iterator[Frame]:
    """Yield all frames but the skippable ones. Raise `DamageError` where the bytes are no whole frame."""
    if not data:
        raise DamageError("there is no zstd frame")
    while data:
        magic = _integer(data, 0, MAGIC_NBYTES)
        if magic in SKIPPABLE_MAGICS:
            data = data[len(_start(data, 2 * MAGIC_NBYTES + _integer(data, MAGIC_NBYTES, 4))) :]
        elif magic == MAGIC:
            frame = first_frame(data)
            yield frame
            data = data[len(frame.data) :]
        else:
            raise DamageError("these bytes are not a zstd frame")


def read_header(data: memoryview) -> Header:
    """Parse the header of the frame that `data` starts with."""
    descriptor = _integer(data, MAGIC_NBYTES, 1)
    is_single_segment, has_checksum = descriptor >> 5 & 1, descriptor >> 2 & 1
    id_at, id_nbytes = WINDOW_AT + (not is_single_segment), (0, 1, 2, 4)[descriptor & 3]
    size_at, size_nbytes = id_at + id_nbytes, (is_single_segment, 2, 4, 8)[descriptor >> 6]
    content_size = _integer(data, size_at, size_nbytes) + (256 if size_nbytes == 2 else 0) if size_nbytes else None
    exponent, eighths = divmod(_integer(data, WINDOW_AT, 1), 8)
    window_nbytes = (content_size or 0) if is_single_segment else (8 + eighths) << SMALLEST_WINDOW_LOG - 3 + exponent
    dictionary_id = _integer(data, id_at, id_nbytes)
    return Header(size_at + size_nbytes, content_size, dictionary_id, has_checksum * CHECKSUM_NBYTES, window_nbytes)


def long_header(window_nbytes: int, content_size: int | None) -> bytes:
    """Make the header of a frame that ends in a checksum. Its window is rounded up to a power of two."""
    exponent = max((window_nbytes - 1).bit_length() - SMALLEST_WINDOW_LOG, 0)
    size = b"" if content_size is None else content_size.to_bytes(8, "little")
    return MAGIC.to_bytes(MAGIC_NBYTES, "little") + bytes([bool(size) * 0xC0 | CHECKSUM_FLAG, exponent << 3]) + size


def checksum_of(hasher: "xxhash.xxh64") -> bytes:
    return hasher.intdigest().to_bytes(8, "little")[:CHECKSUM_NBYTES]


def read_block(data: memoryview, at: int) -> tuple[int, bool]:
    """Where the block at `at` ends, and whether it is its frame's last. Only its header needs to be there."""
    header = _integer(data, at, BLOCK_HEADER_NBYTES)
    return at + BLOCK_HEADER_NBYTES + (1 if header >> 1 & 3 == RLE_BLOCK else header >> 3), bool(header & 1)


def first_frame(data: memoryview) -> Frame:
    header = read_header(data)
    end, is_last = header.nbytes, False
    while not is_last:
        end, is_last = read_block(data, end)
    return Frame(_start(data, end + header.checksum_nbytes), header)


def _start(data: memoryview, nbytes: int) -> memoryview:
    if nbytes > len(data):
        raise DamageError("a zstd frame is cut short")
    return data[:nbytes]


def _integer(data: memoryview, at: int, nbytes: int) -> int:
    return int.from_bytes(_start(data, at + nbytes)[at:], "little")
