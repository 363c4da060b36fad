"""The files to store, and reading them in a way that notices a change."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from shardpress.cuda.device import HostBytes
from shardpress.errors import StorageError, storage_errors
from shardpress.formats.dataset.entries import Entry
from shardpress.retry import raise_if_stopped
from shardpress.storage.filesystem import Stat, asked_at_once
from shardpress.storage.paths import open_without_blocking, read_at
from shardpress.storage.remote.filesystem import Reader, Remote


class RemoteFile(NamedTuple):
    remote: Remote
    path: str
    version: str | None
    is_seekable: bool

    def stat(self) -> Stat | None:
        return self.remote.stat(self.path)

    def reader(self) -> Reader:
        return self.remote.reader(self.path, self.version)


class Source(NamedTuple):
    name: str
    path: str
    """Fit to be shown, even if it is a URL."""
    kind: str
    size: int
    mode: int
    mtime_ns: int
    ctime_ns: int = 0
    inode: int = 0
    target: str | None = None
    remote: RemoteFile | None = None
    has_mode: bool = True
    group: int | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        """The facts by which a later run recognises this source. Equal identities mean equal bytes."""
        local = (self.name, self.path, self.size, self.mtime_ns, self.ctime_ns, self.inode)
        return (*local, self.remote.version, self.remote.path.partition("?")[2]) if self.remote else local

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1].lower()

    def to_entry(self, offset: int, attrs: dict[str, Any] | None) -> Entry:
        facts = (self.name, self.kind, self.size, self.mode, self.mtime_ns, self.target)
        return Entry(*facts, attrs, offset, has_mode=self.has_mode, group=self.group)

    def check_unchanged(self) -> None:
        if self.remote:
            now = self.remote.stat()
            self.require_unchanged(now and (now.size, now.version) == (self.size, self.remote.version))
        else:
            with storage_errors("read", self.path):
                self.require_unchanged(_is_as_scanned(self, os.stat(self.path)))

    def require_unchanged(self, is_unchanged: object) -> None:
        if not is_unchanged:
            raise StorageError(f"{self.path!r} changed while it was being read")


Part = tuple[Source, int, HostBytes]
"""A source, an offset in it, and a buffer for the bytes from there."""


class SourceReader:
    """Reads sources in order, for one task. The bytes are known to be good only after `finish`."""

    def __init__(self) -> None:
        self._open: tuple[Source, Reader] | None = None

    def read(self, parts: Iterable[Part]) -> None:
        whole_remote_files = []
        for source, offset, buffer in parts:
            if not source.remote:
                _read_local(source, offset, buffer)
            elif buffer.size == source.size:
                whole_remote_files.append((source, offset, buffer))
            else:
                self._read_remote(source, offset, buffer)
        if whole_remote_files:
            self.finish()  # a server may answer one request at a time
            with asked_at_once(self._read_alone, whole_remote_files) as reads:
                list(reads)

    def read_bytes(self, source: Source, offset: int, nbytes: int) -> bytes:
        buffer = np.empty(nbytes, np.uint8)
        self.read([(source, offset, buffer)])
        return buffer.tobytes()

    def finish(self) -> None:
        if source := self._close():
            source.check_unchanged()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._close()

    @classmethod
    def _read_alone(cls, part: Part) -> None:
        with cls() as reader:
            reader._read_remote(*part)
            reader.finish()

    def _read_remote(self, source: Source, offset: int, buffer: HostBytes) -> None:
        assert source.remote
        raise_if_stopped()
        if not self._open or self._open[0] is not source:
            self.finish()
            self._open = source, source.remote.reader()
        source.require_unchanged(self._open[1].read_into(buffer, offset) == buffer.size)

    def _close(self) -> Source | None:
        if not self._open:
            return None
        (source, reader), self._open = self._open, None
        reader.close()
        return source


def _read_local(source: Source, offset: int, buffer: HostBytes) -> None:
    with storage_errors("read", source.path):
        descriptor = open_without_blocking(source.path)
        try:
            is_filled = read_at(descriptor, buffer, offset) == buffer.size
            source.require_unchanged(is_filled and _is_as_scanned(source, os.fstat(descriptor)))
        finally:
            os.close(descriptor)


def _is_as_scanned(source: Source, now: os.stat_result) -> bool:
    """Tell whether a file is unchanged. The inode is left out, since it may differ from node to node."""
    return (now.st_size, now.st_mtime_ns, now.st_ctime_ns) == (source.size, source.mtime_ns, source.ctime_ns)
