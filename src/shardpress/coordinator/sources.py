"""Finding the files to store, and reading them in a way that notices a change."""

import itertools
import os
import stat
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from shardpress.coordinator.effort import Effort
from shardpress.coordinator.selection import Selection, Start
from shardpress.cuda.device import HostBytes
from shardpress.dataset.entries import FILE, FOLDER, SYMLINK, Entry, is_safe_name, to_stored_name
from shardpress.dataset.storage import open_without_blocking, read_at
from shardpress.errors import StorageError, UsageError, storage_errors

Inspect = Callable[[str, os.stat_result], None]

KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: SYMLINK}
SPECIAL_KINDS = {stat.S_IFSOCK: "socket", stat.S_IFIFO: "FIFO"}


class Source(NamedTuple):
    name: str
    path: str
    kind: str
    size: int
    mode: int
    mtime_ns: int
    ctime_ns: int
    target: str | None

    def to_entry(self, offset: int, attrs: dict[str, Any] | None) -> Entry:
        return Entry(self.name, self.kind, self.size, self.mode, self.mtime_ns, self.target, attrs, offset)

    def read_into(self, buffer: HostBytes, offset: int) -> None:
        """Fill `buffer`, and then check that the file is still the one that was scanned."""
        with storage_errors("read", self.path):
            descriptor = open_without_blocking(self.path)
            try:
                is_filled = read_at(descriptor, buffer, offset) == buffer.size
                now = os.fstat(descriptor)
            finally:
                os.close(descriptor)
        self._raise_if_changed(now, is_short=not is_filled)

    def check_unchanged(self) -> None:
        with storage_errors("read", self.path):
            self._raise_if_changed(os.stat(self.path))

    def _raise_if_changed(self, now: os.stat_result, *, is_short: bool = False) -> None:
        if is_short or (now.st_size, now.st_mtime_ns, now.st_ctime_ns) != (self.size, self.mtime_ns, self.ctime_ns):
            raise StorageError(f"{self.path!r} changed while it was being read")


def scan(selection: Selection, effort: Effort, inspect: Inspect) -> list[Source]:
    """Sorted by name. `inspect` sees each start and each folder first, and may raise."""
    found: dict[str, Source] = {}
    for start in selection.starts():
        name = to_stored_name(start.name)
        if selection.exclude.covers_with_folders(name, start.path):
            continue
        if name in found and found[name].path == start.path:
            continue  # a list may name a folder and then its contents
        for source in _walk(start, selection, effort, inspect):
            earlier = found.setdefault(source.name, source)
            if earlier is not source and not _is_same_file(earlier, source):
                raise UsageError(f"{earlier.path!r} and {source.path!r} would both be stored as {source.name!r}")
    return sorted(found.values(), key=lambda source: source.name)


def stream_offsets(sources: list[Source]) -> list[int]:
    """Where each source starts in the stream, and then the stream's size."""
    return list(itertools.accumulate((source.size for source in sources), initial=0))


def _walk(start: Start, selection: Selection, effort: Effort, inspect: Inspect) -> Iterator[Source]:
    pending = [(start.path, to_stored_name(start.name))]
    while pending:
        effort.tracker.raise_if_stopped()
        path, name = pending.pop()
        is_start = path == start.path
        with storage_errors("read", path):
            status = os.stat(path, follow_symlinks=is_start and start.follows_link)
            kind = KINDS.get(stat.S_IFMT(status.st_mode))
            if kind is None:
                special = SPECIAL_KINDS.get(stat.S_IFMT(status.st_mode), "device")
                if is_start and start.follows_link:
                    raise StorageError(f"cannot read {path!r}: it is a {special}, not a file or folder")
                effort.warn(f"skipped the {special} {path!r}")
                continue
            if is_start or kind == FOLDER:
                inspect(path, status)
            if kind == FOLDER:
                for child in os.listdir(path):
                    child_path = os.path.join(path, child)
                    child_name = f"{name}/{to_stored_name(child)}".removeprefix("/")
                    if not selection.exclude.covers(child_name, child_path):
                        pending.append((child_path, child_name))
            if name:
                yield _describe(path, name, kind, status)


def _describe(path: str, name: str, kind: str, status: os.stat_result) -> Source:
    if not is_safe_name(name):
        raise UsageError(f"{path!r} cannot be stored under the name {name!r}")
    if kind == FILE and not os.access(path, os.R_OK, effective_ids=True):
        raise StorageError(f"cannot read {path!r}: Permission denied")
    if kind == FILE and not status.st_size and _has_bytes(path):  # as in /proc
        raise StorageError(f"{path!r} holds bytes though its size was 0: it is changing, or is no ordinary file")
    size = status.st_size if kind == FILE else 0
    target = to_stored_name(os.readlink(path)) if kind == SYMLINK else None
    return Source(name, path, kind, size, stat.S_IMODE(status.st_mode), status.st_mtime_ns, status.st_ctime_ns, target)


def _has_bytes(path: str) -> bool:
    with open(open_without_blocking(path), "rb", buffering=0) as file:
        return bool(file.read(1))


def _is_same_file(a: Source, b: Source) -> bool:
    return a.kind == b.kind and os.path.realpath(a.path) == os.path.realpath(b.path)
