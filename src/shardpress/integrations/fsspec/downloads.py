"""Copying entries to local files. Small ones are read in batches, so that they share the decoding of their chunks."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from stat import S_IRUSR, S_IRWXG, S_IRWXU, S_ISREG, S_IWUSR
from typing import IO, Any

from shardpress.cuda.device import HOST
from shardpress.formats.dataset.entries import FOLDER, Entry
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.integrations.fsspec.ranges import Wanted, fill, read_all
from shardpress.sizes import MIB

BATCH_NBYTES, BATCH_FILES = 64 * MIB, 1 << 14

Progress = Callable[[int], object]


class Downloads:
    """A small file is written only by a later `add`, or by `flush`."""

    def __init__(self, reader: DatasetReader) -> None:
        self._reader, self._nbytes = reader, 0
        self._waiting: list[tuple[Entry, str]] = []

    def add(self, entry: Entry, path: str, progress: Progress) -> None:
        if entry.kind == FOLDER:
            os.makedirs(path, _mode_of(entry, 0o777) | S_IRWXU, exist_ok=True)
        elif entry.size >= BATCH_NBYTES:
            with _created(path, entry) as file:
                self.copy(entry, file, progress)
        else:
            self._waiting.append((entry, path))
            self._nbytes += entry.size
            if self._nbytes >= BATCH_NBYTES or len(self._waiting) >= BATCH_FILES:
                self.flush()
            progress(entry.size)

    def flush(self) -> None:
        waiting, self._waiting, self._nbytes = self._waiting, [], 0
        contents = read_all(self._reader, [Wanted(entry, range(entry.size)) for entry, _ in waiting])
        for (entry, path), data in zip(waiting, contents, strict=True):
            with _created(path, entry) as file:
                file.write(data)

    def copy(self, entry: Entry, file: IO[Any], progress: Progress) -> None:
        memory = HOST.empty(min(entry.size, BATCH_NBYTES)).data
        for start in range(0, entry.size, BATCH_NBYTES):
            fill(self._reader, [(entry, start, part := memory[: entry.size - start])])
            file.write(part)
            progress(len(part))


def _mode_of(entry: Entry, default: int) -> int:
    """Return the mode for a copy, which the umask narrows. The copy's group may not be the one that was let in."""
    return entry.mode & 0o777 & ~(0 if entry.group is None else S_IRWXG) if entry.has_mode else default


@contextmanager
def _created(path: str, entry: Entry) -> Iterator[IO[bytes]]:
    """Open a file to write, and remove it on failure, so that a part of it cannot pass for the whole."""
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb", opener=partial(os.open, mode=_mode_of(entry, 0o666) | S_IRUSR | S_IWUSR)) as file:
        try:
            yield file
            file.flush()
        except BaseException:
            if S_ISREG(os.lstat(path).st_mode):
                os.unlink(path)
            raise
