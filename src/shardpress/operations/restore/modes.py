"""The modes and times of restored entries. No entry admits more accounts than it did, or than what it replaces."""

import os
import stat
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from shardpress.errors import unless_unsupported
from shardpress.formats.dataset.entries import FILE, Entry
from shardpress.formats.dataset.entry_table import ANY_GROUP, NANOSECONDS, EntryTable
from shardpress.formats.dataset.names import to_native_path
from shardpress.native.steps import Numbers
from shardpress.native.texts import Texts
from shardpress.retry import warn
from shardpress.storage import batches
from shardpress.storage.access import Access

SET_ID_BITS = stat.S_ISUID | stat.S_ISGID  # owners are not stored, so these would grant the wrong one's rights


class Modes:
    def __init__(self, umask: int) -> None:
        self._umask = umask
        self._replaced: dict[str, tuple[Access, os.stat_result]] = {}
        self.narrowed: set[str] = set()
        """The entries that got less than their stored mode, which would have let further accounts in."""

    def note_replaced(self, name: str, path: str, status: os.stat_result) -> None:
        if not stat.S_ISLNK(status.st_mode):
            self._replaced[name] = Access.of(path, status), status

    def usual(self, entries: EntryTable, made: NDArray[np.void]) -> Numbers:
        """The modes, before groups and replaced files count. `made` describes the files or folders as they are."""
        stored = entries.rows["mode"].astype(np.int64)
        readers = stored & 0o044  # fewer if standard input was a private file
        usual = np.where(entries.are(FILE), 0o600 | readers | readers >> 1, 0o777 | made["mode"] & stat.S_ISGID)
        return np.where(entries.rows["has_mode"], stored, usual & ~self._umask)

    def safe(self, entries: EntryTable, made: NDArray[np.void], folder: str) -> Numbers:
        """Hand the entries below `folder` to their groups, and return the modes that they may have."""
        modes, groups = self.usual(entries, made), entries.rows["group"]
        need_care = ((groups != ANY_GROUP) & (groups != made["group"])) | entries.names.among(self._replaced)
        for row, entry in zip(np.flatnonzero(need_care), entries[need_care], strict=True):
            path, mode = os.path.join(folder, to_native_path(entry.name)), int(modes[row])
            modes[row] = mode & ~0o077
            with suppress(OSError):  # as for a path that is too long
                modes[row] = self._limited(entry, path, mode)
            if entry.has_mode and modes[row] != entry.mode:
                self.narrowed.add(entry.name)
        return np.where(entries.are(FILE), modes & ~SET_ID_BITS, modes)

    def _limited(self, entry: Entry, path: str, mode: int) -> int:
        if entry.group is not None:
            with suppress(OSError):
                os.chown(path, -1, entry.group)
            if os.stat(path).st_gid != entry.group:
                mode &= ~stat.S_IRWXG
        if entry.name not in self._replaced:
            return mode
        access, old = self._replaced[entry.name]
        is_unchanged = (mode, os.stat(path).st_gid) == (stat.S_IMODE(old.st_mode), old.st_gid)
        return mode if is_unchanged else access.limit(mode, access.group_of(path))


def set_times(entries: EntryTable, base: int) -> None:
    rows = entries.rows
    _warn_of(batches.run("set_time", entries.names, rows["seconds"], rows["nanoseconds"], base=base), "times")


def set_modes(names: Texts, modes: Numbers, base: int = batches.NO_BASE, threads: int | None = None) -> None:
    _warn_of(batches.run("set_mode", names, modes, base=base, threads=threads), "permissions")


def set_mode_and_time(path: str, mode: int, mtime_ns: int) -> None:
    paths = Texts.of_paths([path])
    _warn_of(batches.run("set_time", paths, *np.array(divmod(mtime_ns, NANOSECONDS))[:, None]), "times")
    set_modes(paths, np.array([mode & ~SET_ID_BITS]))


def copy_group_and_time(original: os.stat_result, copy: str) -> None:
    """Complete the copy of a file or symlink. If it cannot have the group, its own group gets no more than others."""
    with suppress(OSError):
        os.utime(copy, ns=(original.st_atime_ns, original.st_mtime_ns), follow_symlinks=False)
    with suppress(OSError):
        os.lchown(copy, -1, original.st_gid)
    if os.lstat(copy).st_gid != original.st_gid and (extra := original.st_mode & ~(original.st_mode << 3) & 0o070):
        with unless_unsupported():
            os.chmod(copy, stat.S_IMODE(original.st_mode) & ~extra)


def _warn_of(errors: Numbers, what: str) -> None:
    """The bytes are what counts, so a failure only gives a warning."""
    for code in sorted(set(errors[errors != 0].tolist())):
        warn(f"some {what} could not be set: {os.strerror(code)}")
