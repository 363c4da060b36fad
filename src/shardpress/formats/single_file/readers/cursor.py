"""Looking ahead in an input that is read once."""

import weakref
from collections.abc import Sequence

import numpy as np

from shardpress.cuda.device import HostBytes
from shardpress.errors import DamageError
from shardpress.sizes import MIB
from shardpress.storage.files import Input

READ_NBYTES = 4 * MIB


class Buffers:
    """Makes buffers, and uses one again once nothing refers to it. New memory costs more than filling it."""

    def __init__(self) -> None:
        self._spare: list[HostBytes] = []

    def take(self, nbytes: int) -> HostBytes:
        memory = self._spare.pop() if self._spare else None
        memory = memory if memory is not None and memory.size >= nbytes else np.empty(nbytes, np.uint8)
        array = np.frombuffer(memory.data, np.uint8)[:nbytes]
        weakref.finalize(array.base, self._spare.append, memory)
        return array


class Cursor:
    """A position in an input. What it returns stays valid."""

    def __init__(self, source: Input) -> None:
        self.at, self.source = 0, source
        self._ahead, self._has_ended, self._buffers = memoryview(b""), False, Buffers()
        self._buffer = self._ahead  # it ends in what is ahead, and may start with what was passed last

    def peek(self, nbytes: int) -> memoryview:
        """Return the next `nbytes` without passing them, or fewer at the end."""
        if nbytes > len(self._ahead) and not self._has_ended:
            self._read(nbytes)
        return self._ahead[:nbytes]

    def peek_word(self) -> int:
        """Return the next 32 bits, or what is left, as a little-endian number."""
        return int.from_bytes(self.peek(4), "little")

    def has_over(self, nbytes: int) -> bool:
        """Tell whether more than `nbytes` are left. Of a pipe, it reads that far ahead."""
        if self.source.size is not None:
            return self.source.size - self.at > nbytes
        while len(self._ahead) <= nbytes and not self._has_ended:
            self._read(len(self._ahead) + 1)
        return len(self._ahead) > nbytes

    def take(self, nbytes: int) -> memoryview:
        if len(data := self.peek(nbytes)) < nbytes:
            raise self.cut_short()
        self._ahead = self._ahead[nbytes:]
        self.at += nbytes
        return data

    def skip(self, nbytes: int) -> None:
        for skipped in range(0, nbytes, READ_NBYTES):
            self.take(min(nbytes - skipped, READ_NBYTES))

    def take_end(self, nbytes: int) -> memoryview:
        """Pass the rest of an input that has a `path`, and return its last bytes."""
        self.source.skip_to(at := max((self.source.size or 0) - nbytes, 0))
        self.at, self._ahead, self._has_ended = at, memoryview(b""), False
        return self.take(len(self.peek(nbytes)))

    def read_into(self, buffer: HostBytes) -> int:
        """Pass as many bytes as the buffer takes. What has not been peeked at goes straight into it."""
        kept = min(len(self._ahead), buffer.size)
        buffer[:kept], self._ahead = self._ahead[:kept], self._ahead[kept:]
        nbytes = kept
        if kept < buffer.size and not self._has_ended:
            nbytes, self._buffer = kept + self._fill(buffer[kept:]), self._ahead
        self.at += nbytes
        return nbytes

    def go_back(self, pieces: Sequence[HostBytes]) -> None:
        """Take back the last bytes that were passed."""
        self.at -= (nbytes := sum(piece.size for piece in pieces))
        if (passed := len(self._buffer) - len(self._ahead)) >= nbytes:
            self._ahead = self._buffer[passed - nbytes :]
        else:
            self._ahead = self._buffer = np.concatenate([*pieces, np.frombuffer(self._ahead, np.uint8)]).data

    def cut_short(self) -> DamageError:
        return DamageError(f"it is cut short after {self.at + len(self._ahead)} bytes")

    def _read(self, least_nbytes: int) -> None:
        kept = len(self._ahead)
        # Reading as much again as is kept bounds the copying, however far a reader looks ahead.
        buffer = self._buffers.take(max(least_nbytes, READ_NBYTES, 2 * kept))
        buffer[:kept] = self._ahead
        self._ahead = self._buffer = buffer.data[: kept + self._fill(buffer[kept:])]

    def _fill(self, buffer: HostBytes) -> int:
        nbytes = self.source.read_into(buffer)
        self._has_ended = nbytes < buffer.size
        return nbytes
