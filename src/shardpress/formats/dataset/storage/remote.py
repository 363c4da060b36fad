"""A dataset behind a URL. Writes are durable once they return, and conditional ones stand in for the lock."""

import operator
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import reduce
from typing import Any

from shardpress.errors import DamageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.storage.base import Kind, MissingFileError, Storage, Write
from shardpress.retry import warn
from shardpress.storage.access import Access
from shardpress.storage.files import StoredFile
from shardpress.storage.remote.filesystem import Remote


class RemoteStorage(Storage):
    def __init__(self, remote: Remote) -> None:
        self.location = remote.shown
        self._remote, self._path = remote, remote.below_root

    def access_of(self, names: Iterable[str]) -> Access:
        """It lists their folders, since asking for each file would cost a round trip."""
        remote = self._remote
        paths = set(map(self._path, names if remote.sets_modes else []))
        listed = [child for folder in sorted(set(map(posixpath.dirname, paths))) for child in remote.children(folder)]
        found = [(path, remote.stat(path) if stat.is_special else stat) for path, stat in listed if path in paths]
        return reduce(operator.and_, (remote.access_of(path, stat) for path, stat in found), Access())

    def restricted(self, access: Access) -> Storage:
        return RemoteStorage(self._remote.restricted(access))

    def like(self, name: str) -> Storage:
        return self.restricted(self.access_of([name]))

    def narrow(self, name: str) -> None:
        self._remote.narrow(self._path(name))

    def privacy_of(self, name: str) -> dict[str, Any]:
        return self._remote.privacy_of(self._path(name))

    def real_location(self) -> str:
        return self.location

    def kind(self) -> Kind:
        if not self._remote.has_folders:
            return "folder"
        stat = self._remote.stat(self._remote.root)
        return "absent" if stat is None else "folder" if stat.is_folder else "other"

    def list(self, folder: str = "") -> list[str]:
        names = [path.rpartition("/")[2] for path, _ in self._remote.children(self._path(folder))]
        return [f"{folder}/{name}".removeprefix("/") for name in names]

    @contextmanager
    def open(self, name: str) -> Iterator[StoredFile]:
        if (stat := self._remote.stat(self._path(name))) is None:
            raise MissingFileError("it is missing")
        with closing(self._remote.reader(self._path(name))) as reader:
            yield StoredFile(stat.size, reader.read_into)

    def read(self, name: str, max_nbytes: int) -> bytes:
        if (data := self._remote.read(self._path(name), 0, max_nbytes + 1)) is None:
            raise MissingFileError("it is missing")
        if len(data) > max_nbytes:
            raise DamageError(f"it is longer than {max_nbytes} bytes")
        return data

    def prepare(self) -> None:
        for folder in ("", layout.PAGES, layout.SHARDS):
            self._remote.make_folder(self._path(folder))

    def create(self, name: str) -> AbstractContextManager[Write]:
        return self._remote.create(self._path(name))

    def replace(self, name: str, data: bytes, generation: int) -> None:
        self._remote.write(self._path(name), data, self._path(layout.new_draft_name(generation)))

    def create_exclusively(self, name: str, data: bytes, generation: int) -> None:
        self._remote.write_if_absent(self._path(name), data, self._path(layout.new_draft_name(generation)))

    def promote(self, draft: str, name: str, expected: bytes | None, max_nbytes: int) -> bool:
        if (data := self.peek(draft, max_nbytes)) is None:  # another job has committed, and cleaned up
            return False
        write_if_version = self._remote.conditional_write(self._path(draft), data)
        stat = self._remote.stat(self._path(name))  # before the content, so that a change after it is refused
        if self.peek(name, max_nbytes) != expected:
            return False
        if not write_if_version:
            warn(f"{self.location!r} has no conditional writes, so only one job at a time may write it")
            self.replace(name, data, layout.generation_of(draft) or 0)
        else:
            was_accepted = write_if_version(self._path(name), data, stat.version if stat else None)
            # A write that was sent twice is refused the second time.
            if not (was_accepted or self.peek(name, max_nbytes) == data):
                return False
        self.delete(draft)
        return True

    def delete(self, name: str) -> None:
        self._remote.delete(self._path(name))

    def sync(self, folder: str = "") -> None:
        pass

    def locked(self) -> AbstractContextManager[None]:
        return nullcontext()
