"""Turning the `store` and `path` of a call into something to read or write."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from zarr.abc.store import Store
from zarr.storage import LocalStore, MemoryStore, StorePath, ZipStore

from shardpress.display import one_line
from shardpress.errors import DamageError, ShardpressError, UsageError
from shardpress.storage.failures import is_transient, status_of
from shardpress.storage.filesystem import FileSystem
from shardpress.storage.folder import Folder
from shardpress.storage.local import LocalFileSystem
from shardpress.storage.paths import joined, local_path, protocol_of
from shardpress.storage.remote import remote_at
from shardpress.storage.remote.options import StorageOptions
from shardpress.storage.remote.servers import ServerRemote
from shardpress.storage.zarr.filesystem_store import FileSystemStore
from shardpress.storage.zarr.store_filesystem import StoreFileSystem

ARCHIVES = ("tar", "zip")
# zarr opens the URLs of other protocols, and chained ones. It can list a folder on the web, which we cannot.
OWN_PROTOCOLS = ("s3", "s3a", "ftp", "sftp", "ssh", *ARCHIVES)


@dataclass(frozen=True)
class Location:
    store: Any = field(repr=False)
    """The same storage as `root`, as stock zarr takes it."""
    root: Folder
    path: str

    @classmethod
    def of(cls, store: Any, path: str | None, storage_options: Mapping[str, Any] | None, *, writes: bool) -> Self:
        path = _checked_path(path)
        store = getattr(store, "store_path", store)  # one of zarr's arrays or groups
        if isinstance(store, StorePath):
            store, path = store.store, joined(store.path, path)
        filesystem = _filesystem_of(store, path, storage_options, writes=writes)
        if isinstance(filesystem, StoreFileSystem):
            store = filesystem.store
        elif isinstance(filesystem, LocalFileSystem) and not writes:
            store = LocalStore(filesystem.root, read_only=True)
        else:
            store = FileSystemStore(filesystem, read_only=not writes)
        return cls(store, Folder(filesystem), path)

    @property
    def objects(self) -> Folder:
        return self.root.under(self.path)

    @property
    def is_private(self) -> bool:
        """Tell whether another process would get a copy of the store, and write to that."""
        return isinstance(self.store, MemoryStore | ZipStore) or self.root.shown().startswith("memory:")

    @contextmanager
    def stock_errors(self, path: str = "") -> Iterator[None]:
        """Explain the errors of a read by stock zarr. One that is not the storage's fault is taken for damage."""
        filesystem, shown = self.root.filesystem, self.objects.shown(path)
        with filesystem.explained("read", self.objects.path_of(path)):
            try:
                yield
            except (ShardpressError, MemoryError):
                raise
            except Exception as error:
                is_from_gzip = type(error).__module__ == "gzip"  # which raises a kind of OSError
                if (isinstance(error, OSError) and not is_from_gzip) or is_transient(error) or status_of(error):
                    raise
                raise DamageError(f"zarr cannot read {shown!r}: {filesystem.scrub(one_line(error))}") from None


def _filesystem_of(store: Any, path: str, storage_options: Mapping[str, Any] | None, *, writes: bool) -> FileSystem:
    if protocol := protocol_of(store):
        options = StorageOptions(storage_options, store)
        if writes and protocol in ARCHIVES:
            raise UsageError(f"a {protocol}:// store is read-only; write a folder and pack it")
        if protocol not in OWN_PROTOCOLS or (protocol in ARCHIVES and "::" in store):
            return StoreFileSystem(store, options.for_url(store), writes=writes)
        remote = remote_at(store, options)
        return remote.like_all_below(remote.below_root(path)) if writes and isinstance(remote, ServerRemote) else remote
    if storage_options:
        raise UsageError("storage_options are only for a store that is given as a URL")
    if isinstance(store, Store) and writes and store.read_only:
        raise UsageError("the store is read-only")
    if isinstance(store, Store) and type(store) is not LocalStore:
        return StoreFileSystem(store, {}, writes=writes)
    return LocalFileSystem(local_path(store.root if isinstance(store, Store) else store))


def _checked_path(path: object) -> str:
    if not isinstance(path, str | None):
        raise UsageError(f"path must be a string, not {type(path).__name__}")
    names = (path or "").replace("\\", "/").split("/")
    if "." in names or ".." in names or "\0" in (path or ""):
        raise UsageError(f"{path!r} is not a path within a store")
    return joined(*names)
