"""Decoding gzip members of any length on one core, with zlib-ng."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from zlib_ng import zlib_ng

from shardpress.codecs.deflate.on_cpu import GZIP_MAGIC, GZIP_TRAILER, WINDOW_BITS, Wrapper
from shardpress.errors import DamageError
from shardpress.formats.single_file.readers.cursor import Cursor
from shardpress.formats.single_file.readers.reader import NO_DATA, Part
from shardpress.formats.single_file.streams.gzip import OpenMember
from shardpress.sizes import KIB, MIB

FIRST_STEP_NBYTES, STEP_NBYTES = KIB, 128 * KIB  # into zlib, which copies what follows a member
PIECE_NBYTES = MIB
SIZE_MODULUS = 1 << 32


def members(cursor: Cursor, at_header: Callable[[], None], enough_at: float = math.inf) -> Iterator[Part]:
    """Decode members until other bytes follow, or until one ends past that offset."""
    while cursor.at < enough_at and cursor.peek(len(GZIP_MAGIC)) == GZIP_MAGIC:
        at_header()
        for at, data, content in _inflate(zlib_ng.decompressobj(WINDOW_BITS[Wrapper.GZIP]), cursor):
            yield Part.decoded(at, data, content)


def rest_of(member: OpenMember, cursor: Cursor) -> Iterator[Part]:
    """Go on from any bit at which the kernels have stopped."""
    inflater = zlib_ng.decompressobj(WINDOW_BITS[Wrapper.NONE], zdict=member.window)
    checksum, size = member.checksum, member.size
    for at, data, content in _inflate(inflater, cursor, member.lead_in(cursor.take(1)[0])):
        checksum, size = zlib_ng.crc32(content, checksum), size + len(content)
        yield Part.decoded(at, data, content)
    if cursor.take(GZIP_TRAILER.size) != GZIP_TRAILER.pack(checksum, size % SIZE_MODULUS):
        raise DamageError(f"its member that ends before byte {cursor.at} fails its checksum")


def _inflate(inflater: Any, cursor: Cursor, lead_in: bytes = b"") -> Iterator[tuple[int, memoryview, bytes]]:
    """Yield the content in pieces, each with the offset and the bytes of the file that were passed for it."""
    step_nbytes = FIRST_STEP_NBYTES
    while not inflater.eof:
        at, step = cursor.at, NO_DATA if lead_in else cursor.peek(step_nbytes)
        if not (step or lead_in):
            raise cursor.cut_short()
        try:
            content = inflater.decompress(lead_in or step, PIECE_NBYTES)
            while len(content) == PIECE_NBYTES and not inflater.eof:
                yield at, NO_DATA, content
                content = inflater.decompress(inflater.unconsumed_tail, PIECE_NBYTES)
        except zlib_ng.error as error:
            problem = str(error).rpartition(": ")[2]
            raise DamageError(f"zlib finds it damaged before byte {at + len(step)}: {problem}") from None
        yield at, cursor.take(len(step) - len(inflater.unused_data)), content
        step_nbytes, lead_in = min(2 * step_nbytes, STEP_NBYTES), b""
