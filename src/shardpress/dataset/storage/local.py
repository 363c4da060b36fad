"""A dataset's folder on a mounted file system."""

import dataclasses
import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

from shardpress.cuda.device import HostBytes
from shardpress.dataset import layout
from shardpress.dataset.storage.base import Kind, MissingFileError, Storage, StoredFile, Write
from shardpress.errors import DamageError, storage_errors
from shardpress.paths import open_without_blocking, read_at, up_to_existing
from shardpress.retry import warn

UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.ENOLCK, errno.EINVAL)


@dataclass(frozen=True)
class LocalStorage(Storage):
    location: str
    folder_mode: int = 0o777
    is_strict: bool = False

    def strict(self) -> Storage:
        return dataclasses.replace(self, is_strict=True)

    def real_location(self) -> str:
        return os.path.realpath(self.location)

    def kind(self) -> Kind:
        return "folder" if os.path.isdir(self.location) else "other" if os.path.lexists(self.location) else "absent"

    def list(self, folder: str = "") -> list[str]:
        with storage_errors("list", self.path(folder)), suppress(FileNotFoundError, NotADirectoryError):
            return [os.path.join(folder, name) for name in os.listdir(self.path(folder))]
        return []

    @contextmanager
    def open(self, name: str) -> Iterator[StoredFile]:
        with storage_errors("read", self.path(name)):
            try:
                descriptor = open_without_blocking(self.path(name))
            except (FileNotFoundError, NotADirectoryError):
                raise MissingFileError("it is missing") from None
            try:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise DamageError("it is not a regular file")
                yield StoredFile(status.st_size, partial(read_at if self.is_strict else _read_sound_part, descriptor))
            finally:
                os.close(descriptor)

    def read(self, name: str, max_nbytes: int) -> bytes:
        with self.open(name) as file:
            if file.size > max_nbytes:
                raise DamageError(f"it is longer than {max_nbytes} bytes")
            return file.read(file.size)

    def prepare(self) -> None:
        missing = up_to_existing(self.location)
        with storage_errors("create", self.location):
            for folder in ("", layout.PAGES, layout.SHARDS):
                os.makedirs(self.path(folder), self.folder_mode, exist_ok=True)
            for folder in missing:
                sync_folder(folder)

    @contextmanager
    def create(self, name: str) -> Iterator[Write]:
        with storage_errors("write", self.path(name)), open(self.path(name), "xb") as file:
            try:
                yield file.write
                file.flush()
                os.fsync(file.fileno())
            except BaseException:
                self.delete(name)
                raise

    def replace(self, name: str, data: bytes, generation: int) -> None:
        with self._draft(name, data, generation) as draft:
            os.replace(draft, self.path(name))

    def promote(self, draft: str, name: str, expected: bytes | None, max_nbytes: int) -> bool:
        if self.peek(name, max_nbytes) != expected:
            return False
        with storage_errors("write", self.path(name)):
            os.replace(self.path(draft), self.path(name))
        return True

    def create_exclusively(self, name: str, data: bytes, generation: int) -> None:
        with self._draft(name, data, generation) as draft, suppress(FileExistsError):
            try:
                os.link(draft, self.path(name))
            except OSError as error:
                if error.errno not in UNSUPPORTED_ERRNOS:
                    raise
                with self.locked():
                    if not os.path.lexists(self.path(name)):
                        os.rename(draft, self.path(name))

    def delete(self, name: str) -> None:
        with storage_errors("delete", self.path(name)), suppress(FileNotFoundError):
            os.unlink(self.path(name))

    def sync(self, folder: str = "") -> None:
        with storage_errors("sync", self.path(folder)):
            sync_folder(self.path(folder))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """A file, since NFS cannot lock a folder. Its holder removes it, so a waiter may have to start again."""
        path = self.path(layout.LOCK)
        while True:
            with storage_errors("lock", path), open(path, "ab") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX)
                except OSError as error:
                    if error.errno not in UNSUPPORTED_ERRNOS:
                        raise
                    warn(f"{self.location!r} cannot be locked, so only one job at a time may write it")
                if _is_at(path, lock):
                    try:
                        yield
                    finally:
                        self.delete(layout.LOCK)
                    return

    @contextmanager
    def _draft(self, name: str, data: bytes, generation: int) -> Iterator[str]:
        draft = layout.new_draft_name(generation)
        with self.create(draft) as write:
            write(data)
        try:
            with storage_errors("write", self.path(name)):
                yield self.path(draft)
        finally:
            self.delete(draft)


def _read_sound_part(descriptor: int, buffer: HostBytes, offset: int) -> int:
    """A bad sector is damage like any other, so it reads as nothing."""
    try:
        return read_at(descriptor, buffer, offset)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return 0


def _is_at(path: str, file: BinaryIO) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False


def sync_folder(path: str) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except PermissionError:  # a parent that we may enter but not read
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED_ERRNOS:
            raise
    finally:
        os.close(descriptor)
