"""The objects under one array or group, and those of a folder, which we read and write ourselves."""

import os
import posixpath
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from shardpress.cuda.device import HostBytes
from shardpress.errors import StorageError, storage_errors
from shardpress.storage.files import StoredFile
from shardpress.storage.paths import open_without_blocking, read_at

Write = Callable[[HostBytes], object]


class Span(NamedTuple):
    key: str
    start: int | None
    """Counted from the end if it is negative. None asks for the whole object, if it fits."""
    nbytes: int


class Objects(ABC):
    @abstractmethod
    def shown(self, key: str = "") -> str:
        """For messages."""

    @abstractmethod
    def under(self, path: str) -> Self: ...

    @abstractmethod
    def open(self, spans: Sequence[Span]) -> list[StoredFile | None]:
        """What there is of each span, or None if its object is absent."""

    @abstractmethod
    def read(self, key: str) -> bytes | None: ...

    @abstractmethod
    def create(self, key: str) -> AbstractContextManager[Write]:
        """The object appears whole when the block ends, or not at all."""

    def write(self, key: str, data: bytes) -> None:
        with self.create(key) as write:
            write(np.frombuffer(data, np.uint8))


@dataclass(frozen=True)
class Files(Objects):
    root: str
    path: str = ""
    unfinished: str = ""
    """The folder for files that are being written. Neither it nor `root` is ever made here."""

    def shown(self, key: str = "") -> str:
        return os.path.join(self.root, *filter(None, (self.path, key)))

    def under(self, path: str) -> Self:
        return replace(self, path=joined(self.path, path))

    def open(self, spans: Sequence[Span]) -> list[StoredFile | None]:
        folder = self.shown()
        return [_open_span(f"{folder}/{span.key}", span) for span in spans]

    def read(self, key: str) -> bytes | None:
        path = self.shown(key)
        with storage_errors("read", path), suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as file:
            return file.read()
        return None

    @contextmanager
    def create(self, key: str) -> Iterator[Write]:
        if not os.path.isdir(self.unfinished):
            raise StorageError(f"{self.root!r} is not there; every worker must see the store at the same path")
        draft = os.path.join(self.unfinished, secrets.token_hex(8))
        with storage_errors("write", self.shown(key)):
            with open(draft, "xb") as file:
                yield lambda data: file.write(data.data)
                file.flush()
                os.fsync(file.fileno())
            try:
                os.replace(draft, self.shown(key))
            except FileNotFoundError:
                self._make_folders_for(key)
                os.replace(draft, self.shown(key))

    def _make_folders_for(self, key: str) -> None:
        """Unlike `makedirs`, so that a task which outlives a failed write cannot bring its draft back."""
        folder = self.root
        for name in joined(self.path, key).split("/")[:-1]:
            folder = os.path.join(folder, name)
            with suppress(FileExistsError):
                os.mkdir(folder)


def _open_span(path: str, span: Span) -> StoredFile | None:
    with storage_errors("read", path):
        try:
            size = os.stat(path).st_size
        except (FileNotFoundError, NotADirectoryError):
            return None
    start = slice(span.start, None).indices(size)[0]
    return StoredFile(min(size - start, span.nbytes), partial(_read_file, path, start))


def _read_file(path: str, start: int, buffer: HostBytes, offset: int) -> int:
    with storage_errors("read", path):
        descriptor = open_without_blocking(path)
        try:
            return read_at(descriptor, buffer, start + offset)
        finally:
            os.close(descriptor)


def joined(*parts: str) -> str:
    return posixpath.join("", *filter(None, parts))
