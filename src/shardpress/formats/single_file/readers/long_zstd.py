"""Decoding a Zstandard frame of any length on one core, with libzstd.

The library is told that there is no checksum. The parts keep that as they are finished, beside the decoding.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, cast

import xxhash
import zstandard

from shardpress.codecs.zstd import frames
from shardpress.codecs.zstd.frames import BLOCK_HEADER_NBYTES, MAX_BLOCK_NBYTES, Header
from shardpress.errors import DamageError
from shardpress.formats.single_file.readers.cursor import Buffers, Cursor
from shardpress.formats.single_file.readers.reader import NO_DATA, PIECE_NBYTES, Part
from shardpress.retry import raise_if_stopped
from shardpress.storage.files import Buffer


def read_block(cursor: Cursor, at: int) -> tuple[int, bool]:
    """As `frames.read_block`, counting from the cursor."""
    if len(data := cursor.peek(at + BLOCK_HEADER_NBYTES)) < at + BLOCK_HEADER_NBYTES:
        raise cursor.cut_short()
    return frames.read_block(data, at)


class LongFrame:
    """One frame. The cursor starts at its header."""

    def __init__(self, cursor: Cursor, header: Header) -> None:
        self._cursor, self._header, self._hasher = cursor, header, xxhash.xxh64()
        self._at = self._block_at = cursor.at
        self._has_ended, self._checksum = False, b""

    def parts(self, buffers: Buffers, most_window_nbytes: int) -> Iterator[Part]:
        """Yield the content in pieces. What comes before a damaged block is yielded too."""
        decompressor = zstandard.ZstdDecompressor(max_window_size=most_window_nbytes)
        library, failure = decompressor.stream_reader(cast(Any, self)), None  # it takes any buffer from `read`
        while not (self._has_ended or failure):
            at, buffer, nbytes = self._cursor.at, buffers.take(PIECE_NBYTES).data, 0
            try:
                while nbytes + MAX_BLOCK_NBYTES <= len(buffer) and not self._has_ended:
                    nbytes += library.readinto1(buffer[nbytes : nbytes + MAX_BLOCK_NBYTES])
            except zstandard.ZstdError as error:
                problem = str(error).rpartition(": ")[2]
                failure = DamageError(f"libzstd refuses its bytes from byte {self._block_at} on: {problem}")
            except DamageError as error:
                failure = error
            finish = partial(self._finish, buffer[:nbytes], b"" if failure else self._checksum)
            yield Part(at, NO_DATA, finish, None, len(buffer), self._cursor.at - at)
        if failure:
            raise failure

    def read(self, nbytes: int) -> Buffer:
        """Give the library one block, whatever it asks for. That bounds the content, and places any damage."""
        if self._has_ended:
            return b""
        raise_if_stopped()
        self._block_at, is_first = self._cursor.at, self._cursor.at == self._at
        end, self._has_ended = read_block(self._cursor, is_first * self._header.nbytes)
        data = self._cursor.take(end + self._has_ended * self._header.checksum_nbytes)
        self._checksum = data[end:].tobytes()
        return _without_checksum(data[:end]) if is_first else data[:end]

    def _finish(self, content: memoryview, checksum: bytes, part: Part, decoded: memoryview | None) -> Iterable[Buffer]:
        if self._header.checksum_nbytes:
            self._hasher.update(content)
        yield content
        if checksum and checksum != frames.checksum_of(self._hasher):
            raise DamageError(f"its frame at byte {self._at} fails its checksum")


def _without_checksum(start: memoryview) -> memoryview:
    """Copy the start of a frame, with a header that announces no checksum."""
    copy = bytearray(start)
    copy[frames.MAGIC_NBYTES] &= ~frames.CHECKSUM_FLAG
    return memoryview(copy)
