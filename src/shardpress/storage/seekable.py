"""Python file objects over bytes that can be read at any offset."""

import errno
import io
import operator
from functools import lru_cache
from typing import Any

from shardpress.sizes import KIB
from shardpress.storage.filesystem import FileSystem

BLOCK_NBYTES, KEPT_BLOCKS = 256 * KIB, 64


class Seekable(io.IOBase):
    """A read-only file of a known size. A subclass reads at `_position`, and moves it on."""

    _size: int
    _position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self._size}
        if whence not in origins:
            raise ValueError(f"invalid whence {whence!r}")
        if (position := origins[whence] + operator.index(offset)) < 0:
            raise OSError(errno.EINVAL, "cannot seek before the start of the file")
        self._position = position
        return position


class CachedFile(Seekable, io.RawIOBase):
    """The file at a file system's root, for a library that reads a few bytes at a time. Such reads share requests."""

    def __init__(self, filesystem: FileSystem, size: int) -> None:
        self._filesystem, self._size = filesystem, size
        self._block = lru_cache(KEPT_BLOCKS)(lambda number: self._read(number * BLOCK_NBYTES, BLOCK_NBYTES))

    def readinto(self, buffer: Any) -> int:
        span = range(self._size)[self._position :][: len(buffer)]
        if len(span) > BLOCK_NBYTES:
            data = self._read(span.start, len(span))
        else:
            numbers = range(span.start // BLOCK_NBYTES, -(-span.stop // BLOCK_NBYTES)) if span else ()
            data = b"".join(map(self._block, numbers))[span.start % BLOCK_NBYTES :][: len(span)]
        memoryview(buffer).cast("B")[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read(self, offset: int, nbytes: int) -> bytes:
        return self._filesystem.read(self._filesystem.root, offset, nbytes) or b""
