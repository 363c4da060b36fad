"""fsspec's interface to one snapshot of a dataset."""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile
from typing import Any, NoReturn

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.utils import stringify_path

from shardpress.engine.devices import check_device_choice
from shardpress.errors import ShardpressError, UsageError
from shardpress.formats.dataset.entries import FOLDER
from shardpress.formats.dataset.names import checked_at
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.integrations.fsspec.downloads import Downloads
from shardpress.integrations.fsspec.files import DatasetFile
from shardpress.integrations.fsspec.listing import DIRECTORY, Info, Listing
from shardpress.integrations.fsspec.pins import Pin, open_snapshot, reader_of, token_of
from shardpress.integrations.fsspec.places import Place
from shardpress.integrations.fsspec.ranges import Wanted, read_all, read_each, wanted_of
from shardpress.integrations.fsspec.urls import check_one_dataset, path_in
from shardpress.storage.paths import PathLike

# Libraries give these to any file system. They are about caches of listings and event loops, and this one has neither.
IGNORED_OPTIONS = ("asynchronous", "listings_expiry_time", "loop", "max_paths", "use_listings_cache")
WILDCARD = re.compile(r"[*?\[]")
LEAD = re.compile(r"^(?:\.?/)*")

Bounds = int | Iterable[int | None] | None


class DatasetFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """A read-only view of the snapshot `at`, or of the one that is the latest when it is made. Pickles keep to it.

    `fo` is the dataset's path or URL. `target_options`, and any further options, are for the storage of a URL.

    As in a shell, `find`, `walk`, `**` and a recursive `get` do not enter a linked folder. Damage raises `DamageError`,
    also from `exists`. A cache in front, as in `simplecache::shardpress://`, keeps what it has seen after a new
    snapshot.
    """

    protocol = "shardpress"
    cachable = False  # fsspec would answer the same arguments with the old snapshot, even in another working directory

    def __init__(
        self,
        fo: PathLike | None = None,
        *,
        at: str | None = None,
        device: str = "auto",
        target_protocol: str | None = None,
        target_options: Mapping[str, Any] | None = None,
        _pin: Pin | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._opened: DatasetReader | None = None
        if _pin:  # it opens on first use, since a scheduler unpickles it too, and may not reach the storage
            self._keep_to(_pin)
            return
        check_one_dataset()
        if fo is None:
            raise UsageError("name the dataset after the path, as in shardpress://folder/file::data.sp, or give `fo`")
        at = checked_at(at)
        if not isinstance(target_options, Mapping | None):
            raise UsageError(f"target_options must be a mapping, not {type(target_options).__name__}")
        check_device_choice(device)
        options = {key: value for key, value in options.items() if key not in IGNORED_OPTIONS}
        place = Place.of(fo, target_protocol, options | dict(target_options or {}))
        pin, self._opened = open_snapshot(place, at, device)
        self._keep_to(pin)

    def _keep_to(self, pin: Pin) -> None:
        """fsspec strips paths on the class too, but only an instance can refuse the URL of another dataset."""
        self._pin = pin
        self.__dict__["_strip_protocol"] = partial(path_in, pin)

    @property
    def snapshot(self) -> str:
        """The name of the snapshot that it shows."""
        return self._pin.view.snapshot

    @property
    def fsid(self) -> str:
        return f"shardpress_{self._pin.token}"

    @property
    def _fs_token(self) -> str:
        """What Dask's tokens, equality and hashes are made of."""
        return self._pin.token

    @property
    def _reader(self) -> DatasetReader:
        self._opened = self._opened or reader_of(self._pin)
        return self._opened

    @property
    def _listing(self) -> Listing:
        return Listing(self._reader)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pin, self.storage_args, self.storage_options)

    def to_dict(self, **options: Any) -> dict[str, Any]:
        """fsspec's JSON names the snapshot too, so that it does not come back as a later one."""
        return dict(super().to_dict(**options), at=self.snapshot)

    def __repr__(self) -> str:
        return f"<DatasetFileSystem {self._pin.shown!r} at {self.snapshot!r}>"

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        return path_in(None, path)

    def info(self, path: str, **kwargs: Any) -> Info:
        return self._listing.info(self._strip_protocol(path))

    def exists(self, path: str, **kwargs: Any) -> bool:
        return self._kind_of(path) is not None

    def lexists(self, path: str, **kwargs: Any) -> bool:
        return self.exists(path) or self._listing.link(self._strip_protocol(path)) is not None

    def isdir(self, path: str) -> bool:
        return self._kind_of(path) == FOLDER

    def isfile(self, path: str) -> bool:
        return self._kind_of(path) not in (None, FOLDER)

    def _kind_of(self, path: str) -> str | None:
        """Return None only if nothing is there. fsspec's own tests would take damage or an outage for absence."""
        with suppress(FileNotFoundError):
            return self._listing.entry(self._strip_protocol(path)).kind
        return None

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        info = self.info(path)
        infos = self._listing.children(info["name"]) if info["type"] == DIRECTORY else [info]
        return infos if detail else [own["name"] for own in infos]

    def walk(self, path: str, *args: Any, _is_below: bool = False, **kwargs: Any) -> Iterator[Any]:
        """Like `os.walk`, it lists a link to a folder but does not enter it."""
        if not (_is_below and self._listing.link(path)):
            yield from super().walk(path, *args, _is_below=True, **kwargs)

    def find(
        self,
        path: str,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        _prefixes: Sequence[str] = (),
        **kwargs: Any,
    ) -> Any:
        """The names begin as `path` does, since PyArrow cuts that off them, and skips what then looks hidden."""
        if maxdepth is not None and maxdepth < 1:
            raise UsageError("maxdepth must be at least 1")
        given, path, infos = stringify_path(path), self._strip_protocol(path), list[Info]()
        if kind := self._kind_of(path):
            infos += [self.info(path)] if path else []
            infos += self._listing.below(path, maxdepth, _prefixes) if kind == FOLDER else []
        if lead := LEAD.findall("./" if given == "." else given)[0]:
            infos = [info | {"name": lead + info["name"]} for info in infos]
        found = {info["name"]: info for info in infos if withdirs or info["type"] != DIRECTORY}
        return {name: found[name] for name in sorted(found)} if detail else sorted(found)

    def glob(self, path: str, maxdepth: int | None = None, **kwargs: Any) -> Any:
        """fsspec matches what `find` lists. That is told how each part of the pattern starts, and skips the rest."""
        parts = self._strip_protocol(path).split("/")
        fixed = len(list(takewhile(lambda part: not WILDCARD.search(part), parts)))
        prefixes = [WILDCARD.split(part)[0] for part in takewhile(lambda part: "**" not in part, parts[fixed:])]
        return super().glob(stringify_path(path), maxdepth, _prefixes=prefixes, **kwargs)

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], UTC)

    def ukey(self, path: str) -> str:
        """Return fsspec's key for the version of a path.

        It changes with a file's bytes, since new bytes get new offsets. A folder's changes with each commit.
        """
        entry, pin = self._listing.entry(self._strip_protocol(path)), self._pin
        if entry.kind == FOLDER:
            return token_of(pin.token, entry.name)
        return token_of(pin.shown, pin.origin, entry.name, entry.size, entry.mtime_ns, entry.offset, entry.extents)

    def checksum(self, path: str) -> int:
        return int(self.ukey(path), 16)

    def _open(self, path: str, mode: str = "rb", block_size: Any = None, **kwargs: Any) -> Any:
        """A caller that names one of fsspec's caches, as `blockcache::` and `fsspec.parquet` do, gets fsspec's file."""
        if mode != "rb":
            self._refuse()
        entry = self._listing.file(path)
        if kwargs.get("cache_type"):
            return super()._open(path, mode, block_size, **kwargs)
        return DatasetFile(self, path, self._reader, entry, None if block_size == "default" else block_size)

    def _wanted(self, path: str, start: int | None, end: int | None) -> Wanted:
        return wanted_of(self._listing.file(self._strip_protocol(path)), start, end)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        return read_all(self._reader, [self._wanted(path, start, end)])[0]

    def cat_ranges(
        self,
        paths: Sequence[str],
        starts: Bounds,
        ends: Bounds,
        max_gap: int | None = None,
        on_error: str = "return",
        **kwargs: Any,
    ) -> list[Any]:
        """Read the ranges in one pass. `max_gap` has no effect, since ranges are always joined by their chunks."""
        if isinstance(paths, str):
            raise TypeError("paths must be a list of paths")
        firsts, lasts = (list(own) if isinstance(own, Iterable) else [own] * len(paths) for own in (starts, ends))
        if not len(paths) == len(firsts) == len(lasts):
            raise UsageError(f"there are {len(paths)} paths, but {len(firsts)} starts and {len(lasts)} ends")
        if on_error != "return":
            return read_all(self._reader, list(map(self._wanted, paths, firsts, lasts)))
        asked: list[Wanted | Exception] = []
        for request in zip(paths, firsts, lasts, strict=True):
            try:
                asked.append(self._wanted(*request))
            except (OSError, ShardpressError) as error:
                asked.append(error)
        results = iter(read_each(self._reader, [own for own in asked if isinstance(own, Wanted)]))
        return [next(results) if isinstance(own, Wanted) else own for own in asked]

    def cat(
        self,
        path: str | list[str],
        recursive: bool = False,
        on_error: str = "raise",
        start: int | None = None,
        end: int | None = None,
        **kwargs: Any,
    ) -> Any:
        """Read files in one pass. The folders that a glob or `recursive` finds are left out."""
        if on_error not in ("raise", "omit", "return"):
            raise UsageError(f"on_error must be 'raise', 'omit' or 'return', not {on_error!r}")
        named = self._strip_protocol(path)
        paths = self.expand_path(path, recursive=recursive, **kwargs)
        if paths == [named] and not (recursive and self.isdir(named)):
            return self.cat_file(named, start, end)
        asked = set(named) if isinstance(named, list) and not recursive else set()
        paths = [own for own in paths if own in asked or not self.isdir(own)]
        results = self.cat_ranges(paths, start, end, on_error="raise" if on_error == "raise" else "return")
        pairs = zip(paths, results, strict=True)
        return {own: result for own, result in pairs if on_error != "omit" or isinstance(result, bytes)}

    def get(self, rpath: Any, lpath: Any, *args: Any, **kwargs: Any) -> None:
        """fsspec pairs the paths, and calls `get_file` for each. Those calls share their batches."""
        downloads = Downloads(self._reader)
        super().get(rpath, lpath, *args, _downloads=downloads, **kwargs)
        downloads.flush()

    def get_file(
        self,
        rpath: str,
        lpath: Any = None,
        callback: Any = DEFAULT_CALLBACK,
        outfile: Any = None,
        _downloads: Downloads | None = None,
        **kwargs: Any,
    ) -> None:
        path, downloads = self._strip_protocol(rpath), _downloads or Downloads(self._reader)
        outfile = lpath if outfile is None and hasattr(lpath, "write") else outfile
        entry = self._listing.entry(path)
        if entry.kind != FOLDER or outfile is not None:
            entry = self._listing.file(entry.name)
        callback.set_size(entry.size)
        if outfile is not None:
            downloads.copy(entry, outfile, callback.relative_update)
            return
        downloads.add(entry, os.fspath(lpath), callback.relative_update)
        if not _downloads:
            downloads.flush()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        problem = f"shardpress:// is read-only; to change {self._pin.shown!r}, use `compress` or `remove`"
        raise PermissionError(errno.EROFS, problem)

    copy = cp_file = makedirs = mkdir = mv = pipe_file = put = put_file = rm = rm_file = rmdir = touch = _refuse


def _unpickled(pin: Pin, args: tuple[Any, ...], options: dict[str, Any]) -> DatasetFileSystem:
    filesystem = DatasetFileSystem(_pin=pin)
    filesystem.storage_args, filesystem.storage_options = args, options
    return filesystem
