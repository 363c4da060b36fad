"""Looking ahead in an input that is read once."""

import numpy as np

from shardpress.errors import DamageError
from shardpress.single_file.inputs import Input
from shardpress.sizes import MIB

READ_NBYTES = 4 * MIB


class Cursor:
    """What it returns stays valid, since no buffer is used twice."""

    def __init__(self, source: Input) -> None:
        self.at = 0
        self._source, self._has_ended = source, False
        self._buffer, self._ahead = bytearray(), memoryview(b"")

    def peek(self, nbytes: int) -> memoryview:
        """Fewer only at the end."""
        if nbytes > len(self._ahead) and not self._has_ended:
            self._read(max(nbytes - len(self._ahead), READ_NBYTES))
        return self._ahead[:nbytes]

    def peek_word(self) -> int:
        """Little-endian, of 32 bits or of what is left."""
        return int.from_bytes(self.peek(4), "little")

    def find(self, pattern: bytes, start: int, end: int) -> int | None:
        """Within what has been peeked at; all three places count from the cursor."""
        origin = len(self._buffer) - len(self._ahead)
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

    def _read(self, nbytes: int) -> None:
        kept = len(self._ahead)
        buffer = bytearray(kept + nbytes)
        buffer[:kept] = self._ahead
        filled = self._source.read_into(np.frombuffer(buffer, np.uint8)[kept:])
        self._has_ended = filled < nbytes
        self._buffer = buffer[: kept + filled] if self._has_ended else buffer
        self._ahead = memoryview(self._buffer)
