"""Zstandard frames. Each is independent, but one that is longer than a chunk is a stream."""

import zlib
from collections.abc import Iterator

from shardpress.codecs.containers.zstd_frames import ZstdFrames
from shardpress.codecs.zstd import frames
from shardpress.codecs.zstd.frames import BLOCK_HEADER_NBYTES, MAX_BLOCK_NBYTES, MAX_HEADER_NBYTES, Header
from shardpress.errors import DamageError, UnsupportedError
from shardpress.formats.single_file.readers.cursor import READ_NBYTES, Buffers, Cursor
from shardpress.formats.single_file.readers.long_zstd import LongFrame, read_block
from shardpress.formats.single_file.readers.reader import Part, Reader, content_of
from shardpress.formats.single_file.seek_table import ANNOUNCEMENT, ENTRY, MAX_FRAMES, TABLE_MAGIC, table_ends
from shardpress.formats.single_file.streams.stream import Stream
from shardpress.sizes import GIB, MIB, format_size

FRAMES = ZstdFrames()
LONGEST_RECORD_NBYTES = FRAMES.max_record_size(FRAMES.max_chunk_size)
LONE_NBYTES = MIB  # a larger file of one frame is a stream too, since a batch of one chunk leaves a GPU idle
MAX_WINDOW_NBYTES = 2 * GIB  # what `zstd --long=31` writes; libzstd touches only as much as it has decoded


class ZstdReader(Reader):
    codec = "zstd"
    magics = (frames.MAGIC.to_bytes(frames.MAGIC_NBYTES, "little"),)

    def __init__(self, cursor: Cursor, threads: int) -> None:
        super().__init__(cursor, threads)
        self._listed = 0
        """How many frames the announced seek table must list; 0 while none is announced."""
        self._entries_checksum, self._buffers = 0, Buffers()

    def parts(self) -> Iterator[Part | Stream]:
        cursor = self._cursor
        while cursor.peek(1):
            at, magic, content_size = cursor.at, cursor.peek_word(), 0
            if magic == frames.MAGIC:
                header = self._read_header()
                content_size = header.content_size or 0
                yield from self._frame_parts(header)
            elif self._listed and magic == TABLE_MAGIC:
                self._check_table()
            elif cursor.peek(len(ANNOUNCEMENT)) == ANNOUNCEMENT:
                self._require_no_table_is_owed()
                cursor.skip(len(ANNOUNCEMENT))
                self._list(len(ANNOUNCEMENT), 0)
                continue
            elif not self._skip_frame():
                self._require_no_table_is_owed()
                return self._note_trailing(at)
            if self._listed:
                self._list(cursor.at - at, content_size)
        self._require_no_table_is_owed()

    def _read_header(self) -> Header:
        try:
            header = frames.read_header(self._cursor.peek(MAX_HEADER_NBYTES))
        except DamageError:
            raise self._cursor.cut_short() from None
        if header.dictionary_id:
            raise UnsupportedError(f"its frame at byte {self._cursor.at} needs a dictionary")
        return header

    def _frame_parts(self, header: Header) -> Iterator[Part | Stream]:
        end, is_last, capacity = header.nbytes, False, header.content_size or 0
        while not is_last:
            if not self._cursor.has_over(end + BLOCK_HEADER_NBYTES - 1):  # its blocks up to the cut still decode
                return self._streamed_parts(header)
            end, is_last = read_block(self._cursor, end)
            if header.content_size is None:
                capacity += MAX_BLOCK_NBYTES
            if capacity > FRAMES.max_chunk_size or end + header.checksum_nbytes > LONGEST_RECORD_NBYTES:
                return self._streamed_parts(header)
        end += header.checksum_nbytes
        is_lone = capacity > LONE_NBYTES and not self._cursor.at and not self._cursor.has_over(end)
        if is_lone or not self._cursor.has_over(end - 1):
            return self._streamed_parts(header)
        return iter([self._take(end, content_of, FRAMES, capacity)])

    def _streamed_parts(self, header: Header) -> Iterator[Part | Stream]:
        if header.window_nbytes > MAX_WINDOW_NBYTES:
            limit = format_size(MAX_WINDOW_NBYTES)
            raise UnsupportedError(f"its frame at byte {self._cursor.at} declares a window of more than {limit}")
        if self._is_worth_offering(header):
            from shardpress.formats.single_file.streams.zstd import ZstdStream

            yield (stream := ZstdStream(self._cursor, header))
            if stream.was_taken:
                return
        yield from LongFrame(self._cursor, header).parts(self._buffers, MAX_WINDOW_NBYTES)

    def _is_worth_offering(self, header: Header) -> bool:
        end, is_last, least = header.nbytes, False, self._offered_nbytes(self._cursor.at)
        while end < least and not is_last and self._cursor.has_over(end + BLOCK_HEADER_NBYTES):
            end, is_last = read_block(self._cursor, end)
        return end >= least

    def _list(self, stored_size: int, size: int) -> None:
        if max(stored_size, size) >> 32 or self._listed >= MAX_FRAMES:
            raise DamageError(f"no seek table can list its frames before byte {self._cursor.at}")
        self._entries_checksum = zlib.crc32(ENTRY.pack(stored_size, size), self._entries_checksum)
        self._listed += 1

    def _check_table(self) -> None:
        header, footer = table_ends(self._listed)
        checksum, nbytes = 0, self._listed * ENTRY.size
        is_right = self._cursor.take(len(header)) == header
        for read in range(0, nbytes if is_right else 0, READ_NBYTES):
            checksum = zlib.crc32(self._cursor.take(min(nbytes - read, READ_NBYTES)), checksum)
        if not (is_right and checksum == self._entries_checksum and self._cursor.take(len(footer)) == footer):
            raise DamageError("its seek table does not list the frames that it has")
        self._listed = self._entries_checksum = 0

    def _require_no_table_is_owed(self) -> None:
        if self._listed:
            problem = "damaged" if self._cursor.peek(1) else "cut short"
            raise DamageError(f"it is {problem} after {self._cursor.at} bytes: its announced seek table is missing")
