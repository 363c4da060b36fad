"""Decoding gzip members of any length on the CPU: with rapidgzip on many cores, and otherwise with zlib-ng."""

import math
import os
from collections.abc import Generator, Iterator
from typing import Any, BinaryIO

from zlib_ng import zlib_ng

from shardpress.codecs.deflate.on_cpu import GZIP_MAGIC, GZIP_TRAILER, WINDOW_BITS, Wrapper
from shardpress.engine.sizing import host_budget_nbytes
from shardpress.errors import DamageError
from shardpress.formats.single_file.readers.cursor import Buffers, Cursor
from shardpress.formats.single_file.readers.reader import Part
from shardpress.formats.single_file.streams.gzip import OpenMember
from shardpress.retry import raise_if_stopped
from shardpress.sizes import KIB, MIB

FIRST_STEP_NBYTES, STEP_NBYTES = KIB, 128 * KIB  # into zlib, which copies what follows a member
PIECE_NBYTES = MIB
SIZE_MODULUS = 1 << 32
FLUSH_MARK = 0xFFFF0000  # the sizes of an empty stored block

FEWEST_THREADS = 4  # with fewer, rapidgzip is no faster than zlib-ng
NBYTES_PER_THREAD = MIB  # of the file, that a thread takes at a time
HELD_NBYTES_PER_THREAD = 128 * MIB  # at ratios near 1000

NO_DATA = memoryview(b"")


def useful_threads(cursor: Cursor, most: int) -> int:
    """rapidgzip takes only a whole local file, which can be read again if it fails."""
    source = cursor.source
    threads = min(most, (source.size or 0) // NBYTES_PER_THREAD, host_budget_nbytes() // HELD_NBYTES_PER_THREAD)
    return threads if threads >= FEWEST_THREADS and source.path and not cursor.at else 1


def members(cursor: Cursor, enough_at: float = math.inf) -> Iterator[Part]:
    """Decode members until other bytes follow, or until one ends past that offset."""
    while cursor.at < enough_at and cursor.peek(len(GZIP_MAGIC)) == GZIP_MAGIC:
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


def in_threads(cursor: Cursor, threads: int) -> Iterator[Part]:
    """Decode all members, from the start of the file.

    rapidgzip ends in silence at some cuts and trailing bytes, and loses the last bytes before others. So unless the
    file's end proves that all is well, zlib goes through it again, and gives what is left and the verdict.
    """
    is_proven, delivered = yield from _by_rapidgzip(cursor.source.path or "", threads)
    if is_proven:
        return cursor.skip_to_end()
    for part in members(cursor):
        [content] = part.finish(part, None)
        if len(content) > delivered:
            yield Part.decoded(part.at, part.data, content[delivered:])
        delivered = max(delivered - len(content), 0)
        raise_if_stopped()
    if delivered:
        raise DamageError(f"from byte {cursor.at} on it is compressed, but is not gzip")


def _by_rapidgzip(path: str, threads: int) -> Generator[Part, None, tuple[bool, int]]:
    """Return whether the file ends in the trailer of a member, and how much content there was."""
    import rapidgzip

    buffers, size = Buffers(), 0
    try:
        with (
            open(path, "rb", 0) as stored,
            rapidgzip.RapidgzipFile(stored, threads, chunk_size=NBYTES_PER_THREAD) as file,
        ):
            while nbytes := file.readinto(buffer := buffers.take(4 * PIECE_NBYTES)):
                size += nbytes
                yield Part.decoded(0, NO_DATA, buffer[:nbytes].data)
            end = os.fstat(stored.fileno()).st_size
            trailer = GZIP_TRAILER.unpack(os.pread(stored.fileno(), GZIP_TRAILER.size, end - GZIP_TRAILER.size))
            return file.tell_compressed() == 8 * end and _is_of_last_member(*trailer, file, size), size
    except (ValueError, RuntimeError, OSError, MemoryError, IndexError, OverflowError):  # as C++'s errors arrive
        return False, size


def _is_of_last_member(checksum: int, declared: int, content: BinaryIO, size: int) -> bool:
    """rapidgzip checks every member that it sees end, so the size of all the content is proof enough.

    A later member is decoded again for its checksum. So is one whose size could be the zeros or the flush at a cut.
    """
    if declared == size % SIZE_MODULUS and declared not in (0, FLUSH_MARK):
        return True
    found, end = 0, size
    for start in range(size - (declared or SIZE_MODULUS), -1, -SIZE_MODULUS):
        content.seek(start)
        earlier = 0
        for at in range(start, end, PIECE_NBYTES):
            earlier = zlib_ng.crc32(content.read(min(end - at, PIECE_NBYTES)), earlier)
            raise_if_stopped()
        found, end = zlib_ng.crc32_combine(earlier, found, size - end), start
        if found == checksum:
            return True
    return False
