"""The descriptor that starts an LZ4 frame. A shard's is fixed; a single file's may have any flags."""

from shardpress.codecs.containers.lz4_frame import MAGIC, Lz4Frame, checksum_of, xxh32
from shardpress.errors import DamageError, UnsupportedError
from shardpress.formats.single_file.readers.cursor import Cursor
from shardpress.sizes import KIB, MIB

VERSION_MASK, VERSION = 0xC2, 0x40  # with the reserved flag
IS_INDEPENDENT, HAS_BLOCK_CHECKSUMS, HAS_SIZE, HAS_CHECKSUM, HAS_DICTIONARY = 0x20, 0x10, 0x08, 0x04, 0x01
BLOCK_SIZES = {0x40: 64 * KIB, 0x50: 256 * KIB, 0x60: MIB, 0x70: 4 * MIB}
SIZE_NBYTES, DICTIONARY_ID_NBYTES = 8, 4


def checked_header(chunk_size: int, size: int | None) -> bytes:
    """Make the header of a frame that has checksums of its blocks, and its size or else a checksum of its content."""
    flags, size_code, _ = Lz4Frame().head(chunk_size)[len(MAGIC) :]
    descriptor = bytes([flags | HAS_BLOCK_CHECKSUMS | (HAS_CHECKSUM if size is None else HAS_SIZE), size_code])
    descriptor += b"" if size is None else size.to_bytes(SIZE_NBYTES, "little")
    return MAGIC + descriptor + _checksum(descriptor)


def read_header(cursor: Cursor) -> tuple[int, int, int | None]:
    """Return a frame's flags, the size of its blocks, and the size of its content if it declares that."""
    at = cursor.at
    flags, size_code = descriptor = cursor.take(len(MAGIC) + 2)[len(MAGIC) :].tobytes()
    size = cursor.take(SIZE_NBYTES if flags & HAS_SIZE else 0).tobytes()
    dictionary_id = cursor.take(DICTIONARY_ID_NBYTES if flags & HAS_DICTIONARY else 0).tobytes()
    is_intact = cursor.take(1) == _checksum(descriptor + size + dictionary_id)
    if not is_intact or flags & VERSION_MASK != VERSION or size_code not in BLOCK_SIZES:
        raise DamageError(f"the header of its frame at byte {at} is damaged")
    if any(dictionary_id):
        raise UnsupportedError(f"its frame at byte {at} needs a dictionary")
    return flags, BLOCK_SIZES[size_code], int.from_bytes(size, "little") if size else None


def _checksum(descriptor: bytes) -> bytes:
    return checksum_of(xxh32(descriptor))[1:2]
