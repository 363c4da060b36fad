"""zarr's store over fsspec, corrected so that it sees and deletes exactly the keys that are there."""

import copy
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self

from fsspec import AbstractFileSystem
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper, async_wrapper
from zarr.storage import FsspecStore, WrapperStore

from shardpress.storage.zarr.filesystem_store import check_writable

THREAD_SAFE_MODULES = ("fsspec.implementations.local", "fsspec.implementations.memory")
STORE_CALLS = ("cat_file", "cat_ranges", "exists", "find", "info", "ls", "pipe_file", "rm", "rm_file")

_TURN = threading.Lock()  # one for all, since fsspec hands the same file system to many stores


def corrected(store: Any) -> Any:
    """Correct an `FsspecStore`, also inside wrappers. Those are copied, so the caller's store stays as it is.

    zarr documents `_store` as the way to the store inside a wrapper.
    """
    if isinstance(store, FsspecStore):
        if type(store.fs) is AsyncFileSystemWrapper and type(store.fs.sync_fs).__module__ not in THREAD_SAFE_MODULES:
            store = copy.copy(store)
            store.fs = _TakingTurns(store.fs.sync_fs, asynchronous=True)
        return _ExactStore(store)
    if isinstance(store, WrapperStore) and (inner := corrected(store._store)) is not store._store:
        store = copy.copy(store)
        store._store = inner
    return store


class _TakingTurns(AsyncFileSystemWrapper):  # type: ignore[misc]
    """An asynchronous wrapper that makes one call at a time, since the file system may have only one socket."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for name in STORE_CALLS:
            setattr(self, f"_{name}", async_wrapper(partial(_in_turn, getattr(self.sync_fs, name))))


def _in_turn(call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    with _TURN:
        return call(*arguments, **options)


class _ExactStore(WrapperStore):  # type: ignore[misc]
    def with_read_only(self, read_only: bool = False) -> Self:
        return type(self)(self._store.with_read_only(read_only))

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        self._forget_listings()
        return await self._store.get(key, prototype, byte_range)

    async def delete(self, key: str) -> None:
        """Delete one key. zarr calls fsspec's `rm`, which takes `run[1]` for a pattern and deletes `run1`."""
        check_writable(self)
        root = self._store.path.rstrip("/")
        with suppress(FileNotFoundError):
            await self._store.fs._rm_file(f"{root}/{key}" if root else key)

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        return self._listed(self._store.list_dir(prefix))

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        return self._listed(self._store.list_prefix(prefix))

    async def _listed(self, keys: AsyncIterator[str]) -> AsyncIterator[str]:
        """List afresh, and leave out the empty objects such as `run/` by which a console makes a folder.

        zarr takes such an object for a group inside itself, and never finishes consolidating it.
        """
        self._forget_listings()
        async for key in keys:
            if key and not key.endswith("/"):
                yield key

    def _forget_listings(self) -> None:
        """Empty fsspec's caches, which hide what other writers have done. Reads take sizes and absence from them."""
        filesystem = self._store.fs
        while isinstance(filesystem, AbstractFileSystem):
            filesystem.dircache.clear()
            filesystem = getattr(filesystem, "sync_fs", None) or getattr(filesystem, "fs", None)
