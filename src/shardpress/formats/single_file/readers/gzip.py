"""gzip members. Only BGZF says where one ends, so from any other member on the file is a stream.

A GPU takes BGZF as a stream too, which is faster than listing its members here.
"""

import math
import struct
from collections.abc import Iterator

from shardpress.codecs.containers.bgzf import Bgzf
from shardpress.codecs.deflate import Gzip
from shardpress.codecs.deflate.on_cpu import GZIP_FLAGS_AT, GZIP_HEADER_NBYTES, GZIP_MAGIC, GZIP_TRAILER
from shardpress.formats.single_file.readers import inflating
from shardpress.formats.single_file.readers.cursor import READ_NBYTES
from shardpress.formats.single_file.readers.inflating_in_threads import members_in_threads, useful_threads
from shardpress.formats.single_file.readers.reader import Part, Reader, content_of, damaged
from shardpress.formats.single_file.streams.gzip import MOST_EXPANSION, GzipStream
from shardpress.formats.single_file.streams.stream import Stream
from shardpress.retry import raise_if_stopped, warn
from shardpress.sizes import MIB

MEMBERS = Bgzf()
HAS_EXTRA = 4
EXTRA_AT = GZIP_HEADER_NBYTES + 2
LONGEST_EXTRA_END = EXTRA_AT + 0xFFFF
LONGEST_BGZF_NBYTES = 1 << 16
FIELD_HEADER = struct.Struct("<2sH")  # of extra data: a name and a size
BGZF_FIELD = (b"BC", 2)
SERIAL_SPEED, SPEED_PER_THREAD = 60e6, 15e6
RESPITE_NBYTES = 16 * MIB  # that the library decodes once the kernels give up, after as many again as have gone before


class GzipReader(Reader):
    codec = "gzip"
    magics = (GZIP_MAGIC,)
    _lacks_end = False
    """Whether the last member so far is BGZF with data."""

    def parts(self) -> Iterator[Part | Stream]:
        cursor = self._cursor
        while cursor.peek(len(GZIP_MAGIC)) == GZIP_MAGIC:
            at, nbytes = cursor.at, _declared_size(cursor.peek(LONGEST_EXTRA_END))
            if not nbytes or (not at and cursor.has_over(self._offered_nbytes(at))):
                yield (stream := GzipStream(cursor))
                if cursor.at > at or not nbytes:
                    yield from self._rest_of(stream)
                    continue
            yield (part := self._bgzf_member(nbytes))
            self._lacks_end = part.capacity > 0
        self._pass_padding()
        if self._lacks_end and not self.doubt:
            self.doubt = "it is BGZF, but lacks the block that marks the end"

    def _speed(self) -> float:
        if _declared_size(self._cursor.peek(LONGEST_EXTRA_END)):
            return SERIAL_SPEED * self._threads
        return max(SERIAL_SPEED, SPEED_PER_THREAD * useful_threads(self._cursor, self._threads))

    def _bgzf_member(self, nbytes: int) -> Part:
        """Take a BGZF member. The size in its trailer is its capacity, if that can be right."""
        size = int.from_bytes(self._cursor.peek(nbytes)[-4:], "little")
        part = self._take(nbytes, content_of, MEMBERS, size)
        if size > min(MOST_EXPANSION * nbytes, Gzip.max_chunk_size):
            raise damaged(part)
        return part

    def _rest_of(self, stream: GzipStream) -> Iterator[Part]:
        """Decode what the kernels have left with a library, which also says what is wrong with it."""
        cursor, self._lacks_end = self._cursor, stream.ends_in_bgzf_data
        if stream.open_member:
            yield from inflating.rest_of(stream.open_member, cursor)
        if stream.was_taken or (threads := useful_threads(cursor, self._threads)) == 1:
            enough_at = 2 * cursor.at + RESPITE_NBYTES if stream.was_taken else math.inf
            yield from inflating.members(cursor, self._note_kind, enough_at)
        elif (yield from members_in_threads(cursor, self._note_kind, threads, self.is_only_checked)):
            self._lacks_end = _ends_in_bgzf_data(cursor.take_end(LONGEST_BGZF_NBYTES).tobytes())

    def _note_kind(self) -> None:
        nbytes = _declared_size(self._cursor.peek(LONGEST_EXTRA_END))
        self._lacks_end = bool(nbytes and any(self._cursor.peek(nbytes)[-4:]))

    def _pass_padding(self) -> None:
        """Skip the zeros after the last member, as gzip does, since tapes and tar add them."""
        cursor, at = self._cursor, self._cursor.at
        while data := cursor.peek(READ_NBYTES):
            if data.tobytes().count(0) != len(data):
                self._note_trailing(at)
                return
            cursor.skip(len(data))
            raise_if_stopped()
        if cursor.at > at:
            warn(f"ignored the {cursor.at - at} zeros after the last gzip member")


def _declared_size(member: memoryview) -> int | None:
    if len(member) < EXTRA_AT or not member[GZIP_FLAGS_AT] & HAS_EXTRA:
        return None
    extra = member[EXTRA_AT:][: int.from_bytes(member[GZIP_HEADER_NBYTES:EXTRA_AT], "little")]
    while len(extra) >= FIELD_HEADER.size:
        field, extra = FIELD_HEADER.unpack_from(extra), extra[FIELD_HEADER.size :]
        if field == BGZF_FIELD:
            return int.from_bytes(extra[:2], "little") + 1
        extra = extra[field[1] :]
    return None


def _ends_in_bgzf_data(end: bytes) -> bool:
    """Tell whether a file's last bytes are a BGZF member with data.

    rapidgzip does not say. It runs through members of any kind, as when BGZF was appended to another file.
    """
    at = len(end)
    while (at := end.rfind(GZIP_MAGIC, 0, at)) >= 0:
        if _declared_size(memoryview(end)[at:]) == len(end) - at:
            return bool(GZIP_TRAILER.unpack(end[-GZIP_TRAILER.size :])[1])
    return False
