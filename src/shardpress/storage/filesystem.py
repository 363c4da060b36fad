"""The one interface to named bytes. `local`, `remote` and `zarr` implement it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import accumulate
from typing import Any, NamedTuple, Self

from shardpress.cuda.device import HostBytes
from shardpress.display import one_line
from shardpress.errors import DamageError, ShardpressError, StorageError, TransientStorageError
from shardpress.storage.access import Access
from shardpress.storage.failures import is_transient
from shardpress.storage.files import ReadInto, StoredFile
from shardpress.storage.requests import REQUESTS_AT_ONCE, Fetch, all_at_once
from shardpress.storage.spans import Gathered, Span

Write = Callable[[Any], object]
"""A function that appends bytes, or an array of them, to a file."""
WriteIfVersion = Callable[[str, bytes, str | None], bool]
"""It takes a path, data and a version, and refuses unless the file has that version, or for None is absent."""


class MissingFileError(DamageError):
    pass


class Stat(NamedTuple):
    size: int
    mtime_ns: int = 0
    version: str | None = None
    """It changes with the content. None if the storage cannot tell."""
    is_folder: bool = False
    is_seekable: bool = True
    is_special: bool = False
    """It is neither a file nor a folder. In a listing it may be a link, which `stat` follows."""
    mode: int | None = None
    """Its permission bits. None if the storage has none."""
    target: str | None = None
    """Where it points, if it is a symlink in an archive that is stored as one."""


class FileSystem(ABC):
    """A file system, opened at the path `root`. It can be pickled, and any thread may use it.

    A `path` is in the file system's own terms and may hold secrets, so only what `show` makes of it may be printed.
    The defaults suit an object store, which has no modes and no locks, and whose writes are durable once they return.
    """

    root: str
    shown: str
    """The root, as messages name it."""
    access = Access()
    """The most that new files, and new folders from the root down, allow to other accounts."""
    has_folders = can_delete = True
    is_distant = False
    """Whether each request waits for a round trip, and many may wait at once."""
    writes_at_once = REQUESTS_AT_ONCE
    """How many short files one lane writes side by side."""

    def join(self, folder: str, name: str) -> str:
        return f"{folder}/{name}".rstrip("/")

    def below_root(self, name: str) -> str:
        return self.join(self.root, name)

    def show(self, path: str) -> str:
        return path

    def real_root(self) -> str:
        """Return a text that is fit to be shown, and is the same for every way to spell the root."""
        return self.shown

    @abstractmethod
    def stat(self, path: str) -> Stat | None:
        """Describe a file or folder, following links. Return None if it is missing."""

    @abstractmethod
    def names_in(self, folder: str) -> list[str]:
        """List the names of a folder's files and folders. A missing folder has none."""

    def names_starting(self, folder: str, prefix: str) -> list[str]:
        """List those of `names_in` that start so. An object store need not go through the others."""
        return [name for name in self.names_in(folder) if name.startswith(prefix)]

    @abstractmethod
    def files_below(self, folder: str) -> list[str]:
        """List the files at any depth below a folder, by their names relative to it."""

    def read(self, path: str, offset: int = 0, nbytes: int | None = None) -> bytes | None:
        """Read at most `nbytes`, or else the whole file, or return None if it is missing.

        A negative offset, which must be `-nbytes`, reads the end of the file. By default this and `open`
        use each other, so a file system must supply one of them, or `reading`.
        """
        with suppress(MissingFileError), self.open(path) as file:
            part = range(file.size)[offset:][:nbytes]
            return file.read(len(part), part.start)
        return None

    def read_with_version(self, path: str, nbytes: int) -> tuple[bytes | None, str | None]:
        """Read the start of a file, and return it with a version that is never newer than those bytes."""
        stat = self.stat(path)
        return self.read(path, 0, nbytes), stat.version if stat else None

    def read_spans(self, folder: str, spans: Sequence[Span]) -> Gathered:
        """Gather parts of the files in `folder`."""

        def read(span: Span) -> memoryview | None:
            part = () if span.start is None else (span.start, span.nbytes)
            data = self.read(self.join(folder, span.name), *part)
            return None if data is None else memoryview(data)[: span.nbytes]

        return Gathered.holding(all_at_once(read, spans))

    @contextmanager
    def open(self, path: str) -> Iterator[StoredFile]:
        """Open a file for many reads by one thread, or raise `MissingFileError`."""
        if (stat := self.stat(path)) is None:
            raise MissingFileError("it is missing")
        with self.reading(path) as read_into:
            yield StoredFile(stat.size, read_into, self.fetcher(path))

    def reading(self, path: str, version: str | None = None) -> AbstractContextManager[ReadInto]:
        """Open a file without a request. Reads come up short if it is gone, or is seen to have another version."""

        def read_into(buffer: HostBytes, offset: int) -> int:
            data = self.read(path, offset, buffer.size) or b""
            buffer.data[: len(data)] = data
            return len(data)

        return nullcontext(read_into)

    def fetcher(self, path: str, version: str | None = None) -> Fetch | None:
        """Return a way to read a file with many requests at once, which come up short if it has another version.

        Return None if the storage gains nothing by that, or if its answers do not show the version.
        """
        return None

    def make_folders(self, *paths: str) -> None:  # noqa: B027
        """Make a folder and any that are missing above it. Further paths are of folders in that one."""

    @contextmanager
    def create(self, path: str) -> Iterator[Write]:
        """Write a file whose name is not in use. It is durable when the block ends, and removed on failure."""
        data = bytearray()
        yield lambda part: data.extend(memoryview(part))
        self.write(path, data, path)

    def upload(self, path: str) -> AbstractContextManager[Write]:
        """Write a file that appears, and replaces any other, only once it is whole. Its folders are made as needed."""
        return self.create(path)

    def upload_all(self, paths: Sequence[str], data: HostBytes, sizes: Sequence[int]) -> None:
        """Upload many short files, whose bytes lie end to end in `data`."""
        ends = list(accumulate(sizes))

        def upload(row: int) -> None:
            with self.upload(paths[row]) as write:
                write(data[ends[row] - sizes[row] : ends[row]])

        all_at_once(upload, range(len(paths)), self.writes_at_once)

    def flush(self, write: Write) -> None:  # noqa: B027
        """Wait for the requests that the `write` of an unfinished file has left in flight."""

    @abstractmethod
    def write(self, path: str, data: bytes | bytearray, draft: str) -> None:
        """Make a file appear whole. Storage that shows unfinished files gets it at the unused path `draft` first."""

    def write_hint(self, path: str, data: bytes, draft: str) -> None:
        """Write a file that may be lost or torn, as cheaply as the storage can."""
        self.write(path, data, draft)

    def write_if_absent(self, path: str, data: bytes, draft: str) -> None:
        """Write the file as `write` does, unless its name is taken. That is exclusive where the storage allows."""
        if self.stat(path) is None:
            self.write(path, data, draft)

    def conditional_write(self, scratch_path: str, data: bytes) -> WriteIfVersion | None:
        """Return a conditional write that can be trusted, if any. The test may rewrite the scratch file's `data`."""
        return None

    @abstractmethod
    def delete(self, path: str) -> None:
        """Delete exactly that file, if it exists. The path is never taken for a pattern."""

    def delete_all(self, paths: Sequence[str]) -> None:
        all_at_once(self.delete, paths)

    def sync(self, folder: str) -> None:  # noqa: B027
        """Make the names in a folder durable."""

    def locked(self) -> AbstractContextManager[bool]:
        """Hold the root folder's lock. The block gets False if the storage has no locks."""
        return nullcontext(False)

    def access_of_all(self, paths: Iterable[str]) -> Access:
        """Return what all those files allow. One that is missing or has no mode restricts nothing."""
        return Access()

    def restricted(self, access: Access) -> Self:
        """Return a copy whose new files and folders allow no more than that, if it can set modes."""
        return self._with(access=self.access & access)

    def like(self, path: str) -> Self:
        """Return a copy whose new files allow no more than that file, and have its owner where that is possible."""
        return self.restricted(self.access_of_all([path]))

    def skipping_bad_sectors(self, skips: bool = True) -> Self:
        """Return a copy whose open files read as nothing where a disk fails, for a reader that has checksums."""
        return self._with(_skips_bad_sectors=skips)

    def narrow(self, path: str) -> None:  # noqa: B027
        """Take from an existing file the rights that a new one would not be given."""

    def privacy_of(self, path: str) -> dict[str, Any]:
        """Return the fields of a report that say how private the restriction has made that file."""
        return {}

    def scrub(self, message: str) -> str:
        """Take this storage's secrets out of a library's message."""
        return message

    @contextmanager
    def explained(self, action: str, path: str | None, *expected: type[Exception]) -> Iterator[None]:
        """Turn a library's error into ours. It is not kept as the cause, since a traceback would print its secrets."""
        try:
            yield
        except Exception as error:
            if isinstance(error, (ShardpressError, MemoryError, *expected)):
                raise
            kind = TransientStorageError if self._is_transient(error) else StorageError
            shown = self.shown if path is None else self.show(path)
            raise kind(f"cannot {action} {shown!r}: {self.scrub(self._describe(error))}") from None

    def _is_transient(self, error: Exception) -> bool:
        return is_transient(error)

    def _describe(self, error: Exception) -> str:
        return one_line(error)

    def _with(self, **changes: object) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed
