"""What the layers above read from: a file at any offset, or a stream from first byte to last."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np

from shardpress.cuda.device import FillAt, HostBytes
from shardpress.storage.access import Access
from shardpress.storage.requests import Fetch, ReadAhead, Wanted

Buffer = bytes | memoryview
ReadInto = Callable[[HostBytes, int], int]
"""It fills the buffer from an offset, unless the file ends first, and returns the bytes read."""


@dataclass(frozen=True)
class StoredFile:
    size: int
    read_into: ReadInto
    fetch: Fetch | None = None

    @classmethod
    def holding(cls, content: Buffer) -> "StoredFile":
        data = np.frombuffer(content, np.uint8)

        def read_into(buffer: HostBytes, offset: int) -> int:
            part = data[offset : offset + buffer.size]
            buffer[: part.size] = part
            return part.size

        return cls(data.size, read_into)

    @contextmanager
    def expecting(self, spans: Iterable[range]) -> Iterator["StoredFile"]:
        """Give this file for a reader who wants those ranges in order. They are fetched ahead, where that helps."""
        if not (fetch := self.fetch):
            yield self
            return
        with closing(ReadAhead(Wanted(None, fetch, span) for span in spans)) as ahead:
            yield self.served_by(ahead)

    def served_by(self, ahead: ReadAhead) -> "StoredFile":
        def read_into(buffer: HostBytes, offset: int) -> int:
            nbytes = ahead.read_into(None, buffer, offset)
            return nbytes if nbytes == buffer.size else nbytes + self.read_into(buffer[nbytes:], offset + nbytes)

        return StoredFile(self.size, read_into)

    def read(self, nbytes: int, offset: int = 0) -> bytes:
        buffer = np.empty(nbytes, np.uint8)
        return buffer[: self.read_into(buffer, offset)].tobytes()

    def fill_at(self, offset: int, buffer: HostBytes) -> None:
        """Read, with zeros for what cannot be read. Otherwise an earlier batch there might pass the checksums."""
        if (nbytes := self.read_into(buffer, offset)) < buffer.size:
            buffer[nbytes:] = 0


class Input(ABC):
    name: str
    size: int | None = None
    status: os.stat_result | None = None
    """Of a local file that was given by its name, or as standard input."""
    path: str | None = None
    """Of a local file that a library may read by itself. Only such an input can `skip_to`."""
    is_pipe = False
    """Then a producer that fails looks like the end."""
    access = Access()

    def emptiness(self) -> str | None:
        """Once a pipe has ended, return a sentence if it held only what a failed producer leaves behind."""
        return None

    @abstractmethod
    def read_into(self, buffer: HostBytes) -> int:
        """Fill the buffer, unless the input ends first, and return the bytes read."""

    def skip_to(self, offset: int) -> None:
        raise TypeError(f"{self.name} is read only in order")

    def claim(self, most_nbytes: int) -> tuple[int, FillAt]:
        """Reserve the next bytes. Return their number, and a call that fetches them, which any thread may make."""
        data = np.empty(most_nbytes, np.uint8)
        nbytes = self.read_into(data)
        return nbytes, filling_from(data)


def filling_from(data: HostBytes, start: int = 0) -> FillAt:
    """Return a call that reads from `data`, whose first byte has the offset `start`."""
    return lambda offset, buffer: np.copyto(buffer, data[offset - start : offset - start + buffer.size])
