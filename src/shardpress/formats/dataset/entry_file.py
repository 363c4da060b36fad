"""An entry as a file object."""

import io
from functools import partial

from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.reader import STEP_NBYTES, WINDOW_NBYTES, DatasetReader, Tail
from shardpress.retry import retrying
from shardpress.storage.seekable import Seekable

AHEAD_GROWTH = 16


class EntryFile(Seekable, io.BufferedIOBase):
    """A seekable, read-only file. It keeps the last bytes that it decoded.

    It reads ahead of their chunk only in an array of blocks or tiles, and only while the reads follow each other.
    """

    def __init__(self, reader: DatasetReader, entry: Entry) -> None:
        self.name, self.mode = entry.name, "rb"
        self._reader, self._entry = reader, entry
        self._size = entry.size
        self._kept = Tail()

    def tell(self) -> int:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        return self._position

    def close(self) -> None:
        self._kept = Tail()
        super().close()

    def read(self, size: int | None = -1) -> bytes:
        start = self.tell()
        end = self._entry.size if size is None or size < 0 else min(start + size, self._entry.size)
        data = self._from_kept(end)
        if start + len(data) < end:
            data = retrying(partial(self._extended, data, range(start + len(data), end)))
        self._position += len(data)
        return data

    def read1(self, size: int | None = -1) -> bytes:
        return self.read(self._ready(size))

    def readline(self, size: int | None = -1) -> bytes:
        """Read a line a chunk at a time, since the inherited method goes byte by byte."""
        line = bytearray()
        while not line.endswith(b"\n") and (ready := self._ready(-1 if size is None else size - len(line))):
            start = self._position - self._kept.start
            line_end = self._kept.data.find(b"\n", start, start + ready) + 1
            line += self.read(line_end - start if line_end else ready)
        return bytes(line)

    def _extended(self, data: bytes, wanted: range) -> bytes:
        """Append a range to `data`. It grows only by what really decodes, whatever size the manifest claims."""
        gathered = io.BytesIO()
        gathered.write(data)
        is_sequel = self._kept.data and wanted.start == self._kept.start + len(self._kept.data)
        ahead = min(max(AHEAD_GROWTH * len(self._kept.data), STEP_NBYTES), WINDOW_NBYTES) if is_sequel else 0
        self._kept = self._reader.read(self._entry, wanted, gathered.write, ahead)
        return gathered.getvalue()

    def _ready(self, size: int | None) -> int:
        """Keep the bytes at the position, and return how many of `size` they can give."""
        position = self.tell()
        if size == 0 or not self.read(1):
            return 0
        self._position = position
        nbytes = min(self._kept.start + len(self._kept.data), self._entry.size) - position
        return nbytes if size is None or size < 0 else min(size, nbytes)

    def _from_kept(self, end: int) -> bytes:
        if not self._kept.start <= self._position < end:
            return b""
        return self._kept.data[self._position - self._kept.start : end - self._kept.start]
