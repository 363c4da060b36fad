"""Any file system that fsspec knows, with errors that name the file, hold no secrets, and are retried if transient."""

import pickle
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from functools import cached_property
from stat import S_IFDIR, S_IMODE
from typing import Any, ClassVar, TypeVar

from shardpress.display import one_line
from shardpress.errors import UsageError
from shardpress.retry import retrying
from shardpress.sizes import MIB
from shardpress.storage.access import Access
from shardpress.storage.filesystem import FileSystem, Stat, Write
from shardpress.storage.paths import protocol_of
from shardpress.storage.remote.connections import connection_for
from shardpress.storage.remote.options import scrubbed, without_secrets

T = TypeVar("T")

UPLOAD_PART_NBYTES = 16 * MIB
ETAG_KEYS = ("ETag", "etag")
TIME_KEYS = ("LastModified", "last_modified", "mtime", "created")


class Remote(FileSystem):
    """The file system of a URL, with its options. It holds no connection, so that it can be pickled."""

    # fsspec's own caches would keep every job's credentials for good, and hide what other writers do.
    _no_caches: ClassVar = {"skip_instance_cache": True, "use_listings_cache": False}

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._options = url, options
        self.shown = without_secrets(url).rstrip("/")
        try:
            self._pickled_options = pickle.dumps(self._with_defaults(options))
        except Exception as error:
            raise UsageError(f"storage_options must be plain values: {type(error).__name__} in pickling") from None

    @cached_property
    def root(self) -> str:  # type: ignore[override]
        """The path of the URL."""
        with self.explained("open", None):
            return str(self._filesystem_class()._strip_protocol(self._url)).rstrip("/")

    def show(self, path: str) -> str:
        if "://" not in self.shown:  # the whole of a file system that has no host
            return f"{self.shown}//{path.lstrip('/')}"
        if self.shown.endswith(self.root):
            return self.shown.removesuffix(self.root) + path
        return self.shown + path.removeprefix(self.root)

    def scrub(self, message: str) -> str:
        return scrubbed(message, self._url, self._options)

    def stat(self, path: str) -> Stat | None:
        return self.unless_missing("read", path, lambda filesystem: self._stat_of(filesystem, filesystem.info(path)))

    def real_path(self, path: str) -> str:
        """Return the path of the file that a link leads to, if the storage can tell."""
        return path

    def access_of(self, path: str, stat: Stat | None, *, is_listed: bool = True) -> Access:
        """Return what a file's mode allows. A missing file restricts nothing, and nor does one without a mode."""
        if stat is None or stat.mode is None:
            return Access()
        return Access.of_mode(self.show(path), stat.mode | S_IFDIR * stat.is_folder, is_listed=is_listed)

    def outer_access(self) -> Access:
        """Return what the file allows that holds all of this file system, as an archive does."""
        return Access()

    def names_in(self, folder: str) -> list[str]:
        return [posixpath.basename(path) for path, _ in self.children(folder)]

    def files_below(self, folder: str) -> list[str]:
        files = (path for path, stat in self.find(folder).items() if not stat.is_folder)
        return [path.removeprefix(folder).removeprefix("/") for path in files]

    def find(self, path: str) -> dict[str, Stat]:
        """Describe all that lies at any depth below a path. Folders that hold something may be left out."""
        if self.call("list", path, _has_own_find):
            return self.call("list", path, lambda filesystem: self._find(filesystem, path))
        # fsspec's default takes a folder that it cannot list for an empty one.
        found: dict[str, Stat] = {}
        folders = [path] if (top := self.stat(path)) and top.is_folder else []
        while folders:
            children = dict(self.children(folders.pop()))
            folders += [child for child, stat in children.items() if stat.is_folder]
            found |= children
        return found

    def children(self, path: str) -> Iterator[tuple[str, Stat]]:
        def listed(filesystem: Any) -> list[tuple[str, Stat]]:
            infos = filesystem.ls(path, detail=True)
            return [(info["name"].rstrip("/"), self._stat_of(filesystem, info)) for info in infos]

        return ((child, stat) for child, stat in self.unless_missing("list", path, listed) or [] if child != path)

    def unlisted_below(self, path: str) -> dict[str, Stat]:
        """Describe what lies below a folder, but under none of its `children`."""
        return {}

    def read(self, path: str, offset: int = 0, nbytes: int | None = None) -> bytes | None:
        if nbytes is None or offset < 0:
            if not (stat := self.stat(path)) or stat.is_folder:
                return None
            offset = slice(offset, None).indices(stat.size)[0]
            return self.read(path, offset, stat.size - offset)
        if not nbytes:
            return b""
        return self.unless_missing("read", path, lambda filesystem: self._read(filesystem, path, offset, nbytes))

    def make_folders(self, *paths: str) -> None:
        for path in paths:
            self._make_folder(path)

    def write(self, path: str, data: bytes | bytearray, draft: str) -> None:
        self.call("write", path, lambda filesystem: filesystem.pipe_file(path, data))

    def write_if_absent(self, path: str, data: bytes, draft: str) -> None:
        with suppress(FileExistsError):
            self.call(
                "write", path, lambda filesystem: filesystem.pipe_file(path, data, mode="create"), FileExistsError
            )

    @contextmanager
    def create(self, path: str) -> Iterator[Write]:
        """Upload a new file. A part cannot be sent again, so after a transient error the caller retries it all."""
        connection = connection_for(self._connection_key)

        @contextmanager
        def writing() -> Iterator[Any]:
            with self.explained("write", path), connection.use(self._open) as filesystem:
                yield filesystem

        def write(data: Any) -> None:
            with writing():
                file.write(memoryview(data))

        with writing() as filesystem:
            file = filesystem.open(path, "wb", block_size=UPLOAD_PART_NBYTES)
        try:
            yield write
            with writing():
                file.close()
        except BaseException:
            with suppress(Exception), writing():  # the storage may be what failed
                self._abandon(file)
            raise

    def delete(self, path: str) -> None:
        self.unless_missing("delete", path, lambda filesystem: filesystem.rm_file(path))

    def call(self, action: str, path: str, operation: Callable[[Any], T], *expected: type[Exception]) -> T:
        """Run `operation` on fsspec's file system, which it must not keep. Other threads go on while a retry waits."""

        def attempt() -> T:
            with self.explained(action, path, *expected), self._use() as filesystem:
                return operation(filesystem)

        return retrying(attempt)

    def unless_missing(self, action: str, path: str, operation: Callable[[Any], T]) -> T | None:
        try:
            return self.call(action, path, operation, FileNotFoundError)
        except FileNotFoundError:
            return None

    @contextmanager
    def _undone_on_failure(self, undo: Callable[[Any], object]) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(Exception), self._use() as filesystem:  # the storage may be what failed
                undo(filesystem)
            raise

    def _make_folder(self, path: str) -> None:
        self.call("create", path, lambda filesystem: filesystem.makedirs(path, exist_ok=True))

    def _describe(self, error: Exception) -> str:
        return str(getattr(error, "strerror", None) or one_line(error))

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        return options

    def _read(self, filesystem: Any, path: str, offset: int, nbytes: int) -> bytes:
        return bytes(filesystem.cat_file(path, start=offset, end=offset + nbytes))

    def _find(self, filesystem: Any, path: str, **options: object) -> dict[str, Stat]:
        """Call fsspec's `find`, leaving out `path` itself, for which adlfs and others give a name and no details."""
        found = filesystem.find(path, detail=True, **options)
        return {name: self._stat_of(filesystem, found[name]) for name in found if name != path}

    def _stat_of(self, filesystem: Any, info: dict[str, Any]) -> Stat:
        etag = next((str(info[key]).strip('"') for key in ETAG_KEYS if info.get(key)), None)
        modified = next((info[key] for key in TIME_KEYS if info.get(key)), None)
        seconds = modified.timestamp() if isinstance(modified, datetime) else modified
        mtime_ns = round(seconds * 1e6) * 1000 if isinstance(seconds, int | float) else 0
        # Some servers quote an ETag in a header but not in a listing.
        version = f'"{etag}"' if etag else info.get("generation") or mtime_ns or modified
        is_folder = info["type"] == "directory" or (info["name"].endswith("/") and not info.get("size"))
        size = 0 if is_folder else int(info.get("size") or 0)
        is_special = info["type"] in ("link", "other")
        mode = None if is_special else mode_in(info)
        return Stat(size, mtime_ns, str(version) if version else None, is_folder, is_special=is_special, mode=mode)

    def _abandon(self, file: Any) -> None:
        try:
            file.discard()
        finally:
            file.closed = True  # or collecting it would finish the upload

    def _use(self) -> AbstractContextManager[Any]:
        return connection_for(self._connection_key).use(self._open)

    @cached_property
    def _connection_key(self) -> tuple[str | None, bytes]:
        """The protocol and the pickled options, with those in the URL. All URLs of one server share them."""
        with self.explained("open", None):
            options = self._filesystem_class()._get_kwargs_from_urls(self._url)
        return protocol_of(self._url), pickle.dumps(options | pickle.loads(self._pickled_options))  # our own pickle

    def _open(self) -> Any:
        options = pickle.loads(self._connection_key[1]) | self._no_caches
        with self.explained("open", None):
            return self._filesystem_class()(**options)

    def _filesystem_class(self) -> Any:
        import fsspec

        return fsspec.get_filesystem_class(protocol_of(self._url))


class MemoryRemote(Remote):
    create = FileSystem.create  # opening a file there would replace the old one at once


def mode_in(info: dict[str, Any]) -> int | None:
    """Find the permission bits in a row of a listing. FTP spells them in octal, or as `ls -l` does."""
    if isinstance(mode := info.get("mode"), int):
        return S_IMODE(mode)
    text = info.get("unix.mode", "")
    if letters := re.match(r"[-d]([-rwxsStT]{9})", text):
        return int("".join("0" if letter in "-ST" else "1" for letter in letters[1]), 2)
    return S_IMODE(int(text, 8)) if re.fullmatch(r"(0o)?[0-7]+", text) else None


def _has_own_find(filesystem: Any) -> bool:
    """Tell whether the file system can list a whole tree at once, as object stores do."""
    own_classes = [kind for kind in type(filesystem).__mro__ if kind.__module__ not in ("fsspec.spec", "fsspec.asyn")]
    return any(name in vars(kind) for kind in own_classes for name in ("find", "_find"))
