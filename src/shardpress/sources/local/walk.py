"""Walking local folders, first names first. Plain files and folders go in batches, and the rest one by one."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from shardpress.engine.context import JobContext
from shardpress.errors import StorageError, UsageError, storage_errors
from shardpress.formats.dataset import entries
from shardpress.formats.dataset.entries import FILE, FOLDER, SYMLINK
from shardpress.formats.dataset.entry_table import ANY_GROUP, ROW, Table
from shardpress.formats.dataset.names import is_safe_name, to_stored_name
from shardpress.native.steps import Numbers, for_each
from shardpress.native.texts import Texts, picked
from shardpress.sources.files import Source
from shardpress.sources.local.holes import holes_in
from shardpress.sources.patterns import Exclusions
from shardpress.sources.selection import Start
from shardpress.sources.table import SourceTable
from shardpress.storage import batches
from shardpress.storage.access import Access, access_through, privileged_group
from shardpress.storage.paths import is_within, open_without_blocking
from shardpress.storage.xattrs import ONLY_FOR_ROOT, xattrs_of

Inspect = Callable[[str, str], None]
"""Given a path, and the same with its symlinks resolved."""

BATCH_ROWS = (1 << 11, 1 << 15)  # they start short, so that the first names are soon known
KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: SYMLINK}
GONE = (errno.ENOENT, errno.ENOTDIR)
SPECIAL_KINDS = {stat.S_IFSOCK: "socket", stat.S_IFIFO: "FIFO"}


@dataclass(frozen=True, eq=False)
class _Level(Table):
    paths: Texts
    names: Texts
    link_folders: NDArray[np.object_]
    """For each, the real folders of the links that were followed to reach it, or None."""
    are_named: NDArray[np.bool_]
    """Which ones the user named, so that they are followed if they are links."""

    def path(self, row: int) -> str:
        return os.fsdecode(self.paths.at(row))


class Walker:
    def __init__(
        self, exclude: Exclusions, context: JobContext, inspect: Inspect, follows: Callable[[str], bool]
    ) -> None:
        self._exclude, self._context, self._inspect, self._follows = exclude, context, inspect, follows
        self.access = Access()
        self.unfollowed: list[str] = []
        self.followed: set[str] = set()
        self.vanished: set[str] = set()
        """The names that a folder listed, but that were gone a moment later."""
        self._required: set[str] = set()
        self._counted: set[Access] = set()
        self._counted_folders: set[str] = set()
        self._real_path = cache(os.path.realpath)
        self._unvisited: list[_Level] = []
        self._next_name = b""

    def next_name(self) -> bytes:
        """The least name that the walk has yet to reach, if its starts are in order. At its end that is empty."""
        return self._next_name

    def walk(self, starts: Iterable[Start]) -> Iterator[SourceTable]:
        """Yield sources. The `link` of a file that has several names is as yet the number of its device, plus one."""
        are_named: dict[tuple[str, str], bool] = {}
        for start in starts:
            if not self._exclude.covers_with_folders(name := to_stored_name(start.name), start.path):
                self._enter(start, name)
                are_named.setdefault((to_stored_name(start.path), name), start.follows_link)
                self._required.update([] if start.may_vanish else [start.path])
        paths, names = (Texts.of([start[part] for start in are_named]) for part in range(2))
        named = np.array(list(are_named.values()), np.bool_)
        self._unvisited = [_Level(paths, names, np.full(len(paths), None), named)] if are_named else []
        found_nbytes, length = 0, BATCH_ROWS[0]
        following = self._begin(length)
        while following:
            self._context.raise_if_stopped()
            level, await_status = following
            status, errors = await_status()
            length = min(length + len(level.paths) // 2, BATCH_ROWS[1])
            if errors.any():
                self._note_errors(level, errors)
                level, status = level[errors == 0], status[errors == 0]
            are_plain, are_folders = status["is_plain"] != 0, batches.are_of_type(status, stat.S_IFDIR)
            others = []
            for row in np.flatnonzero(~are_plain).tolist():
                source = None
                with storage_errors("read", level.path(row)):
                    try:
                        source = self._describe_other(level, row)
                    except FileNotFoundError:
                        self._note_errors(level[row : row + 1], np.array([errno.ENOENT]))
                others += [source] if source else []
                are_folders[row] = source is not None and source.kind == FOLDER
            if are_folders.any():
                below = self._children(level[are_folders])
                if len(are_named) > 1:  # a list may name a folder and then its contents
                    pairs = zip(below.paths.tolist(), below.names.tolist(), strict=True)
                    below = below[~np.fromiter(map(are_named.__contains__, pairs), np.bool_)]
                self._unvisited += [below] if len(below.paths) else []
            following = self._begin(length)
            plain = self._describe_plain(level[are_plain], *picked(are_plain, status))
            found_nbytes += int(plain.sizes.sum())
            self._context.expect(found_nbytes)
            table = SourceTable.concatenated([plain, SourceTable.of(others)]) if others else plain
            yield table[table.names.sizes > 0]

    def _note_errors(self, level: _Level, errors: Numbers) -> None:
        """Raise, unless those paths have only vanished and were not asked for by name."""
        for row in np.flatnonzero(errors).tolist():
            if errors[row] not in GONE or level.path(row) in self._required:
                with storage_errors("read", level.path(row)):
                    raise batches.error_of(errors[row])
            self.vanished.add(level.names.name(row))

    def _begin(self, count: int) -> tuple[_Level, Callable[[], tuple[NDArray[np.void], Numbers]]] | None:
        """Take so many unvisited rows, from the deepest level up, and begin to look at their files."""
        self._next_name = min((level.names.at(0) for level in self._unvisited), default=b"")
        if not self._unvisited:
            return None
        parts: list[_Level] = []
        while self._unvisited and count:
            part, rest = (level := self._unvisited.pop())[:count], level[count:]
            self._unvisited += [rest] if len(rest.paths) else []
            parts.append(part)
            count -= len(part.paths)
        taken = _Level.concatenated(parts)
        return taken, batches.begin_stat(taken.paths)

    def count(self, access: Access) -> None:
        if access not in self._counted:
            self._counted.add(access)
            self.access &= access

    def _enter(self, start: Start, name: str) -> None:
        """Check a start, and count the folders that its name has on the way to it."""
        self._context.raise_if_stopped()
        if name and not is_safe_name(name):
            raise UsageError(f"{start.path!r} cannot be stored under the name {name!r}")
        folder, last = os.path.split(start.path)
        self._inspect(start.path, os.path.normpath(os.path.join(self._real_path(folder), last)))
        for _ in range(start.name.count("/") + start.is_match):
            if folder not in self._counted_folders:
                self._counted_folders.add(folder)
                with storage_errors("read", folder):
                    self.count(Access.of(folder, os.stat(folder)))
            folder = os.path.dirname(folder)

    def _children(self, folders: _Level) -> _Level:
        folders = folders[Texts.joined(folders.names, b"/").order()]  # "a.b/c" comes before "a/c"
        children, parents, errors = batches.list_folders(folders.paths)
        self._note_errors(folders, errors)
        separators = Texts.of(["", "/"])  # the root's path ends in one, and a start may have no name
        paths, names = (
            Texts.joined(Texts.joined(above, separators[(above.sizes > bare_size) * 1])[parents], children)
            for above, bare_size in ((folders.paths, 1), (folders.names, 0))
        )
        level = _Level(paths, names, folders.link_folders[parents], np.zeros(len(paths), np.bool_))
        return level[~self._exclude.covered(names, paths)] if self._exclude else level

    def _describe_plain(self, level: _Level, status: NDArray[np.void]) -> SourceTable:
        count = len(status)
        rows, kinds = np.empty(count, ROW), (entries.KINDS.index(FILE), entries.KINDS.index(FOLDER))
        keys = for_each("describe_entry", count, rows, status, *kinds, keeps_gil=True)

        # Who may read a plain file follows from its mode and group, so each pair of those is looked at once.
        _, firsts, pairs = np.unique(keys, return_index=True, return_inverse=True)
        groups = []
        for row in firsts.tolist():
            like = os.stat_result((int(status["mode"][row]), 0, 0, 0, 0, int(status["group"][row]), 0, 0, 0, 0))
            self.count(Access.of(level.path(row), like))
            groups.append(ANY_GROUP if (group := privileged_group(level.path(row), like)) is None else group)
        rows["group"] = np.array(groups)[pairs]
        return SourceTable(level.names, rows, np.full(count, None), level.paths, np.full(count, None))

    def _describe_other(self, level: _Level, row: int) -> Source | None:
        path, name, is_named = level.path(row), level.names.name(row), level.are_named[row]
        status = os.lstat(path)
        if (is_symlink := stat.S_ISLNK(status.st_mode)) and (is_named or self._follows(name)):
            status = self._follow(level, row, is_named) or status
        if (kind := KINDS.get(stat.S_IFMT(status.st_mode))) is None:
            special = SPECIAL_KINDS.get(stat.S_IFMT(status.st_mode), "device")
            if is_named:
                raise StorageError(f"cannot read {path!r}: it is a {special}, not a file or folder")
            self._context.warn(f"skipped the {special} {path!r}")
            return None
        if kind != SYMLINK:
            self.count(Access.of(path, status))
        xattrs = xattrs_of(path, follows=is_symlink and kind != SYMLINK)
        if any(key.startswith(ONLY_FOR_ROOT) for key in xattrs):
            self.count(Access(anyone=0, members=0, cause=path))
        source = describe_local(path, name, kind, status, xattrs or None)
        if kind == FILE and status.st_nlink > 1 and not is_symlink:  # a followed symlink becomes a copy
            source = replace(source, link=status.st_dev + 1)
        if status.st_blocks * 512 < source.size and holes_in(path, range(source.size)):
            source = replace(source, is_sparse=True)
        return source

    def _follow(self, level: _Level, row: int, is_named: bool) -> os.stat_result | None:
        """Return the status of a link's target, or None if the link is broken or circular."""
        link = level.path(row)
        target = os.path.realpath(link)
        if not is_named:
            folders = level.link_folders[row] = (
                *(level.link_folders[row] or ()),
                self._real_path(os.path.dirname(link)),
            )
            if any(is_within(folder, target) for folder in folders) or _leads_nowhere(link):
                self.unfollowed.append(link)
                return None
        status = os.stat(link)
        self.count(access_through(link))
        self._inspect(link, target)
        self.followed.add(level.names.name(row))
        return status


