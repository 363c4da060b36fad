"""Framed Snappy, whose chunks are all independent."""

from collections.abc import Iterator

import numpy as np

from shardpress.codecs.batch import Status
from shardpress.codecs.containers.snappy_frames import DATA_TYPES, HEADER_NBYTES, STREAM_IDENTIFIER, SnappyFrames
from shardpress.codecs.snappy import Snappy
from shardpress.cuda.device import HOST
from shardpress.errors import DamageError
from shardpress.formats.single_file.readers.reader import Part, Reader, content_of

FRAMES = SnappyFrames()
SKIPPABLE_TYPES = range(0x80, 0xFF)
MOST_EXPANSION = 22  # a copy takes 3 bytes for 64
LONGEST_CHUNK_NBYTES = Snappy().max_encoded_size(FRAMES.max_chunk_size)


class SnappyReader(Reader):
    codec = "snappy"
    magics = (STREAM_IDENTIFIER,)

    def parts(self) -> Iterator[Part]:
        cursor = self._cursor
        while cursor.peek(1):
            nbytes, kind = divmod(cursor.peek_word(), 256)
            if kind in DATA_TYPES and nbytes <= LONGEST_CHUNK_NBYTES:
                capacity = min(MOST_EXPANSION * nbytes, FRAMES.max_chunk_size)
                yield self._take(HEADER_NBYTES + nbytes, content_of, FRAMES, capacity)
            elif kind - SKIPPABLE_TYPES.start in DATA_TYPES and self._hides_data(HEADER_NBYTES + nbytes):
                raise DamageError(f"its chunk at byte {cursor.at} holds data, but its type says to skip it")
            elif kind in SKIPPABLE_TYPES or cursor.peek(len(STREAM_IDENTIFIER)) == STREAM_IDENTIFIER:
                cursor.skip(HEADER_NBYTES + nbytes)
            elif kind in DATA_TYPES:
                raise DamageError(f"its chunk at byte {cursor.at} is larger than the format allows")
            else:
                return self._note_trailing(cursor.at)

    def _hides_data(self, nbytes: int) -> bool:
        """Notice a data chunk that one flipped bit has made skippable. No checksum covers a chunk's type."""
        record = np.array(self._cursor.peek(nbytes))
        record[0] -= SKIPPABLE_TYPES.start
        return FRAMES._decode_record(Snappy(), record, HOST.empty(FRAMES.max_chunk_size)) is not Status.CORRUPT
