"""The private folder in which a restore builds its tree, so that no file is seen before it is whole."""

import errno
import os
import shutil
from contextlib import AbstractContextManager, suppress

import numpy as np
from numpy.typing import NDArray

from shardpress.errors import storage_errors
from shardpress.formats.dataset.entries import FILE, FOLDER, HOLE
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.names import to_native_path
from shardpress.native.steps import Numbers
from shardpress.native.texts import Texts
from shardpress.operations.restore.array_files import header_of
from shardpress.operations.restore.contents import Links, copy_file
from shardpress.retry import OUTSIDE_JOBS, heard_by
from shardpress.storage import batches
from shardpress.storage.xattrs import drop_lists

STAGING_PREFIX = ".shardpress-partial-"
PRIVATE_FOLDER_MODE = 0o700
REFUSED_NAME_ERRNOS = (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ, errno.EEXIST)  # the last if case is ignored


class Staging:
    def __init__(self, path: str, entries: EntryTable) -> None:
        self.path, self._entries, self._has_owners = path, entries, bool(entries.rows["has_owner"].any())
        self.refused: dict[str, str] = {}
        """The names that the file system would not take, and why."""

    def opened(self) -> AbstractContextManager[int]:
        return batches.opened_folder(self.path)

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, to_native_path(name))

    def create(self, umask: int) -> None:
        """Make every folder, and every file without its bytes. No two names can then lead to one file."""
        self.remove()  # after an attempt that was killed
        self.refused.clear()
        self.make_folder(self.path, PRIVATE_FOLDER_MODE)
        entries = self._entries
        listed = set(entries.names[entries.are(FOLDER)].tolist())
        with self.opened() as base:
            for names in self._levels():
                names = self.with_folders(names)
                modes = np.where(names.among(listed), PRIVATE_FOLDER_MODE, 0o777 & ~umask)
                self._note(names, batches.run("create_folder", names, modes, base=base))
            files = self.with_folders(entries.names[entries.are(FILE)])
            self._note(files, batches.run("create_file", files, base=base))

    def make_folder(self, path: str, mode: int) -> None:
        """Make a folder. Entries that have owners were stored with their access control lists, so they inherit none."""
        os.mkdir(path, mode)
        if self._has_owners:
            drop_lists(path)

    def to_write(self) -> EntryTable:
        """The entries whose bytes the tasks write. Of hard links, that is the first."""
        entries = self._entries[self.accepts(self._entries)]
        is_first = np.ones(len(entries), np.bool_)
        is_first[Links.among(entries).rows] = False
        return entries[is_first]

    def complete(self) -> None:
        """Make what no task writes: files that are one hole, and hard links, or copies where that fails."""
        entries = self._entries[self.accepts(self._entries)]
        for row in entries.rows_with("extents"):
            if set(entries.details[row]["extents"][1::2]) == {HOLE}:
                with storage_errors("write", path := self.path_of((entry := entries.entry(row)).name)):
                    os.truncate(path, len(header_of(entry)) + entry.size)
        names, originals = (entries.names[rows] for rows in Links.among(entries))
        with storage_errors("write in", self.path), self.opened() as base:
            errors = batches.run("link_file", names, originals.addresses(), base=base)
        for row in np.flatnonzero(errors).tolist():
            with storage_errors("write", path := self.path_of(names.name(row))):
                with suppress(FileNotFoundError):
                    os.unlink(path)
                copy_file(self.path_of(originals.name(row)), path)

    def refuse(self, names: Texts, errors: Numbers) -> None:
        self.refused |= zip(names[errors != 0].tolist(), map(os.strerror, errors[errors != 0].tolist()), strict=True)

    def with_folders(self, names: Texts) -> Texts:
        """Return the names whose folders were not refused. The others are refused for the same reason."""
        if not self.refused:
            return names
        lack_folders = names.parents().among(self.refused)
        self.refused |= {name: self.refused[name.rpartition("/")[0]] for name in names[lack_folders].tolist()}
        return names[~lack_folders]

    def accepts(self, entries: EntryTable) -> NDArray[np.bool_]:
        return ~entries.names.among(self.refused)

    def remove(self) -> None:
        """Remove what is left. The known names go first, in batches, and however deep they lie."""
        with suppress(OSError):
            os.rmdir(self.path)
        with suppress(OSError), self.opened() as base, heard_by(OUTSIDE_JOBS):  # also after the job was cancelled
            batches.run("delete_file", self._entries.names, base=base)
            for names in reversed(self._levels()):
                batches.run("delete_folder", names, base=base)
        with suppress(RecursionError):
            shutil.rmtree(self.path, ignore_errors=True)

    def _levels(self) -> list[Texts]:
        levels: dict[int, list[str]] = {}
        for name in sorted(self._entries.folders):
            levels.setdefault(name.count("/"), []).append(name)
        return [Texts.of(levels[depth]) for depth in sorted(levels)]

    def _note(self, names: Texts, errors: Numbers) -> None:
        batches.raise_first(errors, "write", lambda row: self.path_of(names.name(row)), REFUSED_NAME_ERRNOS)
        self.refuse(names, errors)
