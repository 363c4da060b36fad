"""Turning the `store` and `path` of a call into something to read or write."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, ZipStore

from shardpress.display import one_line
from shardpress.errors import DamageError, ShardpressError, UsageError
from shardpress.storage.paths import local_path, protocol_of
from shardpress.storage.remote import remote_at
from shardpress.storage.remote.failures import is_transient, status_of
from shardpress.storage.remote.options import StorageOptions, without_secrets
from shardpress.storage.zarr.fsspec_stores import corrected
from shardpress.storage.zarr.objects import Files, Objects, joined
from shardpress.storage.zarr.permissions import ModeKeepingStore
from shardpress.storage.zarr.remote_stores import ARCHIVES, SERVERS, RemoteStore
from shardpress.storage.zarr.store_values import StoreValues, scrubber, store_errors


@dataclass(frozen=True)
class Location:
    store: Any = field(repr=False)
    """As stock zarr takes it."""
    root: Objects
    path: str
    scrub: Callable[[str], str] = field(repr=False, default=str)

    @classmethod
    def of(cls, store: Any, path: str | None, storage_options: Mapping[str, Any] | None, *, writes: bool) -> Self:
        path = _checked_path(path)
        store = getattr(store, "store_path", store)  # one of zarr's arrays or groups
        if isinstance(store, StorePath):
            store, path = store.store, joined(store.path, path)
        if protocol_of(store):
            options = StorageOptions(storage_options, store).for_url(store)
            name, scrub = without_secrets(store).rstrip("/"), scrubber(store, options)
            with store_errors("open", name, scrub):
                opened = _store_at(store, path, storage_options, writes=writes)
            return cls(opened, StoreValues(opened, name, scrub), path, scrub)
        if storage_options:
            raise UsageError("storage_options are only for a store that is given as a URL")
        if isinstance(store, Store) and writes and store.read_only:
            raise UsageError("the store is read-only")
        if isinstance(store, Store) and type(store) is not LocalStore:
            name, scrub = type(store).__name__, scrubber("", {})
            with store_errors("open", name, scrub):
                sync(StorePath.open(store, ""))
            store = corrected(store)
            return cls(store, StoreValues(store, name, scrub), path, scrub)
        root = local_path(store.root if isinstance(store, Store) else store)
        return cls(ModeKeepingStore(root) if writes else LocalStore(root, read_only=True), Files(root), path)

    @property
    def objects(self) -> Objects:
        return self.root.under(self.path)

    @property
    def is_private(self) -> bool:
        """Whether another process would get a copy of it, and write to that."""
        return isinstance(self.store, MemoryStore | ZipStore) or self.root.shown().startswith("memory:")

    @contextmanager
    def stock_errors(self, path: str = "") -> Iterator[None]:
        """Around stock zarr's reading. What is not the storage's fault is taken to be the stored bytes'."""
        shown = self.objects.shown(path)
        with store_errors("read", shown, self.scrub):
            try:
                yield
            except (ShardpressError, MemoryError):
                raise
            except Exception as error:
                is_from_gzip = type(error).__module__ == "gzip"  # which raises a kind of OSError
                if (isinstance(error, OSError) and not is_from_gzip) or is_transient(error) or status_of(error):
                    raise
                raise DamageError(f"zarr cannot read {shown!r}: {self.scrub(one_line(error))}") from None


def _store_at(url: str, path: str, storage_options: Mapping[str, Any] | None, *, writes: bool) -> Any:
    protocol, options = protocol_of(url), StorageOptions(storage_options, url)
    if writes and protocol in ARCHIVES:
        raise UsageError(f"a {protocol}:// store is read-only; write a folder and pack it")
    if protocol in SERVERS or (protocol in ARCHIVES and "::" not in url):
        remote = remote_at(url, options)
        return RemoteStore.to_write(remote, path) if writes else RemoteStore(remote, read_only=True)
    return corrected(FsspecStore.from_url(url, storage_options=options.for_url(url), read_only=not writes))


def _checked_path(path: object) -> str:
    if not isinstance(path, str | None):
        raise UsageError(f"path must be a string, not {type(path).__name__}")
    names = (path or "").replace("\\", "/").split("/")
    if "." in names or ".." in names or "\0" in (path or ""):
        raise UsageError(f"{path!r} is not a path within a store")
    return joined(*names)
