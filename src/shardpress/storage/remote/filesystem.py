"""Any file system that fsspec knows, with errors that name the file, hold no secrets, and are retried if they pass."""

import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from functools import cached_property
from stat import S_IFDIR, S_IMODE
from typing import Any, ClassVar, NamedTuple, TypeVar

from shardpress.cuda.device import HostBytes
from shardpress.display import one_line
from shardpress.errors import ShardpressError, StorageError, TransientStorageError, UsageError
from shardpress.retry import retrying
from shardpress.sizes import MIB
from shardpress.storage.access import Access
from shardpress.storage.paths import protocol_of
from shardpress.storage.remote.connections import CONNECTIONS, Connection
from shardpress.storage.remote.failures import is_transient
from shardpress.storage.remote.options import scrubbed, without_secrets

T = TypeVar("T")
Write = Callable[[Any], object]
"""Takes bytes, or an array of them."""
WriteIfVersion = Callable[[str, bytes, str | None], bool]
"""Takes a path, data and a version. It refuses unless the file has that version, or for None is absent."""

UPLOAD_PART_NBYTES = 16 * MIB
ETAG_KEYS = ("ETag", "etag")
TIME_KEYS = ("LastModified", "last_modified", "mtime", "created")


class Stat(NamedTuple):
    size: int
    mtime_ns: int = 0
    version: str | None = None
    """It changes with the content. None if the storage cannot tell."""
    is_folder: bool = False
    is_seekable: bool = True
    is_special: bool = False
    """It is neither a file nor a folder. In a listing it may be a link, which `Remote.stat` follows."""
    mode: int | None = None
    """Its permission bits. None if the storage has none."""
    target: str | None = None
    """Where it points, if it is a symlink in an archive that is stored as one."""


class Reader:
    """Reads of one file, by one thread."""

    def __init__(self, remote: "Remote", path: str) -> None:
        self._remote, self._path = remote, path

    def read_into(self, buffer: HostBytes, offset: int) -> int:
        """Fill `buffer`, unless the file ends first or is gone; returns the bytes read."""
        data = self._remote.read(self._path, offset, buffer.size) or b""
        buffer.data[: len(data)] = data
        return len(data)

    def close(self) -> None:
        pass


