"""A folder of any file system, whose files are known by their relative names."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

from shardpress.cuda.device import HostBytes
from shardpress.errors import DamageError
from shardpress.retry import retrying
from shardpress.storage.access import Access
from shardpress.storage.files import StoredFile
from shardpress.storage.filesystem import FileSystem, Write
from shardpress.storage.paths import joined
from shardpress.storage.requests import ReadAhead, Wanted, all_at_once
from shardpress.storage.spans import Gathered, Span

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Folder:
    filesystem: FileSystem
    name: str = ""
    """Where it lies below the file system's root."""

    @cached_property
    def path(self) -> str:
        return self.filesystem.below_root(self.name)

    def path_of(self, name: str) -> str:
        return self.filesystem.join(self.path, name)

    def shown(self, name: str = "") -> str:
        return joined(self.filesystem.shown, self.name, name)

    def under(self, name: str) -> Self:
        return replace(self, name=joined(self.name, name))

    def restricted(self, access: Access) -> Self:
        return replace(self, filesystem=self.filesystem.restricted(access))

    def like(self, name: str) -> Self:
        return replace(self, filesystem=self.filesystem.like(self.path_of(name)))

    def in_any_order(self, request: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Make independent requests. They go at once if each waits for a round trip, and else threads cost more."""
        return all_at_once(request, items) if self.filesystem.is_distant else list(map(request, items))

    def names_in(self, folder: str = "", prefix: str = "") -> list[str]:
        """List what one of its folders holds, if it starts with `prefix`. The names begin with that folder's."""
        names = self.filesystem.names_starting(self.path_of(folder), prefix)
        return [f"{folder}/{name}" if folder else name for name in names]

    def files(self) -> list[str]:
        return self.filesystem.files_below(self.path)

    def open(self, name: str) -> AbstractContextManager[StoredFile]:
        return self.filesystem.open(self.path_of(name))

    @contextmanager
    def open_for(self, name: str, spans: Iterable[range]) -> Iterator[StoredFile]:
        """Open a file for a reader who wants those ranges in order. They are fetched while its size is asked for."""
        if not (fetch := self.filesystem.fetcher(self.path_of(name))):
            with self.open(name) as file:
                yield file
            return
        with closing(ReadAhead(Wanted(None, fetch, span) for span in spans)) as ahead:
            ahead.ask()
            with self.open(name) as file:
                yield file.served_by(ahead)

    def read(self, name: str) -> bytes | None:
        try:
            return self.filesystem.read(self.path_of(name))
        except DamageError as error:
            raise DamageError(f"{self.shown(name)!r} is damaged: {error}") from None

    def read_spans(self, spans: Sequence[Span]) -> Gathered:
        return self.filesystem.read_spans(self.path, spans)

    def upload(self, name: str) -> AbstractContextManager[Write]:
        return self.filesystem.upload(self.path_of(name))

    def upload_all(self, names: Iterable[str], data: HostBytes, sizes: Sequence[int]) -> None:
        self.filesystem.upload_all(list(map(self.path_of, names)), data, sizes)

    def write(self, name: str, data: bytes) -> None:
        def attempt() -> None:
            with self.upload(name) as write:
                write(data)

        retrying(attempt)

    def delete(self, name: str) -> None:
        self.filesystem.delete(self.path_of(name))

    def delete_all(self, names: Iterable[str]) -> None:
        self.filesystem.delete_all(list(map(self.path_of, names)))

    def narrow(self, name: str) -> None:
        self.filesystem.narrow(self.path_of(name))

    def sync(self, folder: str = "") -> None:
        self.filesystem.sync(self.path_of(folder))
