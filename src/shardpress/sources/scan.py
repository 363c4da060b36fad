"""Finding the files to store, and who may read them all."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from shardpress.display import some_of
from shardpress.engine.context import JobContext
from shardpress.errors import StorageError, UsageError, storage_errors
from shardpress.formats.dataset.entries import FILE, FOLDER, SYMLINK
from shardpress.formats.dataset.names import is_safe_name, to_stored_name
from shardpress.sources.files import Source
from shardpress.sources.remote_scan import walk_remote
from shardpress.sources.selection import FOLLOW, Selection, Start
from shardpress.storage.access import Access, access_through, privileged_group
from shardpress.storage.paths import is_within, open_without_blocking

Inspect = Callable[[str, str], None]
"""Given a path, and the same with its symlinks resolved."""

KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: SYMLINK}
SPECIAL_KINDS = {stat.S_IFSOCK: "socket", stat.S_IFIFO: "FIFO"}


class Scan(NamedTuple):
    sources: list[Source]
    """Sorted by name."""
    access: Access
    """What the sources and the folders on the way to them all allow."""


class _Found(NamedTuple):
    path: str
    name: str
    real_folder: str
    """The one that it lies in."""
    link_folders: tuple[str, ...] = ()
    """The real folders of the links that were followed to reach it."""


def scan(
    selection: Selection,
    context: JobContext,
    inspect: Inspect = lambda path, real_path: None,
    follows: Callable[[str], bool] = lambda name: False,
) -> Scan:
    """Find the selected files. `inspect` sees each start, folder and followed link first, and may raise.

    If the selection does not say whether to follow links, `follows` does so for each by its name.
    """
    if selection.links:
        follows = lambda name: selection.links == FOLLOW  # noqa: E731
    walker = _Walker(selection, context, inspect, follows)
    found: dict[str, Source] = {}

    def add(sources: Iterable[Source]) -> None:
        for source in sources:
            context.raise_if_stopped()
            earlier = found.setdefault(source.name, source)
            if earlier is not source and not _is_same_file(earlier, source):
                raise UsageError(f"{earlier.path!r} and {source.path!r} would both be stored as {source.name!r}")

    for start in selection.starts():
        name = to_stored_name(start.name)
        is_known = name in found and found[name].path == start.path  # a list may name a folder and then its contents
        if not (is_known or selection.exclude.covers_with_folders(name, start.path)):
            add(walker.walk(start))
    for remote in selection.remotes:
        add(walk_remote(remote, selection.exclude, lambda url: inspect(url, url), walker.count))
    if walker.unfollowed:
        context.warn(
            f"some links lead nowhere or in a circle, so they stay links: {some_of(sorted(walker.unfollowed))}"
        )
    return Scan(sorted(found.values(), key=lambda source: source.name), walker.access)


class _Walker:
    def __init__(
        self, selection: Selection, context: JobContext, inspect: Inspect, follows: Callable[[str], bool]
    ) -> None:
        self._exclude, self._context, self._inspect, self._follows = selection.exclude, context, inspect, follows
        self.access = Access()
        self.unfollowed: list[str] = []
        self._counted: set[Access] = set()
        self._counted_folders: set[str] = set()

    def walk(self, start: Start) -> Iterator[Source]:
        folder = os.path.dirname(start.path)
        pending = [_Found(start.path, to_stored_name(start.name), os.path.realpath(folder))]
        for _ in range(start.name.count("/") + start.is_match):
            self._count_folder(folder)
            folder = os.path.dirname(folder)
        is_named = start.follows_link
        while pending:
            found = pending.pop()
            with storage_errors("read", found.path):
                yield from self._visit(found, pending, is_start=found.path == start.path, is_named=is_named)
            is_named = False

    def _visit(self, found: _Found, pending: list[_Found], *, is_start: bool, is_named: bool) -> Iterator[Source]:
        path, name, real_folder, link_folders = found
        status, target = os.lstat(path), None
        if stat.S_ISLNK(status.st_mode) and (is_named or self._follows(name)):
            status, target = self._follow(found, status, is_named)
        if (kind := KINDS.get(stat.S_IFMT(status.st_mode))) is None:
            special = SPECIAL_KINDS.get(stat.S_IFMT(status.st_mode), "device")
            if is_named:
                raise StorageError(f"cannot read {path!r}: it is a {special}, not a file or folder")
            self._context.warn(f"skipped the {special} {path!r}")
            return
        if is_start or target or kind == FOLDER:
            real_path = target or os.path.normpath(os.path.join(real_folder, os.path.basename(path)))
            self._inspect(path, real_path)
        if kind != SYMLINK:
            self.count(Access.of(path, status))
        if kind == FOLDER:
            link_folders += (real_folder,) if target and not is_named else ()
            for child in os.listdir(path):
                child_path, child_name = os.path.join(path, child), f"{name}/{to_stored_name(child)}".removeprefix("/")
                if not self._exclude.covers(child_name, child_path):
                    pending.append(_Found(child_path, child_name, real_path, link_folders))
        if name:
            yield describe_local(path, name, kind, status)

    def _follow(self, link: _Found, own: os.stat_result, is_named: bool) -> tuple[os.stat_result, str | None]:
        """Return the status and real path of a link's target, or the link's own status if it is broken or circular."""
        target = os.path.realpath(link.path)
        is_circular = any(is_within(folder, target) for folder in (link.real_folder, *link.link_folders))
        if not is_named and (is_circular or _leads_nowhere(link.path)):
            self.unfollowed.append(link.path)
            return own, None
        status = os.stat(link.path)
        self.count(access_through(link.path))
        return status, target

    def _count_folder(self, path: str) -> None:
        if path not in self._counted_folders:
            self._counted_folders.add(path)
            with storage_errors("read", path):
                self.count(Access.of(path, os.stat(path)))

    def count(self, access: Access) -> None:
        if access not in self._counted:
            self._counted.add(access)
            self.access &= access


def _leads_nowhere(link: str) -> bool:
    """Tell whether a link has no target. One that cannot be reached is an error, like any unreadable source."""
    try:
        os.stat(link)
    except OSError as error:
        return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
    return False


def describe_local(path: str, name: str, kind: str, status: os.stat_result) -> Source:
    if not is_safe_name(name):
        raise UsageError(f"{path!r} cannot be stored under the name {name!r}")
    if kind == FILE and not os.access(path, os.R_OK, effective_ids=True):
        raise StorageError(f"cannot read {path!r}: Permission denied")
    if kind == FILE and not status.st_size and _has_bytes(path):  # as in /proc
        raise StorageError(f"{path!r} holds bytes though its size was 0: it is changing, or is no ordinary file")
    size = status.st_size if kind == FILE else 0
    target = to_stored_name(os.readlink(path)) if kind == SYMLINK else None
    facts = (size, stat.S_IMODE(status.st_mode), status.st_mtime_ns, status.st_ctime_ns, status.st_ino, target)
    return Source(name, path, kind, *facts, group=privileged_group(path, status))


def _has_bytes(path: str) -> bool:
    with open(open_without_blocking(path), "rb", buffering=0) as file:
        return bool(file.read(1))


def _is_same_file(a: Source, b: Source) -> bool:
    if a.remote and b.remote:  # two queries may show as one URL
        return (a.path, a.remote.path) == (b.path, b.remote.path)
    return a.kind == b.kind and os.path.realpath(a.path) == os.path.realpath(b.path)
