"""Looking ahead in an input that is read once."""

import weakref

import numpy as np

from shardpress.errors import DamageError
from shardpress.sizes import MIB
from shardpress.storage.files import Input

READ_NBYTES = 4 * MIB


class Cursor:
    """A position in an input. What it returns stays valid, since a buffer is reused only once nothing refers to it."""

    def __init__(self, source: Input) -> None:
        self.at = 0
        self._source, self._has_ended = source, False
        self._buffer, self._filled, self._ahead = bytearray(), 0, memoryview(b"")
        self._spare_buffers: list[bytearray] = []  # new memory costs more than reading into it

    def peek(self, nbytes: int) -> memoryview:
        """Return the next `nbytes` without passing them, or fewer at the end."""
        if nbytes > len(self._ahead) and not self._has_ended:
            self._read(nbytes)
        return self._ahead[:nbytes]

    def peek_word(self) -> int:
        """Return the next 32 bits, or what is left, as a little-endian number."""
        return int.from_bytes(self.peek(4), "little")

    def find(self, pattern: bytes, start: int, end: int) -> int | None:
        """Search what has been peeked at. The bounds and the result count from the cursor."""
        origin = self._filled - len(self._ahead)
        found = self._buffer.find(pattern, origin + start, origin + end)
        return None if found < 0 else found - origin

    def take(self, nbytes: int) -> memoryview:
        if len(data := self.peek(nbytes)) < nbytes:
            raise self.cut_short()
        self._ahead = self._ahead[nbytes:]
        self.at += nbytes
        return data

    def skip(self, nbytes: int) -> None:
        for skipped in range(0, nbytes, READ_NBYTES):
            self.take(min(nbytes - skipped, READ_NBYTES))

    def cut_short(self) -> DamageError:
        return DamageError(f"it is cut short after {self.at + len(self._ahead)} bytes")

    def _read(self, least_nbytes: int) -> None:
        kept = len(self._ahead)
        # Reading as much again as is kept bounds the copying, however far a reader looks ahead.
        nbytes = max(least_nbytes, READ_NBYTES, 2 * kept)
        spare = self._spare_buffers.pop() if self._spare_buffers else bytearray()
        self._buffer = spare if len(spare) >= nbytes else bytearray(nbytes)
        array = np.frombuffer(self._buffer, np.uint8)
        weakref.finalize(array, self._spare_buffers.append, self._buffer)
        array[:kept] = self._ahead
        self._filled = kept + self._source.read_into(array[kept:])
        self._has_ended, self._ahead = self._filled < array.size, array.data[: self._filled]