class Remote:
    """A URL and its options. A `path` is the file system's own, and only what `show` makes of it may be printed."""

    has_folders = True
    sets_modes = False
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
    def root(self) -> str:
        """The path of the URL."""
        with self.explained("open", None):
            return str(self._filesystem_class()._strip_protocol(self._url)).rstrip("/")

    def show(self, path: str) -> str:
        if "://" not in self.shown:  # the whole of a file system that has no host
            return f"{self.shown}//{path.lstrip('/')}"
        if self.shown.endswith(self.root):
            return self.shown.removesuffix(self.root) + path
        return self.shown + path.removeprefix(self.root)

    def below_root(self, name: str) -> str:
        return f"{self.root}/{name}".rstrip("/")

    def stat(self, path: str) -> Stat | None:
        return self.unless_missing("read", path, lambda filesystem: self._stat_of(filesystem, filesystem.info(path)))

    def real_path(self, path: str) -> str:
        """That of the file which a link leads to, if the storage can tell."""
        return path

    def access_of(self, path: str, stat: Stat | None, *, is_listed: bool = True) -> Access:
        """What its mode allows. A missing file restricts nothing, and nor does one without a mode."""
        if stat is None or stat.mode is None:
            return Access()
        return Access.of_mode(self.show(path), stat.mode | S_IFDIR * stat.is_folder, is_listed=is_listed)

    def outer_access(self) -> Access:
        """That of the file which holds all of this file system, as an archive does."""
        return Access()

    def restricted(self, access: Access) -> "Remote":
        """One whose new files and folders allow no more than that, if it `sets_modes`."""
        return self

    def narrow(self, path: str) -> None:
        """Take from an existing file what a new one would not be given."""

    def privacy_of(self, path: str) -> dict[str, Any]:
        """The fields of a report that say that the restriction has made this file private."""
        return {}

    def find(self, path: str) -> dict[str, Stat]:
        """What lies at any depth below a path. Folders that hold something may be left out."""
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
        """What lies below a folder, but under none of its `children`."""
        return {}

    def read(self, path: str, offset: int, nbytes: int) -> bytes | None:
        """None if the file is missing."""
        if not nbytes:
            return b""
        return self.unless_missing("read", path, lambda filesystem: self._read(filesystem, path, offset, nbytes))

    def reader(self, path: str, version: str | None = None) -> Reader:
        """If the storage shows that the file has another version, its reads come up short."""
        return Reader(self, path)

    def make_folder(self, path: str) -> None:
        self.call("create", path, lambda filesystem: filesystem.makedirs(path, exist_ok=True))

    def write(self, path: str, data: bytes, draft: str) -> None:
        """The file appears whole. Storage that shows unfinished files gets it at the unused path `draft` first."""
        self.call("write", path, lambda filesystem: filesystem.pipe_file(path, data))

    def write_if_absent(self, path: str, data: bytes, draft: str) -> None:
        with suppress(FileExistsError):
            self.call(
                "write", path, lambda filesystem: filesystem.pipe_file(path, data, mode="create"), FileExistsError
            )

    def conditional_write(self, scratch_path: str, data: bytes) -> WriteIfVersion | None:
        """None if the storage has none to trust. To find out, it may write `data` to the file that holds it already."""
        return None

    def upload(self, path: str) -> AbstractContextManager[Write]:
        """Gives a function that writes. The file replaces any other once it is whole."""
        return self.create(path)

    @contextmanager
    def create(self, path: str) -> Iterator[Write]:
        """Upload to a name that is not in use. A part cannot be sent again, so the caller retries the whole."""
        connection = self._connection()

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
        """`operation` gets the file system, which it must not keep. Other threads go on while a retry waits."""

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
    def explained(self, action: str, path: str | None, *expected: type[Exception]) -> Iterator[None]:
        """The library's error is no cause of ours, since a traceback would print it."""
        try:
            yield
        except Exception as error:
            if isinstance(error, (ShardpressError, MemoryError, *expected)):
                raise
            kind = TransientStorageError if self._is_transient(error) else StorageError
            shown = self.shown if path is None else self.show(path)
            raise kind(
                f"cannot {action} {shown!r}: {scrubbed(self._describe(error), self._url, self._options)}"
            ) from None

    def _is_transient(self, error: Exception) -> bool:
        return is_transient(error)

    def _describe(self, error: Exception) -> str:
        return str(getattr(error, "strerror", None) or one_line(error))

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        return options

    def _read(self, filesystem: Any, path: str, offset: int, nbytes: int) -> bytes:
        return bytes(filesystem.cat_file(path, start=offset, end=offset + nbytes))

    def _find(self, filesystem: Any, path: str, **options: object) -> dict[str, Stat]:
        """Asked about a file, adlfs answers with a list of its name, and others with its name and no details."""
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
        return self._connection().use(self._open)

    def _connection(self) -> Connection:
        return CONNECTIONS.get(self._connection_key)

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


def mode_in(info: dict[str, Any]) -> int | None:
    """The permission bits in a row of a listing. FTP spells them in octal, or as `ls -l` does."""
    if isinstance(mode := info.get("mode"), int):
        return S_IMODE(mode)
    text = info.get("unix.mode", "")
    if letters := re.match(r"[-d]([-rwxsStT]{9})", text):
        return int("".join("0" if letter in "-ST" else "1" for letter in letters[1]), 2)
    return S_IMODE(int(text, 8)) if re.fullmatch(r"(0o)?[0-7]+", text) else None


def _has_own_find(filesystem: Any) -> bool:
    """Whether it can list a whole tree at once, as object stores do."""
    own_classes = [kind for kind in type(filesystem).__mro__ if kind.__module__ not in ("fsspec.spec", "fsspec.asyn")]
    return any(name in vars(kind) for kind in own_classes for name in ("find", "_find"))
