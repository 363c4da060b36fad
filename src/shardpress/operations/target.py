"""The folder that entries are restored into.

Files are written in a staging folder and renamed once they are whole. No symlink below the target is ever
followed: folders are checked and made first, and symlinks are made last.
"""

import errno
import glob
import os
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from shardpress.errors import StorageError, storage_errors, written_but_absent
from shardpress.formats.dataset.entries import FILE, FOLDER, SYMLINK, Entry, folders_of
from shardpress.formats.dataset.names import to_native_path
from shardpress.operations.array_files import finish_staged, header_of
from shardpress.retry import warn
from shardpress.storage.access import Access
from shardpress.storage.paths import sync_file_system

STAGING_PREFIX = ".shardpress-partial-"
SALVAGE_SUFFIX = ".damaged"
OWNER_ONLY = 0o700
SET_ID_BITS = stat.S_ISUID | stat.S_ISGID  # owners are not stored, so these would grant the wrong one's rights
REFUSED_NAME_ERRNOS = (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)
EXISTS = "already exists; use --overwrite to replace it"


class Target:
    def __init__(self, folder: str, entries: Sequence[Entry], job_id: str, *, overwrite: bool, umask: int) -> None:
        """Raise if anything is in the way, without writing yet. `umask` is for what has no mode of its own."""
        self.folder, self._overwrite, self._umask = folder, overwrite, umask
        self.staging = os.path.join(folder, STAGING_PREFIX + job_id)
        self.refused: dict[str, str] = {}
        """The names that the file system would not take, and why."""
        self.narrowed: set[str] = set()
        """The entries that got less than their stored mode, which would have let further accounts in."""
        self._replaced: dict[str, tuple[Access, os.stat_result]] = {}
        self._folders = sorted(folders_of(entries))
        if os.path.lexists(folder) and not os.path.isdir(folder):
            raise StorageError(f"{folder!r} exists and is not a folder")
        self._old_folders = {""}
        self._mounts: dict[int, str] = {}  # an old folder on each file system
        for name in self._folders:
            self._inspect(name, wants_folder=True)
        for entry in entries:
            if entry.kind != FOLDER:
                self._inspect(entry.name, wants_folder=False)

    def leftovers(self) -> list[str]:
        found = glob.glob(os.path.join(glob.escape(self.folder), f"{STAGING_PREFIX}*"))
        return [path for path in found if path != self.staging]

    def staged_path(self, entry: Entry) -> str:
        """Return where a file with bytes is staged. It is named by its offset, which no other such file has."""
        return os.path.join(self.staging, str(entry.offset))

    def prepare(self) -> None:
        with storage_errors("write in", self.folder):
            os.makedirs(self.folder, 0o777 & ~self._umask, exist_ok=True)
            self.clean_up()  # after an attempt that was killed
            os.mkdir(self.staging, OWNER_ONLY)

    def pad(self, entry: Entry) -> bool:
        """Give a damaged file its full length, with zeros for what is lost. False if nothing of it could be read."""
        with storage_errors("write", path := self.staged_path(entry)), suppress(FileNotFoundError):
            os.truncate(path, len(header_of(entry)) + entry.size)
            return True
        return False

    def publish(self, entries: Sequence[Entry]) -> None:
        """Put every entry in its place, or else in `refused`, and return once all of that is on disk."""
        stored_folders = {entry.name: entry for entry in entries if entry.kind == FOLDER}
        with self._synced():
            for name in self._folders:
                if self._has_folder_for(name):
                    with self._noting_refusal(name):
                        self._make_folder(name, stored_folders.get(name))
            for entry in sorted(entries, key=lambda entry: entry.kind == SYMLINK):
                if entry.kind != FOLDER and self._has_folder_for(entry.name):
                    with self._noting_refusal(entry.name):
                        self._move_into_place(self._finish_staged(entry), self._path(entry.name))
            self.clean_up()
            for name, entry in reversed(stored_folders.items()):
                if name not in self.refused and (self._overwrite or name not in self._old_folders):
                    path = self._path(name)
                    set_mode_and_time(path, self._mode_for(entry, path), entry.mtime_ns, FOLDER)

    def clean_up(self) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, to_native_path(name))

    @contextmanager
    def _synced(self) -> Iterator[None]:
        """Sync each file system once the block ends. Syncing each file would take several times the restore."""
        with storage_errors("write in", self.folder), ExitStack() as stack:
            descriptors = []
            for folder in (self._mounts | {os.stat(self.staging).st_dev: self.staging}).values():
                descriptors.append(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
                stack.callback(os.close, descriptors[-1])
            yield
            for descriptor in descriptors:
                sync_file_system(descriptor)

    def _has_folder_for(self, name: str) -> bool:
        if problem := self.refused.get(name.rpartition("/")[0]):
            self.refused[name] = problem
        return not problem

    @contextmanager
    def _noting_refusal(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.refused[name] = error.strerror or str(error)

    def _inspect(self, name: str, *, wants_folder: bool) -> None:
        if name.rpartition("/")[0] not in self._old_folders:
            return
        with storage_errors("write", path := self._path(name)):
            try:
                status = os.lstat(path)
            except OSError as error:
                if error.errno not in (errno.ENOENT, *REFUSED_NAME_ERRNOS):
                    raise
                return
        is_folder = stat.S_ISDIR(status.st_mode)
        if self._overwrite and not stat.S_ISLNK(status.st_mode):
            self._replaced[name] = Access.of(path, status), status
        if is_folder and wants_folder:
            self._old_folders.add(name)
            self._mounts.setdefault(status.st_dev, path)
        elif is_folder:
            raise StorageError(f"{path!r} is a folder, which is never replaced by a file")
        elif not self._overwrite:
            raise already_exists(path)

    def _make_folder(self, name: str, entry: Entry | None) -> None:
        """Make a folder that only its owner may write until the end. Others may read it, in case we are killed."""
        path = self._path(name)
        if os.path.isdir(path) and not os.path.islink(path):
            if entry and self._overwrite and not os.access(path, os.W_OK):
                with suppress(OSError):
                    os.chmod(path, os.stat(path).st_mode | OWNER_ONLY)  # it was restored read-only before
            return
        if self._overwrite and os.path.lexists(path):
            os.unlink(path)
        os.mkdir(path, OWNER_ONLY if entry else 0o777 & ~self._umask)
        if entry:
            with suppress(OSError):
                os.chmod(path, self._mode_for(entry, path) & ~0o022 | OWNER_ONLY | os.stat(path).st_mode & stat.S_ISGID)

    def _finish_staged(self, entry: Entry) -> str:
        # Each refusal leaves its file behind, and the next must have another name.
        path = self.staged_path(entry) if entry.size else os.path.join(self.staging, f"empty-{len(self.refused)}")
        if entry.kind == SYMLINK:
            os.symlink(to_native_path(entry.target or ""), path)
        elif not entry.size:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        elif not os.path.exists(path) or os.path.getsize(path) != len(header_of(entry)) + entry.size:
            raise written_but_absent(entry.name)
        finish_staged(path, entry)
        mode = entry.mode if entry.kind == SYMLINK else self._mode_for(entry, path)
        set_mode_and_time(path, mode, entry.mtime_ns, entry.kind)
        return path

    def _mode_for(self, entry: Entry, path: str) -> int:
        """Hand `path` to the entry's group. Return a mode that admits no other, and no more than what it replaces."""
        mode = entry.mode
        if not entry.has_mode:
            readers = mode & 0o044  # fewer if standard input was a private file
            usual = (
                0o600 | readers | readers >> 1 if entry.kind == FILE else 0o777 | os.stat(path).st_mode & stat.S_ISGID
            )
            mode = usual & ~self._umask
        if entry.group is not None:
            with suppress(OSError):
                os.chown(path, -1, entry.group)
            if os.stat(path).st_gid != entry.group:
                mode &= ~stat.S_IRWXG
        if entry.name in self._replaced:
            access, old = self._replaced[entry.name]
            is_unchanged = (mode, os.stat(path).st_gid) == (stat.S_IMODE(old.st_mode), old.st_gid)
            mode = mode if is_unchanged else access.limit(mode, access.group_of(path))
        if entry.has_mode and mode != entry.mode:
            self.narrowed.add(entry.name)
        return mode

    def _move_into_place(self, staged: str, path: str) -> None:
        if not self._overwrite and os.path.lexists(path):  # made meanwhile, or the file system ignores case
            raise FileExistsError(errno.EEXIST, f"it {EXISTS}")
        try:
            os.replace(staged, path)
        except OSError as error:
            if error.errno != errno.EXDEV:  # another file system is mounted below the target
                raise
            os.mkdir(beside := os.path.join(os.path.dirname(path), os.path.basename(self.staging)), OWNER_ONLY)
            try:
                os.replace(shutil.move(staged, os.path.join(beside, "copy")), path)
            finally:
                shutil.rmtree(beside)


def already_exists(path: str) -> StorageError:
    return StorageError(f"{path!r} {EXISTS}")


def set_mode_and_time(path: str, mode: int, mtime_ns: int, kind: str = FILE) -> None:
    """Set a file's mode and time. The bytes are what counts, so a failure only gives a warning."""
    try:
        os.utime(path, ns=(time.time_ns(), mtime_ns), follow_symlinks=False)
    except OSError as error:
        warn(f"some times could not be set: {error.strerror}")
    try:
        if kind != SYMLINK:
            os.chmod(path, mode & ~SET_ID_BITS if kind == FILE else mode)
    except OSError as error:
        warn(f"some permissions could not be set: {error.strerror}")
