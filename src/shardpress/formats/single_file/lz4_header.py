"""The descriptor that starts an LZ4 frame. A shard's is fixed; a single file's may have any flags."""

from shardpress.codecs.containers.lz4_frame import checksum_of, xxh32
from shardpress.sizes import KIB, MIB

VERSION_MASK, VERSION = 0xC2, 0x40  # with the reserved flag
IS_INDEPENDENT, HAS_BLOCK_CHECKSUMS, HAS_SIZE, HAS_CHECKSUM, HAS_DICTIONARY = 0x20, 0x10, 0x08, 0x04, 0x01
BLOCK_SIZES = {0x40: 64 * KIB, 0x50: 256 * KIB, 0x60: MIB, 0x70: 4 * MIB}
SIZE_NBYTES, DICTIONARY_ID_NBYTES = 8, 4


def header_checksum(descriptor: bytes) -> bytes:
    return checksum_of(xxh32(descriptor))[1:2]