def _leads_nowhere(link: str) -> bool:
    """Tell whether a link has no target. One that cannot be reached is an error, like any unreadable source."""
    try:
        os.stat(link)
    except OSError as error:
        return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
    return False


def describe_local(
    path: str, name: str, kind: str, status: os.stat_result, xattrs: dict[str, str] | None = None
) -> Source:
    if kind == FILE and not os.access(path, os.R_OK, effective_ids=True):
        os.stat(path)  # which raises if it is gone
        raise StorageError(f"cannot read {path!r}: Permission denied")
    if kind == FILE and not status.st_size and _has_bytes(path) and _has_no_size(path, status):
        raise StorageError(f"{path!r} holds bytes though its size is 0, so it is no ordinary file")
    size = status.st_size if kind == FILE else 0
    target = to_stored_name(os.readlink(path)) if kind == SYMLINK else None
    facts, group = (size, stat.S_IMODE(status.st_mode), status.st_mtime_ns, target), privileged_group(path, status)
    owner, stamp = (status.st_uid, status.st_gid), (status.st_ctime_ns, status.st_ino)
    return Source(name, kind, *facts, group=group, owner=owner, xattrs=xattrs, path=path, stamp=stamp)


def _has_no_size(path: str, before: os.stat_result) -> bool:
    """Tell a file such as those in /proc from one that was empty a moment ago, and is being written."""
    now = os.stat(path)
    return not now.st_size and now.st_mtime_ns == before.st_mtime_ns


def _has_bytes(path: str) -> bool:
    with open(open_without_blocking(path), "rb", buffering=0) as file:
        return bool(file.read(1))
