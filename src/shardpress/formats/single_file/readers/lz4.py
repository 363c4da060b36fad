"""LZ4 frames. Their blocks are independent, unless the frame links them or is of the legacy kind."""

from collections.abc import Iterable, Iterator

import numpy as np

from shardpress.codecs.containers.lz4_frame import (
    CHECKSUM_NBYTES,
    HEADER_NBYTES,
    MAGIC,
    STORED_FLAG,
    WINDOW_NBYTES,
    Lz4Frame,
    checksum_of,
    xxh32,
)
from shardpress.codecs.lz4 import Lz4
from shardpress.errors import DamageError
from shardpress.formats.single_file.lz4_header import HAS_BLOCK_CHECKSUMS, HAS_CHECKSUM, IS_INDEPENDENT, read_header
from shardpress.formats.single_file.readers.reader import Part, Reader, content_of, damaged
from shardpress.formats.single_file.streams.stream import Stream
from shardpress.sizes import MIB
from shardpress.storage.files import Buffer

MOST_EXPANSION = 255

LEGACY_MAGIC = bytes.fromhex("02214c18")
LEGACY_BLOCK_NBYTES = 8 * MIB  # more than the kernels take


class Lz4Reader(Reader):
    codec = "lz4"
    magics = (MAGIC, LEGACY_MAGIC)

    def parts(self) -> Iterator[Part | Stream]:
        while magic := self._cursor.peek(len(MAGIC)):
            if magic == MAGIC:
                yield from self._frame_parts(_Frame(self._cursor.at, *read_header(self._cursor)))
            elif magic == LEGACY_MAGIC:
                yield from self._legacy_parts()
            elif not self._skip_frame():
                return self._note_trailing(self._cursor.at)

    def _frame_parts(self, frame: "_Frame") -> Iterator[Part | Stream]:
        if not frame.flags & IS_INDEPENDENT and self._is_worth_offering(frame):
            from shardpress.formats.single_file.streams.lz4 import Lz4Stream

            yield (stream := Lz4Stream(self._cursor, frame.container, frame.block_size, frame.hasher))
            frame.size += stream.size
        while word := self._cursor.peek_word():
            nbytes = word % STORED_FLAG
            if nbytes > frame.block_size:
                raise DamageError(f"its block at byte {self._cursor.at} is larger than its frame allows")
            record_nbytes = frame.container.max_record_size(nbytes)
            capacity = nbytes if word >= STORED_FLAG else min(MOST_EXPANSION * nbytes, frame.block_size)
            if frame.flags & IS_INDEPENDENT:
                yield self._take(record_nbytes, frame.finish_independent, frame.container, capacity)
            else:
                yield self._take(record_nbytes, frame.finish_linked)
        yield self._take(HEADER_NBYTES + (CHECKSUM_NBYTES if frame.flags & HAS_CHECKSUM else 0), frame.finish_end)

    def _is_worth_offering(self, frame: "_Frame") -> bool:
        end, least = 0, self._offered_nbytes(frame.at)
        while end < least and (word := int.from_bytes(self._cursor.peek(end + HEADER_NBYTES)[end:], "little")):
            end += frame.container.max_record_size(word % STORED_FLAG)
        return end >= least

    def _legacy_parts(self) -> Iterator[Part]:
        """Yield the blocks of a legacy frame. It has no end mark, but any magic is larger than a block."""
        self._cursor.skip(len(LEGACY_MAGIC))
        longest = Lz4().max_encoded_size(LEGACY_BLOCK_NBYTES)
        while self._cursor.peek(1) and (nbytes := self._cursor.peek_word()) <= longest:
            yield self._take(HEADER_NBYTES + nbytes, _finish_legacy)


class _Frame:
    """Follows one frame. Its content's checksum is one serial chain, so the CPU keeps that."""

    def __init__(self, at: int, flags: int, block_size: int, declared_size: int | None) -> None:
        self.flags, self.block_size = flags, block_size
        self.container = Lz4Frame(has_checksums=bool(flags & HAS_BLOCK_CHECKSUMS))
        self.at, self._declared_size = at, declared_size
        self.size, self.hasher, self._window = 0, xxh32() if flags & HAS_CHECKSUM else None, b""

    def finish_independent(self, part: Part, decoded: memoryview | None) -> Iterable[Buffer]:
        return map(self._counted, content_of(part, decoded))

    def finish_linked(self, part: Part, decoded: memoryview | None) -> Iterable[Buffer]:
        if not (found := self.container.intact_payload(np.frombuffer(part.data, np.uint8))):
            raise damaged(part)
        payload, is_stored = found
        content = payload.tobytes() if is_stored else _decode(part, payload.data, self.block_size, self._window)
        self._window = (self._window + content[-WINDOW_NBYTES:])[-WINDOW_NBYTES:]
        return (self._counted(content),)

    def finish_end(self, part: Part, decoded: memoryview | None) -> Iterable[Buffer]:
        self._window = b""  # a step may hold thousands of frames
        if self._declared_size not in (None, self.size):
            raise DamageError(f"its frame at byte {self.at} holds {self.size} bytes, not {self._declared_size}")
        if self.hasher and part.data[HEADER_NBYTES:] != checksum_of(self.hasher):
            raise DamageError(f"its frame at byte {self.at} fails its checksum")
        return ()

    def _counted(self, content: Buffer) -> Buffer:
        self.size += len(content)
        if self.hasher:
            self.hasher.update(content)
        return content


def _finish_legacy(part: Part, decoded: memoryview | None) -> Iterable[Buffer]:
    return (_decode(part, part.data[HEADER_NBYTES:], LEGACY_BLOCK_NBYTES, b""),)


def _decode(part: Part, block: memoryview, most_nbytes: int, window: bytes) -> bytes:
    import lz4.block

    try:
        return bytes(lz4.block.decompress(block, uncompressed_size=most_nbytes, dict=window))
    except lz4.block.LZ4BlockError:
        raise damaged(part) from None
