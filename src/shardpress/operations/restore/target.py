"""The folder that entries are restored into.

Entries are built in a staging folder and moved once they are whole, a new tree in one step. No symlink below the target
is ever followed: folders are checked and made first, and symlinks are moved last.
"""

import errno
import glob
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.errors import StorageError, storage_errors, written_but_absent
from shardpress.formats.dataset.entries import FILE, FOLDER, SYMLINK, Entry
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.names import to_native_path
from shardpress.native.texts import Texts, picked
from shardpress.operations.restore.array_files import finish_staged, header_of, rooms_of
from shardpress.operations.restore.contents import copy_file
from shardpress.operations.restore.modes import Modes
from shardpress.operations.restore.owners import hand_over
from shardpress.operations.restore.staging import PRIVATE_FOLDER_MODE, REFUSED_NAME_ERRNOS, STAGING_PREFIX, Staging
from shardpress.storage import batches
from shardpress.storage.paths import opened_folder, sync_file_system

SALVAGE_SUFFIX = ".damaged"
ABSENT_ERRNOS = (errno.ENOENT, *REFUSED_NAME_ERRNOS)
COARSEST_TIME_SECONDS = 2  # of FAT
EXISTS = "already exists; use --overwrite to replace it"


class EarlierAttempt(NamedTuple):
    """A restore that was stopped while it moved its entries in. Those are replaced, unless they have changed."""

    since: float
    old_folders: set[str]


