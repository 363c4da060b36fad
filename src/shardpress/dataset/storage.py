"""A dataset's folder on a file system: the few operations that the writing protocol needs."""

import errno
import fcntl
import logging
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO, Self

import numpy as np

from shardpress.cuda.device import HostBytes
from shardpress.dataset import layout
from shardpress.errors import DamageError, UsageError, storage_errors

logger = logging.getLogger(__name__)

PathLike = str | bytes | os.PathLike[str]

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_UNSUPPORTED = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.ENOLCK, errno.EINVAL)


class MissingFileError(DamageError):
    pass


def local_path(path: PathLike) -> str:
    """Absolute, so that workers agree on it. `..` stays, since a symlink may come before it."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise UsageError(f"expected a path, not {type(path).__name__}")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise UsageError(f"{text[:80]!r} is not a path")
    if _URL.match(text):
        raise UsageError(f"{text.partition(':')[0]}:// URLs are not supported; give a path on a mounted file system")
    if not os.path.isabs(text):
        text = os.path.expanduser(text) if text.startswith("~/") else os.path.join(os.getcwd(), text)
    return "/" + "/".join(part for part in text.split("/") if part not in ("", "."))


def read_at(descriptor: int, buffer: HostBytes, offset: int) -> int:
    """Fill `buffer`, unless the file ends first; returns the bytes read."""
    filled = 0
    while filled < buffer.size and (nbytes := os.preadv(descriptor, [buffer[filled:].data], offset + filled)):
        filled += nbytes
    return filled


def open_without_blocking(path: str, flags: int = os.O_RDONLY) -> int:
    """A FIFO in a file's place must not hang the job."""
    return os.open(path, flags | os.O_NONBLOCK)


@dataclass(frozen=True)
class StoredFile:
    descriptor: int
    size: int

    def read_into(self, buffer: HostBytes, offset: int) -> int:
        """A bad sector is damage like any other, so it reads as nothing."""
        try:
            return read_at(self.descriptor, buffer, offset)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            return 0

    def read(self, nbytes: int, offset: int = 0) -> bytes:
        buffer = np.empty(nbytes, np.uint8)
        return buffer[: self.read_into(buffer, offset)].tobytes()


@dataclass(frozen=True)
class Storage:
    """Names are relative to `location`. A `DamageError` from here says what is wrong, but not with which file."""

    location: str

    @classmethod
    def at(cls, location: PathLike) -> Self:
        return cls(local_path(location))

    def path(self, name: str) -> str:
        return os.path.join(self.location, name)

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
                yield StoredFile(descriptor, status.st_size)
            finally:
                os.close(descriptor)

    def read(self, name: str, max_nbytes: int) -> bytes:
        with self.open(name) as file:
            if file.size > max_nbytes:
                raise DamageError(f"it is longer than {max_nbytes} bytes")
            return file.read(file.size)

    def prepare(self) -> None:
        missing = [self.location]
        while not os.path.exists(missing[-1]):
            missing.append(os.path.dirname(missing[-1]))
        with storage_errors("create", self.location):
            for folder in (layout.PAGES, layout.SHARDS):
                os.makedirs(self.path(folder), exist_ok=True)
            for folder in missing:
                _sync_folder(folder)

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """A new file, synced on success and removed on failure."""
        with storage_errors("write", self.path(name)), open(self.path(name), "xb") as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
            except BaseException:
                self.delete(name)
                raise

    def replace(self, name: str, data: bytes, generation: int) -> None:
        with self._draft(name, data, generation) as draft:
            os.replace(draft, self.path(name))

    def rename(self, name: str, new_name: str) -> None:
        with storage_errors("write", self.path(new_name)):
            os.replace(self.path(name), self.path(new_name))

    def create_exclusively(self, name: str, data: bytes, generation: int) -> None:
        """Does nothing if the name is taken. The file appears whole or not at all."""
        with self._draft(name, data, generation) as draft, suppress(FileExistsError):
            try:
                os.link(draft, self.path(name))
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
                with self.locked():
                    if not os.path.lexists(self.path(name)):
                        os.rename(draft, self.path(name))

    def delete(self, name: str) -> None:
        with storage_errors("delete", self.path(name)), suppress(FileNotFoundError):
            os.unlink(self.path(name))

    def sync(self, folder: str = "") -> None:
        with storage_errors("sync", self.path(folder)):
            _sync_folder(self.path(folder))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """A file, since NFS cannot lock a folder. Its holder removes it, so a waiter may have to start again."""
        path = self.path(layout.LOCK)
        while True:
            with storage_errors("lock", path), open(path, "ab") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX)
                except OSError as error:
                    if error.errno not in _UNSUPPORTED:
                        raise
                    logger.warning("%r cannot be locked, so only one job at a time may write it", self.location)
                if _is_at(path, lock):
                    try:
                        yield
                    finally:
                        self.delete(layout.LOCK)
                    return

    @contextmanager
    def _draft(self, name: str, data: bytes, generation: int) -> Iterator[str]:
        draft = layout.new_draft_name(generation)
        with self.create(draft) as file:
            file.write(data)
        try:
            with storage_errors("write", self.path(name)):
                yield self.path(draft)
        finally:
            self.delete(draft)


def _is_at(path: str, file: BinaryIO) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False


def _sync_folder(path: str) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except PermissionError:  # a parent that we may enter but not read
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)
