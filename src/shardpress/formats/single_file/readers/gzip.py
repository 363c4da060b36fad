"""gzip members. Only BGZF says where one ends, so from any other member on the file is a stream.

A GPU takes BGZF as a stream too, which is faster than listing its members here.
"""

import math
import struct
from collections.abc import Generator, Iterator

from shardpress.codecs.containers.bgzf import Bgzf
from shardpress.codecs.deflate import Gzip
from shardpress.codecs.deflate.on_cpu import GZIP_FLAGS_AT, GZIP_HEADER_NBYTES, GZIP_MAGIC, GZIP_TRAILER
from shardpress.formats.single_file.readers import inflating
from shardpress.formats.single_file.readers.cursor import READ_NBYTES
from shardpress.formats.single_file.readers.inflating_in_threads import members_in_threads, useful_threads
from shardpress.formats.single_file.readers.reader import OFFERED_NBYTES, Part, Reader, content_of, damaged
from shardpress.formats.single_file.streams.gzip import GzipStream
from shardpress.formats.single_file.streams.stream import Stream
from shardpress.retry import raise_if_stopped, warn
from shardpress.sizes import MIB

MEMBERS = Bgzf()
HAS_EXTRA = 4
EXTRA_AT = GZIP_HEADER_NBYTES + 2
LONGEST_EXTRA_END = EXTRA_AT + 0xFFFF
FIELD_HEADER = struct.Struct("<2sH")  # of extra data: a name and a size
BGZF_FIELD = (b"BC", 2)
MOST_EXPANSION = 1032  # two bits for 258 bytes
SERIAL_SPEED, SPEED_PER_THREAD = 60e6, 15e6
RESPITE_NBYTES = 16 * MIB  # that the library decodes at least, once the kernels have given up


class GzipReader(Reader):
    codec = "gzip"
    magics = (GZIP_MAGIC,)

    def parts(self) -> Iterator[Part | Stream]:
        cursor, lacks_end = self._cursor, False
        while cursor.peek(len(GZIP_MAGIC)) == GZIP_MAGIC:
            at, nbytes = cursor.at, _declared_size(cursor.peek(LONGEST_EXTRA_END))
            if not nbytes or (not at and cursor.has_over(OFFERED_NBYTES)):
                yield (stream := GzipStream(cursor))
                if cursor.at > at or not nbytes:
                    lacks_end = yield from self._rest_of(stream)
                    continue
            yield (part := self._bgzf_member(nbytes))
            lacks_end = part.capacity > 0
        self._pass_padding()
        if lacks_end and not self.doubt:
            self.doubt = "it is BGZF, but lacks the block that marks the end"

    def _speed(self) -> float:
        if _declared_size(self._cursor.peek(LONGEST_EXTRA_END)):
            return SERIAL_SPEED * self._threads
        return max(SERIAL_SPEED, SPEED_PER_THREAD * useful_threads(self._cursor, self._threads))

    def _bgzf_member(self, nbytes: int) -> Part:
        """The size in its trailer is its capacity, if that can be right."""
        size = int.from_bytes(self._cursor.peek(nbytes)[-4:], "little")
        part = self._take(nbytes, content_of, MEMBERS, size)
        if size > min(MOST_EXPANSION * nbytes, Gzip.max_chunk_size):
            raise damaged(part)
        return part

    def _rest_of(self, stream: GzipStream) -> Generator[Part, None, bool]:
        """Whatever the kernels leave goes to the library, which also says what is wrong with it.

        Return whether the last member is BGZF with data.
        """
        cursor, at = self._cursor, self._cursor.at
        if stream.open_member:
            yield from inflating.rest_of(stream.open_member, cursor)
        if not stream.was_taken and (threads := useful_threads(cursor, self._threads)) > 1:
            yield from members_in_threads(cursor, threads)
        else:
            yield from inflating.members(cursor, cursor.at + RESPITE_NBYTES if stream.was_taken else math.inf)
        if cursor.at == at:
            return stream.ends_in_bgzf_data
        return not cursor.peek(1) and _ends_in_bgzf_data(cursor.last_bytes)

    def _pass_padding(self) -> None:
        """As for gzip, zeros may follow the last member: tapes and tar add them."""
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
    """A stream runs through members of any kind, as when BGZF was appended to another file."""
    at = len(end)
    while (at := end.rfind(GZIP_MAGIC, 0, at)) >= 0:
        if _declared_size(memoryview(end)[at:]) == len(end) - at:
            return bool(GZIP_TRAILER.unpack(end[-GZIP_TRAILER.size :])[1])
    return False
