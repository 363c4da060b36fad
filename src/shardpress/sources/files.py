"""The files to store, and reading them in a way that notices a change."""

import errno
import hashlib
import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shardpress.cuda.device import HOST, HostBytes, address_of
from shardpress.errors import StorageError
from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.entry_table import NANOSECONDS
from shardpress.native.steps import Numbers
from shardpress.native.texts import Texts
from shardpress.retry import raise_if_stopped
from shardpress.sizes import MIB
from shardpress.storage import batches
from shardpress.storage.files import ReadInto
from shardpress.storage.filesystem import FileSystem
from shardpress.storage.requests import Fetch, ReadAhead, Wanted, all_at_once

SOURCES_AT_ONCE = 8
NBYTES_PER_THREAD = 4 * MIB + 1
# What reading says of a file that has changed, that is gone, or whose name is now something else's.
CHANGES = (batches.CHANGED, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ESPIPE, errno.ENXIO)


class RemoteFile(NamedTuple):
    filesystem: FileSystem
    path: str
    version: str | None
    is_seekable: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Source(Entry):
    """An entry as it will be stored, and where it comes from."""

    path: str
    """Fit to be shown, even if it is a URL."""
    remote: RemoteFile | None = None

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1].lower()

    def fetcher(self) -> Fetch | None:
        """Return a way to read it with many requests at once, each of which shows that it is unchanged."""
        remote = self.remote
        return remote.filesystem.fetcher(remote.path, remote.version) if remote and remote.version else None

    def check_remote(self) -> None:
        assert self.remote
        now = self.remote.filesystem.stat(self.remote.path)
        self.require_unchanged(now and (now.size, now.version) == (self.size, self.remote.version))

    def require_unchanged(self, is_unchanged: object) -> None:
        if not is_unchanged:
            raise _changed(self.path)


Part = tuple[Source, int, HostBytes]
"""A source, an offset in it, and a buffer for the bytes from there."""


class ReadPart(NamedTuple):
    name: str
    offset: int
    size: int
    digest: bytes = b""
    """The SHA-256 of what was read. A hole has none."""


@dataclass
class Watch:
    """A record of the local files that change while they are read.

    With it, reading goes on in spite of a change. A careful one also hashes all that is read.
    """

    is_careful: bool = False
    changed: set[str] = field(default_factory=set)
    parts: list[ReadPart] = field(default_factory=list)


class SourceReader(ExitStack):
    """Reads sources in order, for one task. The bytes are known to be good only after `finish`."""

    def __init__(self, watch: Watch | None = None) -> None:
        super().__init__()
        self.watch = watch
        self._ahead: ReadAhead | None = None
        self._open: tuple[Source, ReadInto] | None = None
        self._opened = self.enter_context(ExitStack())

    def expect(self, spans: Iterable[tuple[Source, range]]) -> None:
        """Say what the next reads will ask for, so that it is fetched ahead where the storage gains by that."""
        self._ahead = self.enter_context(closing(_read_ahead(spans)))

    def read(self, parts: Iterable[Part]) -> None:
        unexpected, whole_remote_files = [], []
        for source, offset, buffer in parts:
            if not source.remote:
                _read_local(source, offset, buffer, self.watch)
            elif self._ahead and self._ahead.is_next(source, offset):
                _read_fetched(self._ahead, source, offset, buffer)
            elif source.fetcher():
                unexpected.append((source, offset, buffer))
            elif buffer.size == source.size:
                whole_remote_files.append((source, offset, buffer))
            else:
                self._read_remote(source, offset, buffer)
        if unexpected:
            with closing(_read_ahead((source, range(at, at + part.size)) for source, at, part in unexpected)) as ahead:
                for part in unexpected:
                    _read_fetched(ahead, *part)
        if whole_remote_files:
            self.finish()  # a server may answer one request at a time
            all_at_once(self.read_alone, whole_remote_files, SOURCES_AT_ONCE)

    def read_quickly(self, source: Source, offset: int, buffer: HostBytes) -> None:
        """Read one part, and a long local one in several threads, for a job whose one lane does all the reading."""
        if source.remote:
            self.read([(source, offset, buffer)])
        else:
            _read_local(source, offset, buffer, self.watch, min(buffer.size // NBYTES_PER_THREAD + 1, batches.THREADS))

    def read_bytes(self, source: Source, offset: int, nbytes: int) -> bytes:
        buffer = np.empty(nbytes, np.uint8)
        self.read([(source, offset, buffer)])
        return buffer.tobytes()

    def finish(self) -> None:
        if self._open:
            (source, _), self._open = self._open, None
            self._opened.close()
            source.check_remote()

    @classmethod
    def read_alone(cls, part: Part) -> None:
        """Read one part with a reader of its own, so that any thread may."""
        with cls() as reader:
            (reader._read_remote if part[0].remote else _read_local)(*part)
            reader.finish()

    def _read_remote(self, source: Source, offset: int, buffer: HostBytes) -> None:
        assert source.remote
        raise_if_stopped()
        if not self._open or self._open[0] != source:
            self.finish()
            filesystem, path, version, _ = source.remote
            self._open = source, self._opened.enter_context(filesystem.reading(path, version))
        source.require_unchanged(self._open[1](buffer, offset) == buffer.size)


def _read_ahead(spans: Iterable[tuple[Source, range]]) -> ReadAhead:
    return ReadAhead(Wanted(source, fetch, span) for source, span in spans if (fetch := source.fetcher()))


def _read_fetched(ahead: ReadAhead, source: Source, offset: int, buffer: HostBytes) -> None:
    source.require_unchanged(ahead.read_into(source, buffer, offset) == buffer.size)


def _read_local(source: Source, offset: int, buffer: HostBytes, watch: Watch | None = None, threads: int = 1) -> None:
    part, mtime = (offset, address_of(buffer), buffer.size), divmod(source.mtime_ns, NANOSECONDS)
    columns = np.array([*part, source.size, *mtime, source.stamp[0]])[:, None].repeat(threads, 1)
    if threads > 1:
        bounds = np.arange(threads + 1) * buffer.size // threads
        columns[:2] += bounds[:-1]
        columns[2] = np.diff(bounds)
    names, paths = Texts.of([source.name] * threads), Texts.of_paths([source.path] * threads)
    read_local(names, paths, watch, *columns, threads=threads)


def read_local(names: Texts, paths: Texts, watch: Watch | None, *columns: Numbers, threads: int = 1) -> None:
    """Read parts of files. Without a watch it raises if one has changed. The columns are files.c's `ReadCall`."""
    errors = batches.run("read_part", paths, *columns, threads=threads)
    if np.count_nonzero(errors):
        if watch:
            watch.changed.update(names[np.isin(errors, CHANGES)].tolist())
        for row in [] if watch else (errors == batches.CHANGED).nonzero()[0].tolist():
            raise _changed(os.fsdecode(paths.at(row)))
        batches.raise_first(errors, "read", lambda row: os.fsdecode(paths.at(row)), CHANGES if watch else ())
    if watch and watch.is_careful:
        for name, offset, address, size in zip(names.tolist(), *(own.tolist() for own in columns[:3]), strict=True):
            digest = hashlib.sha256(HOST.borrow(address, size, None).data).digest()
            watch.parts.append(ReadPart(name, offset, size, digest))


def _changed(path: str) -> StorageError:
    return StorageError(f"{path!r} changed while it was being read")
