"""A mounted file system."""

import errno
import fcntl
import io
import os
import secrets
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, Self

from shardpress.cuda.device import HostBytes
from shardpress.errors import DamageError, StorageError, storage_errors, unless_unsupported
from shardpress.native.texts import Texts
from shardpress.retry import OUTSIDE_JOBS, heard_by, raise_if_stopped, retrying, warn
from shardpress.storage import batches
from shardpress.storage.access import OWNER_ONLY, Access, access_of, privacy_of
from shardpress.storage.files import StoredFile
from shardpress.storage.filesystem import FileSystem, MissingFileError, Stat, Write
from shardpress.storage.paths import open_without_blocking, parents_of, read_at, sync_folder, up_to_existing
from shardpress.storage.spans import Gathered, Span

LOCK = ".shardpress-lock"
FEW_FILES = 16
LOCK_POLL_SECONDS = 0.005
MISSING = (FileNotFoundError, NotADirectoryError)


class LocalFileSystem(FileSystem):
    """A folder on this machine.

    `umask` is that of the process which asked for the job, and applies on top of this process's own.
    """

    writes_at_once = 1
    _owner: int | None = None
    _skips_bad_sectors = False

    def __init__(self, root: str, umask: int = 0, drafts: str | None = None) -> None:
        """If `drafts` is given, uploads are written in that folder, and are taken to replace nothing."""
        self.root = self.shown = root
        self.umask, self._drafts = umask, drafts

    def join(self, folder: str, name: str) -> str:
        return f"{folder.rstrip('/')}/{name}" if name else folder

    def real_root(self) -> str:
        return os.path.realpath(self.root)

    def stat(self, path: str) -> Stat | None:
        """A link that leads nowhere counts as a special file, since its name is taken."""

        def attempt() -> Stat | None:
            with storage_errors("read", path), suppress(*MISSING):
                is_broken_link = os.path.islink(path) and not os.path.exists(path)
                status = os.stat(path, follow_symlinks=not is_broken_link)
                is_folder, mode = stat.S_ISDIR(status.st_mode), stat.S_IMODE(status.st_mode)
                is_special = not (is_folder or stat.S_ISREG(status.st_mode))
                return Stat(status.st_size, status.st_mtime_ns, is_folder=is_folder, is_special=is_special, mode=mode)
            return None

        return retrying(attempt)

    def names_in(self, folder: str) -> list[str]:
        with storage_errors("list", folder), suppress(*MISSING):
            return os.listdir(folder)
        return []

    def files_below(self, folder: str) -> list[str]:
        return [f"{path}/{name}"[len(folder) :].lstrip("/") for path, _, names in os.walk(folder) for name in names]

    def read_spans(self, folder: str, spans: Sequence[Span]) -> Gathered:
        return Gathered.of_local_files(folder, spans)

    @contextmanager
    def open(self, path: str) -> Iterator[StoredFile]:
        with storage_errors("read", path):
            try:
                descriptor = open_without_blocking(path)
            except MISSING:
                raise MissingFileError("it is missing") from None
            try:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise DamageError("it is not a regular file")
                read = _read_unless_bad_sector if self._skips_bad_sectors else read_at
                yield StoredFile(status.st_size, partial(read, descriptor))
            finally:
                os.close(descriptor)

    def make_folders(self, *paths: str) -> None:
        missing = up_to_existing(paths[0])
        with storage_errors("create", paths[0]):
            for parent in reversed(missing[1:-1]):
                Access().create_folder(parent, self.umask)
            for folder in paths:
                self.access.create_folder(folder, self.umask)
            for folder in missing:
                sync_folder(folder)

    @contextmanager
    def drafting(self, draft: str, shown: str, publish: Callable[[], object]) -> Iterator[BinaryIO]:
        """Write a new file. Once it is durable, `publish` gives it its final name. On any failure it is removed."""
        with storage_errors("write", shown):
            descriptor = self._create(draft)
            try:
                with open(descriptor, "wb", io.DEFAULT_BUFFER_SIZE) as file:  # a given size spares a system call
                    yield file
                    file.flush()
                    os.fsync(descriptor)
                publish()
            except BaseException:
                self.delete(draft)
                raise

    @contextmanager
    def create(self, path: str) -> Iterator[Write]:
        with self.drafting(path, path, publish=lambda: None) as file:
            yield file.write

    def create_empty(self, path: str) -> bool:
        """Create a file exclusively, and return False if its name is taken."""
        with storage_errors("write in", os.path.dirname(path)), suppress(FileExistsError):
            os.close(self._create(path))
            return True
        return False

    @contextmanager
    def upload(self, path: str) -> Iterator[Write]:
        """The file keeps the mode of one that it replaces. Its draft is named as stock zarr names its own."""
        self._check_drafts()
        folder, name = os.path.split(path)
        draft = f"{self._drafts or folder}/{name}.{secrets.token_hex(16)}.partial"
        if not self._drafts:
            self._make_parents(path)
        old = None if self._drafts else self.stat(path)

        def publish() -> None:
            if old:
                access_of([path]).narrow(draft, old.mode)
            if not self.rename(draft, path):
                self._make_parents(path)
                os.replace(draft, path)

        with (self.restricted(OWNER_ONLY) if old else self).drafting(draft, path, publish) as file:
            yield file.write

    def upload_all(self, paths: Sequence[str], data: HostBytes, sizes: Sequence[int]) -> None:
        """New files go in one call to C, since lanes that each wrote theirs in Python would queue for the GIL."""
        if not self._drafts or self.access != Access() or self._owner is not None:
            return super().upload_all(paths, data, sizes)
        self._check_drafts()
        token = secrets.token_hex(16)
        drafts = Texts.of_paths([f"{self._drafts}/{row}.{token}.partial" for row in range(len(paths))])
        errors = batches.upload(Texts.of_paths(paths), drafts, data, sizes, self.root, 0o777 & ~self.umask)
        return batches.raise_first(errors, "write", paths.__getitem__)

    def write(self, path: str, data: bytes | bytearray, draft: str) -> None:
        with self.drafting(draft, path, partial(os.replace, draft, path)) as file:
            file.write(data)

    def write_hint(self, path: str, data: bytes, draft: str) -> None:
        with storage_errors("write", path):
            try:
                descriptor = self._create(path)
            except FileExistsError:
                self.write(path, data, draft)
                return
            try:
                os.write(descriptor, data)
            finally:
                os.close(descriptor)

    def write_if_absent(self, path: str, data: bytes, draft: str) -> None:
        def publish() -> None:
            with suppress(FileExistsError):
                with unless_unsupported():
                    os.link(draft, path)
                    return
                with self.locked() as is_held:
                    if not is_held:
                        warn(f"{self.root!r} has neither hard links nor locks, so only one job at a time may write it")
                    if not os.path.lexists(path):
                        os.rename(draft, path)

        with self.drafting(draft, path, publish) as file:
            file.write(data)
        self.delete(draft)

    def rename(self, old_path: str, path: str) -> bool:
        """Rename a file over any other in one step. Return False if it, or the folder that it goes to, is missing."""
        with storage_errors("write", path), suppress(FileNotFoundError):
            os.replace(old_path, path)
            return True
        return False

    def delete(self, path: str) -> None:
        with storage_errors("delete", path), suppress(FileNotFoundError):
            os.unlink(path)

    def delete_all(self, paths: Sequence[str]) -> None:
        """Many files go in one call to C. Any that are left after it are deleted one by one, for their errors."""
        if len(paths) > FEW_FILES:
            with heard_by(OUTSIDE_JOBS):  # also after the job was cancelled
                errors = batches.run("delete_file", Texts.of_paths(paths))
            paths = [path for path, error in zip(paths, errors.tolist(), strict=True) if error]
        for path in paths:
            self.delete(path)

    def sync(self, folder: str) -> None:
        with storage_errors("sync", folder):
            sync_folder(folder)

    @contextmanager
    def locked(self, name: str = LOCK) -> Iterator[bool]:
        """The lock is a file, since NFS cannot lock a folder. Its holder removes it, so a waiter may start again."""
        path = self.below_root(name)
        opener = partial(os.open, mode=(0o666 if self.access.members else 0o600) & ~self.umask)
        while True:
            with storage_errors("lock", path), open(path, "ab", opener=opener) as lock:
                is_held = False
                with unless_unsupported():
                    await_lock(lock.fileno(), fcntl.LOCK_EX)
                    is_held = True
                if _is_at(path, lock):
                    try:
                        yield is_held
                    finally:
                        self.delete(path)
                    return

    def access_of_all(self, paths: Iterable[str]) -> Access:
        return access_of(paths)

    def like(self, path: str) -> Self:
        with storage_errors("read", path):
            status = os.stat(path)
        return self._with(access=Access.of(path, status), _owner=status.st_uid)

    def narrow(self, path: str) -> None:
        with storage_errors("restrict", path):
            self.access.narrow(path)

    def privacy_of(self, path: str) -> dict[str, Any]:
        return privacy_of(path, self.access, self.umask)

    def _check_drafts(self) -> None:
        if self._drafts and not os.path.isdir(self._drafts):
            raise StorageError(f"{self.root!r} is not there; every worker must see the store at the same path")

    def _create(self, path: str) -> int:
        descriptor = self.access.create_file(path, self.umask)
        if self._owner is not None:
            with suppress(OSError):  # only root may
                os.fchown(descriptor, self._owner, -1)
        return descriptor

    def _make_parents(self, path: str) -> None:
        """Make the folders below the root, but never the root, so that a late task cannot bring a removed one back."""
        for name in parents_of(path.removeprefix(self.root).lstrip("/")):
            with storage_errors("write", path), suppress(FileExistsError):
                os.mkdir(self.below_root(name), self.access.limit(0o777 & ~self.umask))


def _read_unless_bad_sector(descriptor: int, buffer: HostBytes, offset: int) -> int:
    try:
        return read_at(descriptor, buffer, offset)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return 0


def await_lock(descriptor: int, kind: int) -> None:
    """Take the lock by polling, so that a job which waits for it can be cancelled."""
    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        raise_if_stopped()
        time.sleep(LOCK_POLL_SECONDS)


def _is_at(path: str, file: BinaryIO) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False
