"""Decoding a gzip file on many cores, with rapidgzip.

Its bytes are taken, but not its word. It ends in silence at some cuts and trailing bytes, loses the last bytes before
others, and stops checking CRCs where two of its chunks do not meet exactly, as after a flush.
"""

import os
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from functools import cache
from itertools import chain
from typing import Any, BinaryIO

from zlib_ng import zlib_ng

from shardpress.codecs.deflate.on_cpu import GZIP_MAGIC, GZIP_TRAILER, WINDOW_BITS, Wrapper
from shardpress.cuda.device import HostBytes
from shardpress.engine.sizing import host_budget_nbytes
from shardpress.errors import DamageError
from shardpress.formats.single_file.readers.cursor import READ_NBYTES, Buffers, Cursor
from shardpress.formats.single_file.readers.inflating import SIZE_MODULUS, members
from shardpress.formats.single_file.readers.reader import NO_DATA, PIECE_NBYTES, Part
from shardpress.retry import raise_if_stopped
from shardpress.sizes import MIB
from shardpress.storage.files import Input

FEWEST_THREADS = 4  # with fewer, it is no faster than zlib-ng
NBYTES_PER_THREAD = MIB  # of the file, that a thread takes at a time
HELD_NBYTES_PER_THREAD = 256 * MIB  # with that, where the ratio is about 100
MOST_SCALE = 4  # of both, where the budget and the file allow it: longer turns are faster
PROBED_NBYTES, MOST_RATIO = MIB // 8, 25  # past that, one core is faster
SLICE_NBYTES = MIB // 2  # of a piece; its CRC is taken while it is still in the core's cache


def useful_threads(cursor: Cursor, most: int) -> int:
    """Return how many threads rapidgzip should get, or 1. It takes only a whole local file, which can be read again."""
    source = cursor.source
    threads = min(most, (source.size or 0) // NBYTES_PER_THREAD, host_budget_nbytes() // HELD_NBYTES_PER_THREAD)
    return threads if threads >= FEWEST_THREADS and source.path and not cursor.at and _starts_well(cursor) else 1


def _starts_well(cursor: Cursor) -> bool:
    """Tell whether zlib takes the first header, of which rapidgzip checks less, and finds a usual ratio."""
    inflater, most_nbytes = zlib_ng.decompressobj(WINDOW_BITS[Wrapper.GZIP]), MOST_RATIO * PROBED_NBYTES
    try:
        return len(inflater.decompress(cursor.peek(PROBED_NBYTES), most_nbytes)) < most_nbytes
    except zlib_ng.error:
        return False


def members_in_threads(
    cursor: Cursor, at_header: Callable[[], None], threads: int, is_only_checked: bool
) -> Generator[Part, None, bool]:
    """Return True, with the cursor where it was, if the file's trailers prove all the content.

    Otherwise zlib goes through the file again, for the rest and for the verdict.
    """
    content = _Checksums()
    if (yield from _decode(cursor.source, threads, content, is_only_checked)):
        return True
    delivered = content.size
    for part in members(cursor, at_header):
        [piece] = part.finish(part, None)
        if len(piece) > delivered:
            yield Part.decoded(part.at, part.data, piece[delivered:])
        delivered = max(delivered - len(piece), 0)
        raise_if_stopped()
    if delivered:
        raise DamageError(f"from byte {cursor.at} on it is compressed, but is not gzip")
    return False


class _Checksums:
    """The CRC-32 of the content up to the end of each piece."""

    def __init__(self) -> None:
        self._known = [(0, 0)]

    @property
    def size(self) -> int:
        return self._known[-1][0]

    def read(self, content: Any, buffer: HostBytes, keeps: bool) -> memoryview:
        """Read the next piece. Unless it is kept, all its slices go to one place, which stays in the cache."""
        nbytes, checksum = 0, self._known[-1][1]
        while nbytes + SLICE_NBYTES <= buffer.size and (
            count := content.readinto(room := buffer[nbytes * keeps :][:SLICE_NBYTES])
        ):
            nbytes, checksum = nbytes + count, zlib_ng.crc32(room[:count].data, checksum)
        self._known.append((self.size + nbytes, checksum))
        return buffer[:nbytes].data

    def are_proven_by(self, trailers: Iterator[bytes], content: BinaryIO) -> bool:
        """Tell whether some of those trailers, and the last, cover all the content in turn. Each is tried once."""
        proven, is_right = (0, 0), False
        for checksum, size in map(GZIP_TRAILER.unpack, trailers):
            is_right = False
            for end in range(proven[0] + size, self.size + 1, SIZE_MODULUS):
                start, found = max(proven, self._known[bisect_right(self._known, (end, SIZE_MODULUS)) - 1])
                if start < end:
                    content.seek(start)
                    found = zlib_ng.crc32(content.read(end - start), found)
                # An empty member proves nothing, and may be only zeros.
                if is_right := end > proven[0] and found == zlib_ng.crc32_combine(proven[1], checksum, end - proven[0]):
                    proven = end, found
                    break
            raise_if_stopped()
        return is_right and proven[0] == self.size

    def are_of(self, trailer: bytes) -> bool:
        return self.size > 0 and GZIP_TRAILER.unpack(trailer) == (self._known[-1][1], self.size % SIZE_MODULUS)


def _decode(source: Input, threads: int, content: _Checksums, is_only_checked: bool) -> Generator[Part, None, bool]:
    """Return whether the content is proven."""
    import rapidgzip

    rounds = (source.size or 0) // (threads * NBYTES_PER_THREAD)
    scale = max(min(MOST_SCALE, rounds // MOST_SCALE, host_budget_nbytes() // (threads * HELD_NBYTES_PER_THREAD)), 1)
    buffers, read_nbytes = Buffers(), 0
    take = cache(buffers.take) if is_only_checked else buffers.take
    try:
        with (
            open(source.path or "", "rb", 0) as stored,
            rapidgzip.RapidgzipFile(stored, threads, chunk_size=scale * NBYTES_PER_THREAD) as file,
        ):
            if not (source.status and os.path.samestat(source.status, os.fstat(stored.fileno()))):
                return False
            while piece := content.read(file, take(PIECE_NBYTES), keeps=not is_only_checked):
                before, read_nbytes = read_nbytes, max(file.tell_compressed() // 8, read_nbytes)
                yield Part.decoded(0, NO_DATA, piece, read_nbytes - before)
            size = os.fstat(descriptor := stored.fileno()).st_size
            last = os.pread(descriptor, GZIP_TRAILER.size, size - GZIP_TRAILER.size)
            return content.are_of(last) or content.are_proven_by(
                chain(_likely_trailers(descriptor, size), [last]), file
            )
    except (ValueError, RuntimeError, OSError, MemoryError, IndexError, OverflowError):  # as C++'s errors arrive
        return False


def _likely_trailers(descriptor: int, size: int) -> Iterator[bytes]:
    """Yield what comes before each magic of a member."""
    for start in range(0, size, READ_NBYTES):
        data = os.pread(descriptor, READ_NBYTES + GZIP_TRAILER.size + len(GZIP_MAGIC) - 1, start)
        at = GZIP_TRAILER.size - 1
        while (at := data.find(GZIP_MAGIC, at + 1)) >= 0:
            yield data[at - GZIP_TRAILER.size : at]
