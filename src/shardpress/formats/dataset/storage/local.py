"""A dataset's folder on a mounted file system."""

import dataclasses
import errno
import fcntl
import itertools
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

from shardpress.cuda.device import HostBytes
from shardpress.errors import DamageError, storage_errors, unless_unsupported
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.storage.base import Kind, MissingFileError, Storage, Write
from shardpress.retry import raise_if_stopped, warn
from shardpress.storage.access import Access, access_of, privacy_of
from shardpress.storage.files import StoredFile
from shardpress.storage.paths import open_without_blocking, read_at, sync_folder, up_to_existing

LOCK_POLL_SECONDS = 0.005


@dataclass(frozen=True)
class LocalStorage(Storage):
    location: str
    umask: int = 0
    """That of the process which asked for the job."""
    access: Access = dataclasses.field(default_factory=Access)
    owner: int | None = None
    is_strict: bool = False

    def strict(self) -> Storage:
        return dataclasses.replace(self, is_strict=True)

    def access_of(self, names: Iterable[str]) -> Access:
        return access_of(map(self.path, names))

    def restricted(self, access: Access) -> Storage:
        return dataclasses.replace(self, access=self.access & access)

    def like(self, name: str) -> Storage:
        with storage_errors("read", path := self.path(name)):
            status = os.stat(path)
        return dataclasses.replace(self, access=Access.of(path, status), owner=status.st_uid)

    def narrow(self, name: str) -> None:
        with storage_errors("restrict", path := self.path(name)):
            self.access.narrow(path)

    def privacy_of(self, name: str) -> dict[str, Any]:
        return privacy_of(self.path(name), self.access, self.umask)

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
            for parent in reversed(missing[1:-1]):
                Access().create_folder(parent, self.umask)
            for folder in (self.location, self.path(layout.PAGES), self.path(layout.SHARDS)):
                self.access.create_folder(folder, self.umask)
            for folder in missing:
                sync_folder(folder)

    @contextmanager
    def create(self, name: str) -> Iterator[Write]:
        with storage_errors("write", self.path(name)), open(self._create(name), "wb") as file:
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

    def claim(self, generation: int, draft: str) -> None:
        """An exclusive create orders the jobs even where `flock` is local to a node.

        A job that is not first cannot tell whether the earlier ones are dead or slow. So it renames their drafts, and
        each of them has either committed already, which `promote` then sees, or never will.
        """
        with storage_errors("write in", self.path(layout.PAGES)):
            for turn in itertools.count():
                with suppress(FileExistsError):
                    os.close(self._create(layout.claim_name(generation, turn)))
                    break
            copies = filter(layout.ROOT_COPY.fullmatch, self.list(layout.PAGES) if turn else [])
            for rival in set(map(layout.root_draft_name, copies)) - {draft}:
                with suppress(FileNotFoundError):
                    os.rename(self.path(rival), self.path(layout.revoked_name(rival)))

    def promote(self, draft: str, name: str, expected: bytes | None, max_nbytes: int) -> bool:
        if self.peek(name, max_nbytes) != expected:
            return False
        with storage_errors("write", self.path(name)), suppress(FileNotFoundError):  # a rival has revoked the draft
            os.replace(self.path(draft), self.path(name))
            return True
        return False

    def create_exclusively(self, name: str, data: bytes, generation: int) -> None:
        with self._draft(name, data, generation) as draft, suppress(FileExistsError):
            with unless_unsupported():
                os.link(draft, self.path(name))
                return
            with self.locked() as is_held:
                if not is_held:
                    warn(f"{self.location!r} has neither hard links nor locks, so only one job at a time may write it")
                if not os.path.lexists(self.path(name)):
                    os.rename(draft, self.path(name))

    def delete(self, name: str) -> None:
        with storage_errors("delete", self.path(name)), suppress(FileNotFoundError):
            os.unlink(self.path(name))

    def sync(self, folder: str = "") -> None:
        with storage_errors("sync", self.path(folder)):
            sync_folder(self.path(folder))

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """A file, since NFS cannot lock a folder. Its holder removes it, so a waiter may have to start again."""
        path = self.path(layout.LOCK)
        opener = partial(os.open, mode=(0o666 if self.access.members else 0o600) & ~self.umask)
        while True:
            with storage_errors("lock", path), open(path, "ab", opener=opener) as lock:
                is_held = False
                with unless_unsupported():
                    _await_lock(lock)
                    is_held = True
                if _is_at(path, lock):
                    try:
                        yield is_held
                    finally:
                        self.delete(layout.LOCK)
                    return

    def _create(self, name: str) -> int:
        descriptor = self.access.create_file(self.path(name), self.umask)
        if self.owner is not None:
            with suppress(OSError):  # only root may
                os.fchown(descriptor, self.owner, -1)
        return descriptor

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


def _await_lock(file: BinaryIO) -> None:
    """Take the lock by polling, so that a job which waits for it can be cancelled."""
    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        raise_if_stopped()
        time.sleep(LOCK_POLL_SECONDS)


def _is_at(path: str, file: BinaryIO) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False
