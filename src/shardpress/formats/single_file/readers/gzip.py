"""gzip members. Only BGZF says where one ends; elsewhere that is guessed from the next member's magic.

A guess costs nothing if it is wrong: the part fails its checksum, and zlib takes over until a member ends where a
part does. That is also how one long member is read.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from functools import partial

from shardpress.codecs.containers.bgzf import Bgzf
from shardpress.codecs.deflate import Gzip
from shardpress.codecs.deflate.on_cpu import GZIP_FLAGS_AT, GZIP_HEADER_NBYTES, GZIP_TRAILER, WINDOW_BITS, Wrapper
from shardpress.errors import DamageError
from shardpress.formats.single_file.readers.cursor import Cursor
from shardpress.formats.single_file.readers.reader import Finish, Part, Reader, damaged, foreign_bytes
from shardpress.retry import warn
from shardpress.sizes import KIB, MIB
from shardpress.storage.files import Buffer

MEMBERS = Bgzf()
MAGIC = b"\x1f\x8b\x08"
HAS_EXTRA = 4
EXTRA_AT = GZIP_HEADER_NBYTES + 2
FIELD_HEADER = struct.Struct("<2sH")  # of extra data: a name and a size
BGZF_FIELD = (b"BC", 2)
SHORTEST_MEMBER_NBYTES = GZIP_HEADER_NBYTES + 2 + GZIP_TRAILER.size
SEARCHED_NBYTES = 4 * MIB
MOST_EXPANSION = 1032  # two bits for 258 bytes
STEP_NBYTES, PIECE_NBYTES = 64 * KIB, MIB  # into zlib, and out of it


class GzipReader(Reader):
    codec = "gzip"
    magics = (MAGIC,)

    def __init__(self, cursor: Cursor) -> None:
        super().__init__(cursor)
        self._inflater: zlib._Decompress | None = None  # while a member is open
        self._padding_at: int | None = None
        self._lacks_eof_block = False

    def parts(self) -> Iterator[Part]:
        """Yield parts that may be members. It never raises, since what looks like a header may lie inside a member."""
        cursor, finish_bgzf = self._cursor, partial(self._finish, is_bgzf=True)
        while start := cursor.peek(len(MAGIC)):
            if start == MAGIC and (nbytes := self._declared_size()):
                is_whole = len(rest := cursor.peek(nbytes)) == nbytes
                yield self._member(nbytes, finish_bgzf) if is_whole else self._take(len(rest), self._finish_cut)
                continue
            ahead = len(cursor.peek(SEARCHED_NBYTES))
            end = cursor.find(MAGIC, SHORTEST_MEMBER_NBYTES if start == MAGIC else 1, ahead)
            if start == MAGIC and (end or ahead < SEARCHED_NBYTES):
                yield self._member(end or ahead, self._finish, may_be_streamed=True)
            else:
                yield self._take(end or ahead, self._finish)
        yield self._take(0, self._finish_end)

    def _finish_end(self, part: Part, decoded: memoryview | None) -> Iterable[Buffer]:
        if self._inflater:
            raise self._cursor.cut_short()
        if self._lacks_eof_block:
            raise DamageError(f"{self._cursor.cut_short()}: it is BGZF, but lacks the block that marks the end")
        if self._padding_at is not None:
            warn(f"ignored the {self._cursor.at - self._padding_at} zeros after the last gzip member")
        return ()

    def _declared_size(self) -> int | None:
        header = self._cursor.peek(EXTRA_AT)
        if len(header) < EXTRA_AT or not header[GZIP_FLAGS_AT] & HAS_EXTRA:
            return None
        extra = self._cursor.peek(EXTRA_AT + int.from_bytes(header[GZIP_HEADER_NBYTES:], "little"))[EXTRA_AT:]
        while len(extra) >= FIELD_HEADER.size:
            field, extra = FIELD_HEADER.unpack_from(extra), extra[FIELD_HEADER.size :]
            if field == BGZF_FIELD:
                return int.from_bytes(extra[:2], "little") + 1
            extra = extra[field[1] :]
        return None

    def _member(self, nbytes: int, finish: Finish, *, may_be_streamed: bool = False) -> Part:
        """Take a likely member as a part. The size in its trailer is its capacity, if that can be right."""
        size = int.from_bytes(self._cursor.peek(nbytes)[-4:], "little")
        is_possible = size <= min(MOST_EXPANSION * nbytes, Gzip.max_chunk_size)
        if not is_possible or (may_be_streamed and self._is_lone(nbytes, size)):
            return self._take(nbytes, finish)
        return self._take(nbytes, finish, MEMBERS, size)

    @property
    def _is_between_members(self) -> bool:
        return not self._inflater and self._padding_at is None

    def _finish_cut(self, part: Part, decoded: memoryview | None) -> Iterable[Buffer]:
        if self._is_between_members:
            raise self._cursor.cut_short()
        return self._inflate(part)

    def _finish(self, part: Part, decoded: memoryview | None, *, is_bgzf: bool = False) -> Iterable[Buffer]:
        if is_bgzf and decoded is None and self._is_between_members:
            raise damaged(part)
        if decoded is None or not self._is_between_members:
            return self._inflate(part)
        self._lacks_eof_block = is_bgzf and bool(decoded)
        return (decoded,)

    def _inflate(self, part: Part) -> Iterator[bytes]:
        used = 0
        while used < len(part.data):
            if not self._inflater:
                if self._is_padding(part.at + used, part.data[used:]):
                    return
                self._inflater, self._lacks_eof_block = zlib.decompressobj(WINDOW_BITS[Wrapper.GZIP]), False
            step = part.data[used : used + STEP_NBYTES]
            try:
                yield from _drain(self._inflater, step)
            except zlib.error as error:
                problem = str(error).rpartition(": ")[2]
                raise DamageError(
                    f"zlib finds it damaged before byte {part.at + used + len(step)}: {problem}"
                ) from None
            used += len(step) - len(self._inflater.unused_data)
            if self._inflater.eof:
                self._inflater = None

    def _is_padding(self, at: int, data: memoryview) -> bool:
        """Look at what follows a member. As for gzip, zeros may follow the last one: tapes and tar add them."""
        if self._padding_at is None and MAGIC.startswith(data[: len(MAGIC)].tobytes()):
            return False
        self._padding_at = at if self._padding_at is None else self._padding_at
        if data.tobytes().count(0) != len(data):
            raise foreign_bytes(self._padding_at, self.codec)
        return True


def _drain(inflater: "zlib._Decompress", data: Buffer) -> Iterator[bytes]:
    while True:
        yield (piece := inflater.decompress(data, PIECE_NBYTES))
        if inflater.eof or len(piece) < PIECE_NBYTES:
            return
        data = inflater.unconsumed_tail