class Target:
    def __init__(
        self,
        folder: str,
        entries: EntryTable,
        job_id: str,
        earlier: EarlierAttempt | None,
        *,
        overwrite: bool,
        umask: int,
    ) -> None:
        """Raise if anything is in the way, without writing yet. `umask` is for what has no mode of its own."""
        self.folder, self._entries, self._overwrite, self._umask = folder, entries, overwrite, umask
        self._earlier, self._replaces = earlier, overwrite or earlier is not None
        self.staging, self.modes = Staging(os.path.join(folder, STAGING_PREFIX + job_id), entries), Modes(umask)
        self.old_folders = {""}
        self._mounts: dict[int, str] = {}  # an old folder on each file system
        if os.path.isdir(folder):
            self._inspect()
        elif os.path.lexists(folder):
            raise StorageError(f"{folder!r} exists and is not a folder")

    def leftovers(self) -> list[str]:
        found = glob.glob(os.path.join(glob.escape(self.folder), f"{STAGING_PREFIX}*"))
        return [path for path in found if path != self.staging.path]

    def prepare(self) -> None:
        with storage_errors("write in", self.folder):
            os.makedirs(self.folder, 0o777 & ~self._umask, exist_ok=True)
            self.staging.create(self._umask)

    def salvage(self, entry: Entry, name: str) -> bool:
        """Rename a damaged file, and give it zeros for what is lost. Return False if nothing of it could be read."""
        path = self.staging.path_of(entry.name)
        if entry.name in self.staging.refused or not os.path.getsize(path):
            return False
        with self._noting_refusal(name):
            os.truncate(path, len(header_of(entry)) + entry.size)
            if os.path.lexists(self.staging.path_of(name)):  # where case is ignored
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
            os.rename(path, self.staging.path_of(name))
        return True

    def publish(self, entries: EntryTable, lost: EntryTable) -> None:
        """Put the entries in their places, or else among the refused, and return once all of that is on disk."""
        folders = entries[entries.are(FOLDER) & self.staging.accepts(entries)]
        new_folders = folders[~folders.names.among(self.old_folders)]
        with self._synced(), self.staging.opened() as staged, batches.opened_folder(self.folder) as out:
            self._delete(lost.names[self.staging.accepts(lost)], staged)
            self._finish_files(entries[entries.are(FILE) & self.staging.accepts(entries)], staged)
            self._make_symlinks(entries[entries.are(SYMLINK)], staged)
            self.modes.open_up(new_folders, self.staging.path, staged)
            unmoved = self._move_new_trees(staged, out)
            self._make_folders(sorted(unmoved - {""}), folders, out)
            rest = entries[entries.names.parents().among(unmoved)]
            for kind in (FILE, SYMLINK):
                self._move(rest[rest.are(kind)], staged, out)
            self.staging.remove()
            self._finish_folders(folders if self._overwrite else new_folders, out)

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, to_native_path(name))

    def _inspect(self) -> None:
        present = {""}
        for name in sorted(self._entries.folders):
            if name.rpartition("/")[0] in present and (status := self._status_of(name)):
                if stat.S_ISDIR(status.st_mode):
                    present.add(name)
                    self._mounts.setdefault(status.st_dev, self._path(name))
                    if self._earlier is not None and name not in self._earlier.old_folders:
                        continue
                    self.old_folders.add(name)
                elif not self._overwrite:
                    raise already_exists(self._path(name))
                if self._overwrite:
                    self.modes.note_replaced(name, self._path(name), status)
        entries = self._entries[~self._entries.are(FOLDER) & self._entries.names.parents().among(present)]
        names = entries.names
        with storage_errors("write in", self.folder), batches.opened_folder(self.folder) as out:
            found, errors = batches.stat(names, base=out)
        batches.raise_first(errors, "write", lambda row: self._path(names.name(row)), ABSENT_ERRNOS)
        for row in np.flatnonzero(batches.are_of_type(found, stat.S_IFDIR)).tolist():
            raise StorageError(f"{self._path(names.name(row))!r} is a folder, which is never replaced by a file")
        are_in_the_way = errors == 0
        if self._earlier:
            are_in_the_way &= ~_look_restored(entries, found)
            are_newer = found["seconds"] + found["nanoseconds"] / 1e9 > self._earlier.since
            for row in np.flatnonzero(are_in_the_way & are_newer).tolist():
                raise StorageError(f"{self._path(names.name(row))!r} has changed since the restore was interrupted")
        if are_in_the_way.any() and not self._overwrite:
            raise already_exists(self._path(names.name(int(are_in_the_way.argmax()))))

    def _status_of(self, name: str) -> os.stat_result | None:
        with storage_errors("write", path := self._path(name)):
            try:
                return os.lstat(path)
            except OSError as error:
                if error.errno not in ABSENT_ERRNOS:
                    raise
        return None

    @contextmanager
    def _synced(self) -> Iterator[None]:
        """Sync each file system once the block ends. Syncing each file would take several times the restore."""
        with storage_errors("write in", self.folder), ExitStack() as stack:
            folders = self._mounts | {os.stat(self.staging.path).st_dev: self.staging.path}
            descriptors = [stack.enter_context(opened_folder(folder)) for folder in folders.values()]
            yield
            for descriptor in descriptors:
                sync_file_system(descriptor)

    @contextmanager
    def _noting_refusal(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.staging.refused[name] = error.strerror or str(error)

    def _delete(self, names: Texts, staged: int) -> None:
        """Delete staged files that are not whole, which would otherwise be moved with their tree."""
        errors = batches.run("delete_file", names, base=staged)
        batches.raise_first(errors, "delete", lambda row: self.staging.path_of(names.name(row)), [errno.ENOENT])

    def _finish_files(self, files: EntryTable, staged: int) -> None:
        made, errors = batches.stat(files.names, base=staged)
        for row in np.flatnonzero(
            (errors != 0) | (made["size"] != (rooms_of(files) + files.sizes) * (files.sizes > 0))
        ).tolist():
            raise written_but_absent(files.names.name(row))
        for entry in map(files.entry, files.rows_with("array", "tree")):
            with self._noting_refusal(entry.name):
                finish_staged(self.staging.path_of(entry.name), entry)
        self._delete(files.names[~self.staging.accepts(files)], staged)
        files, [made] = files[accepted := self.staging.accepts(files)], picked(accepted, made)
        if self._overwrite:
            hand_over(files, made, staged)
            self._note_replaced(files, made)
        self.modes.finish_files(files, made, self.staging.path, staged)

    def _note_replaced(self, files: EntryTable, made: NDArray[np.void]) -> None:
        """Note the old files whose mode, owner or list may not be that of their replacement."""
        may_be_old = files.names.parents().among(self.old_folders)
        files, [made] = files[may_be_old], picked(may_be_old, made)
        old, errors = batches.stat(Texts.joined(os.fsencode(self._path("")), files.names), to_read=True)
        differ = (old["mode"] & 0o7777 != self.modes.usual(files, made)) | (old["group"] != made["group"])
        differ |= (old["is_plain"] == 0) | ((files.rows["has_owner"] != 0) & (old["user"] != files.rows["uid"]))
        differ[files.rows_with("xattrs")] = True
        for name in files.names[(errors == 0) & differ].tolist():
            if status := self._status_of(name):
                self.modes.note_replaced(name, self._path(name), status)

    def _make_symlinks(self, links: EntryTable, staged: int) -> None:
        self.staging.with_folders(links.names)
        for link in links[self.staging.accepts(links)]:
            with self._noting_refusal(link.name):
                os.symlink(to_native_path(link.target or ""), to_native_path(link.name), dir_fd=staged)
        self.modes.finish_symlinks(links[self.staging.accepts(links)], self.staging.path, staged)

    def _move_new_trees(self, staged: int, out: int) -> set[str]:
        """Move each top folder whose name is free. Return the folders whose contents are left, with "" for the top."""
        folders = self._entries.folders - self.staging.refused.keys()
        tops = Texts.of([name for name in folders if "/" not in name])
        stayed = set(tops[batches.run("move_file", tops, out, False, base=staged) != 0].tolist())
        return {"", *(name for name in folders if name.partition("/")[0] in stayed)}

    def _make_folders(self, names: list[str], stored: EntryTable, out: int) -> None:
        listed, made = set(stored.names.tolist()), set()
        for name in names:
            if problem := self.staging.refused.get(name.rpartition("/")[0]):
                self.staging.refused[name] = problem
                continue
            with self._noting_refusal(name):
                if self._make_folder(self._path(name), is_listed=name in listed):
                    made.add(name)
        self.modes.open_up(stored[stored.names.among(made)], self.folder, out)

    def _make_folder(self, path: str, *, is_listed: bool) -> bool:
        if os.path.isdir(path) and not os.path.islink(path):
            if is_listed and self._replaces and not os.access(path, os.W_OK):
                with suppress(OSError):
                    os.chmod(path, os.stat(path).st_mode | PRIVATE_FOLDER_MODE)  # it was restored read-only before
            return False
        if self._overwrite and os.path.lexists(path):
            os.unlink(path)
        self.staging.make_folder(path, PRIVATE_FOLDER_MODE if is_listed else 0o777 & ~self._umask)
        return True

    def _move(self, entries: EntryTable, staged: int, out: int) -> None:
        names = self.staging.with_folders(entries.names[self.staging.accepts(entries)])
        errors = batches.run("move_file", names, out, self._replaces, base=staged, threads=1)  # under one kernel lock
        self.staging.refuse(names, errors * (errors != errno.EXDEV))
        self.staging.refused |= dict.fromkeys(names[errors == errno.EEXIST].tolist(), f"it {EXISTS}")  # made meanwhile
        if elsewhere := set(names[errors == errno.EXDEV].tolist()):  # another file system is mounted below the target
            for entry in entries[entries.names.among(elsewhere)]:
                with self._noting_refusal(entry.name):
                    self._copy_over(entry)

    def _copy_over(self, entry: Entry) -> None:
        """Put a copy of a staged file or symlink in its place. It gets no more than the staged one has got."""
        status, path = os.lstat(staged := self.staging.path_of(entry.name)), self._path(entry.name)
        mode, owner, modes = stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid), Modes(self._umask)
        copies = EntryTable.of([replace(entry, name="copy", mode=mode, has_mode=True, owner=owner, group=owner[1])])
        beside = os.path.join(os.path.dirname(path), os.path.basename(self.staging.path))
        self.staging.make_folder(beside, PRIVATE_FOLDER_MODE)
        try:
            with batches.opened_folder(beside) as base:
                if entry.kind == SYMLINK:
                    os.symlink(os.readlink(staged), "copy", dir_fd=base)
                    modes.finish_symlinks(copies, beside, base)
                else:
                    copy_file(staged, os.path.join(beside, "copy"))
                    modes.finish_files(copies, batches.stat(copies.names, base=base)[0], beside, base)
                os.replace("copy", path, src_dir_fd=base)
        finally:
            shutil.rmtree(beside)
        self.modes.narrowed.update([entry.name] if modes.narrowed else [])

    def _finish_folders(self, folders: EntryTable, out: int) -> None:
        self.modes.finish_folders(folders[self.staging.accepts(folders)][::-1], self.folder, out)


def _look_restored(entries: EntryTable, found: NDArray[np.void]) -> NDArray[np.bool_]:
    """Tell which files have their entry's kind, time and size. A power cut may have left one empty."""
    has_kind = np.where(entries.are(FILE), *(batches.are_of_type(found, kind) for kind in (stat.S_IFREG, stat.S_IFLNK)))
    has_size = (found["size"] == rooms_of(entries) + entries.sizes) | (found["size"] == 0) | (entries.sizes == 0)
    has_time = abs(found["seconds"] - entries.rows["seconds"]) <= COARSEST_TIME_SECONDS
    return np.asarray(has_kind & has_size & has_time)


def already_exists(path: str) -> StorageError:
    return StorageError(f"{path!r} {EXISTS}")
