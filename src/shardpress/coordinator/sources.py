"""The files to store, and reading them in a way that notices a change."""

import contextvars
import itertools
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

from shardpress.cuda.device import HostBytes
from shardpress.dataset.entries import Entry
from shardpress.errors import StorageError, storage_errors
from shardpress.paths import open_without_blocking, read_at
from shardpress.remote.filesystem import Reader, Remote
from shardpress.retry import raise_if_stopped

DEFAULT_FILE_MODE = 0o644
REQUESTS_AT_ONCE = 8  # for each lane


class RemoteFile(NamedTuple):
    remote: Remote
    path: str
    version: str | None
    is_seekable: bool


class Source(NamedTuple):
    name: str
    path: str
    """Fit to be shown, even if it is a URL."""
    kind: str
    size: int
    mode: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    target: str | None
    remote: RemoteFile | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal identities mean equal bytes."""
        local = (self.name, self.path, self.size, self.mtime_ns, self.ctime_ns, self.inode)
        return (*local, self.remote.version, self.remote.path.partition("?")[2]) if self.remote else local

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1].lower()

    def to_entry(self, offset: int, attrs: dict[str, Any] | None) -> Entry:
        return Entry(self.name, self.kind, self.size, self.mode, self.mtime_ns, self.target, attrs, offset)

    def check_unchanged(self) -> None:
        if self.remote:
            now = self.remote.remote.stat(self.remote.path)
            _require_unchanged(self, now and (now.size, now.version) == (self.size, self.remote.version))
        else:
            with storage_errors("read", self.path):
                _require_unchanged(self, _is_as_scanned(self, os.stat(self.path)))


Part = tuple[Source, int, HostBytes]
"""A source, an offset in it, and a buffer for the bytes from there."""


class SourceReader:
    """For one task, which reads in order. The bytes are known to be good only after `finish`."""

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
            _read_side_by_side(whole_remote_files)

    def finish(self) -> None:
        if source := self._close():
            source.check_unchanged()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._close()

    def _read_remote(self, source: Source, offset: int, buffer: HostBytes) -> None:
        assert source.remote
        raise_if_stopped()
        if not self._open or self._open[0] is not source:
            self.finish()
            self._open = source, source.remote.remote.reader(source.remote.path, source.remote.version)
        _require_unchanged(source, self._open[1].read_into(buffer, offset) == buffer.size)

    def _close(self) -> Source | None:
        if not self._open:
            return None
        (source, reader), self._open = self._open, None
        reader.close()
        return source


def stream_offsets(sources: list[Source], start: int) -> list[int]:
    """Where each source starts in the stream, and then where the last one ends."""
    return list(itertools.accumulate((source.size for source in sources), initial=start))


def _read_local(source: Source, offset: int, buffer: HostBytes) -> None:
    with storage_errors("read", source.path):
        descriptor = open_without_blocking(source.path)
        try:
            is_filled = read_at(descriptor, buffer, offset) == buffer.size
            _require_unchanged(source, is_filled and _is_as_scanned(source, os.fstat(descriptor)))
        finally:
            os.close(descriptor)


def _read_side_by_side(parts: list[Part]) -> None:
    """Small objects cost a round trip each, whatever their size."""

    def read_one(part: Part) -> None:
        with SourceReader() as reader:
            reader._read_remote(*part)
            reader.finish()

    contexts = [contextvars.copy_context() for _ in parts]  # so that the job hears of retries
    with ThreadPoolExecutor(REQUESTS_AT_ONCE, "shardpress-request") as pool:
        list(pool.map(lambda context, part: context.run(read_one, part), contexts, parts))


def _is_as_scanned(source: Source, now: os.stat_result) -> bool:
    """Not by the inode, which on some file systems differs from node to node."""
    return (now.st_size, now.st_mtime_ns, now.st_ctime_ns) == (source.size, source.mtime_ns, source.ctime_ns)


def _require_unchanged(source: Source, is_unchanged: object) -> None:
    if not is_unchanged:
        raise StorageError(f"{source.path!r} changed while it was being read")
