"""Who may use restored entries, and their times. None admits more accounts than it did, or than what it replaces."""

import os
import stat
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from shardpress.formats.dataset.entries import FILE, Entry
from shardpress.formats.dataset.entry_table import ANY_GROUP, NANOSECONDS, EntryTable
from shardpress.formats.dataset.names import to_native_path
from shardpress.native.steps import Numbers
from shardpress.native.texts import Texts
from shardpress.operations.restore.contents import Links
from shardpress.operations.restore.owners import KEEP, hand_over, unearned_bits, wanted_users
from shardpress.operations.restore.staging import PRIVATE_FOLDER_MODE
from shardpress.operations.restore.xattrs import Rules, present_rules, set_xattrs, stored_rules
from shardpress.retry import warn
from shardpress.storage import batches
from shardpress.storage.access import NO_GROUP, Access

SET_ID_BITS = stat.S_ISUID | stat.S_ISGID


class Modes:
    """The modes, owners and times that restored entries get.

    Its methods take entries that lie below `folder`, which is open as `base`. `made` describes them as they are.
    """

    def __init__(self, umask: int) -> None:
        self._umask = umask
        self._replaced: dict[str, tuple[Access, os.stat_result, Rules]] = {}
        self.narrowed: set[str] = set()
        """The entries that got less than their stored mode or owner, which would have let further accounts in."""

    def note_replaced(self, name: str, path: str, status: os.stat_result) -> None:
        if not stat.S_ISLNK(status.st_mode):
            self._replaced[name] = Access.of(path, status), status, present_rules(path)

    def usual(self, entries: EntryTable, made: NDArray[np.void]) -> Numbers:
        """The modes, before groups and replaced files count."""
        stored = entries.rows["mode"].astype(np.int64)
        readers = stored & 0o044  # fewer if standard input was a private file
        usual = np.where(entries.are(FILE), 0o600 | readers | readers >> 1, 0o777 | made["mode"] & stat.S_ISGID)
        return np.where(entries.rows["has_mode"], stored, usual & ~self._umask)

    def finish_files(self, files: EntryTable, made: NDArray[np.void], folder: str, base: int) -> None:
        """Give files their owners, attributes, times and modes.

        No other account may be able to reach them yet. Hard links get only what all their names may have.
        """
        links = Links.among(files)
        hand_over(files, made, base, links.agreed(self._safe_users(files, made), np.minimum))
        set_xattrs(files, folder)  # after the owners, since a change of those clears capabilities
        set_times(files, base)
        modes = self._safe(files, made, folder) & ~unearned_bits(files, made)
        set_modes(files.names, links.agreed(modes, np.bitwise_and), base)

    def finish_symlinks(self, symlinks: EntryTable, folder: str, base: int) -> None:
        made, _ = batches.stat(symlinks.names, base=base)
        hand_over(symlinks, made, base, wanted_users(symlinks, made))
        set_xattrs(symlinks, folder)
        set_times(symlinks, base)

    def open_up(self, folders: EntryTable, folder: str, base: int) -> None:
        """Let others read new folders, in case we are killed. Until the end they are ours, and only we may write."""
        made, _ = batches.stat(folders.names, base=base)
        modes = (
            self._prepare_folders(folders, made, folder, base) & ~0o022
            | PRIVATE_FOLDER_MODE
            | made["mode"] & stat.S_ISGID
        )
        batches.run("set_mode", folders.names, modes, base=base)

    def finish_folders(self, folders: EntryTable, folder: str, base: int) -> None:
        """Give folders their owners, attributes, times and modes.

        Children must come first, since a folder's owner or mode may shut us out, or let others swap in a symlink.
        """
        made, _ = batches.stat(folders.names, base=base)
        modes, users = self._prepare_folders(folders, made, folder, base), self._safe_users(folders, made)
        set_times(folders, base)
        if (users != KEEP).any():
            _warn_of(batches.run("set_user_and_mode", folders.names, modes, users, base=base, threads=1), "permissions")
        else:
            needs_order = (modes & (stat.S_IXUSR | stat.S_IWGRP | stat.S_IWOTH) != stat.S_IXUSR).any()
            set_modes(folders.names, modes, base, threads=1 if needs_order else None)

    def _prepare_folders(self, folders: EntryTable, made: NDArray[np.void], folder: str, base: int) -> Numbers:
        """Give them their groups and attributes, and return the modes that they may have."""
        hand_over(folders, made, base)
        set_xattrs(folders, folder)
        return self._safe(folders, made, folder)

    def _safe_users(self, entries: EntryTable, made: NDArray[np.void]) -> Numbers:
        """The users to give them to. None gets what replaces another user's private file or folder."""
        users = wanted_users(entries, made)
        rows = np.flatnonzero(users > 0)
        for row in rows[entries.names[rows].among(self._replaced)].tolist():
            access, old, _ = self._replaced[name := entries.names.name(row)]
            if old.st_uid != users[row] and not access.anyone:
                users[row] = KEEP
                self.narrowed.add(name)
        return users

    def _safe(self, entries: EntryTable, made: NDArray[np.void], folder: str) -> Numbers:
        """The modes that they may have, with the groups and lists that they have got."""
        modes, groups = self.usual(entries, made), entries.rows["group"]
        need_care = ((groups != ANY_GROUP) & (groups != made["group"])) | entries.names.among(self._replaced)
        need_care[[row for row in entries.rows_with("xattrs") if stored_rules(entries.details[row]["xattrs"])]] = True
        for row, entry in zip(np.flatnonzero(need_care), entries[need_care], strict=True):
            path, mode = os.path.join(folder, to_native_path(entry.name)), int(modes[row])
            modes[row] = mode & ~0o077
            with suppress(OSError):  # as for a path that is too long
                modes[row] = self._limited(entry, path, mode)
            if entry.has_mode and modes[row] != entry.mode:
                self.narrowed.add(entry.name)
        return modes

    def _limited(self, entry: Entry, path: str, mode: int) -> int:
        group, rules, wanted_group = os.stat(path).st_gid, present_rules(path), entry.group
        if (wanted_rules := stored_rules(entry.xattrs)) and wanted_rules != rules:
            for _, bits, _ in [(0, mode >> 3, 0), *wanted_rules]:  # without its list, the narrowest rule counts for all
                mode &= ~0o077 | (bits & 0o7) * 0o011
        elif wanted_rules and wanted_group == NO_GROUP and entry.owner:
            wanted_group = entry.owner[1]
        if wanted_group not in (None, group):
            mode &= ~stat.S_IRWXG | mode << 3  # another group gets no more than the others do
        if entry.name not in self._replaced:
            return mode
        access, old, old_rules = self._replaced[entry.name]
        is_unchanged = (mode, group, rules) == (stat.S_IMODE(old.st_mode), old.st_gid, old_rules)
        return mode if is_unchanged else access.limit(mode, None if rules else group)


def set_times(entries: EntryTable, base: int) -> None:
    rows = entries.rows
    _warn_of(batches.run("set_time", entries.names, rows["seconds"], rows["nanoseconds"], base=base), "times")


def set_modes(names: Texts, modes: Numbers, base: int = batches.NO_BASE, threads: int | None = None) -> None:
    _warn_of(batches.run("set_mode", names, modes, base=base, threads=threads), "permissions")


def set_mode_and_time(path: str, mode: int, mtime_ns: int) -> None:
    paths = Texts.of_paths([path])
    _warn_of(batches.run("set_time", paths, *np.array(divmod(mtime_ns, NANOSECONDS))[:, None]), "times")
    set_modes(paths, np.array([mode & ~SET_ID_BITS]))


def _warn_of(errors: Numbers, what: str) -> None:
    """Warn of each kind of error. None fails the restore, since the bytes are what counts."""
    for code in sorted(set(errors[errors != 0].tolist())):
        warn(f"some {what} could not be set: {os.strerror(code)}")
