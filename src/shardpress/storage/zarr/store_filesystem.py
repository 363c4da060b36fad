"""Any store of zarr's as one of our file systems."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.buffer.cpu import buffer_prototype
from zarr.storage import FsspecStore, MemoryStore, StorePath

from shardpress.errors import StorageError
from shardpress.retry import retrying
from shardpress.storage.filesystem import FileSystem, Stat
from shardpress.storage.paths import joined
from shardpress.storage.remote.options import scrubbed, without_secrets
from shardpress.storage.requests import REQUESTS_AT_ONCE
from shardpress.storage.spans import Gathered, Span
from shardpress.storage.zarr.fsspec_stores import corrected

T = TypeVar("T")


class StoreFileSystem(FileSystem):
    """A path is a key of the store."""

    root = ""

    def __init__(self, store: Any, options: Mapping[str, Any], *, writes: bool) -> None:
        """`store` may also be a URL, for zarr to open with those options."""
        self._url, self._options = store if isinstance(store, str) else "", options
        self.shown = without_secrets(self._url).rstrip("/") or type(store).__name__
        if self._url:
            with self.explained("open", None):
                store = FsspecStore.from_url(self._url, storage_options=options, read_only=not writes)
        else:
            self._each("open", "", lambda store: StorePath.open(store, ""), [store])
        self.store = corrected(store)
        self.can_delete = self.store.supports_deletes

    def join(self, folder: str, name: str) -> str:
        return joined(folder, name)

    def show(self, path: str) -> str:
        return joined(self.shown, path)

    def scrub(self, message: str) -> str:
        return scrubbed(message, self._url, self._options)

    def stat(self, path: str) -> Stat | None:
        [exists] = self._each("read", path, self.store.exists, [path])
        return Stat(*self._each("read", path, self.store.getsize, [path])) if exists else None

    def names_in(self, folder: str) -> list[str]:
        return self._listed(self.store.list_dir, folder)

    def files_below(self, folder: str) -> list[str]:
        prefix = folder and f"{folder}/"
        return [key[len(prefix) :] for key in self._listed(self.store.list_prefix, prefix) if key.startswith(prefix)]

    def read(self, path: str, offset: int = 0, nbytes: int | None = None) -> bytes | None:
        span = Span("", None, 0) if nbytes is None else Span("", offset, nbytes)
        [value] = self._each("read", path, partial(self._get, path), [span])
        return None if value is None else bytes(value.to_bytes())

    def read_spans(self, folder: str, spans: Sequence[Span]) -> Gathered:
        values = self._each("read", folder, partial(self._get, folder), spans)
        return Gathered.holding(
            None if value is None else value.as_numpy_array().view("u1")[: span.nbytes].data
            for value, span in zip(values, spans, strict=True)
        )

    def write(self, path: str, data: bytes | bytearray, draft: str) -> None:
        self._each("write", path, lambda value: self.store.set(path, value), [buffer_prototype.buffer.from_bytes(data)])

    def delete(self, path: str) -> None:
        self._each("delete", path, self.store.delete, [path])

    async def _get(self, folder: str, span: Span) -> Any:
        key, start, nbytes = joined(folder, span.name), span.start, span.nbytes
        if start is None:
            return await self.store.get(key, buffer_prototype, None)
        request = SuffixByteRequest(nbytes) if start < 0 else RangeByteRequest(start, start + nbytes)
        value = await self.store.get(key, buffer_prototype, request)
        if value is not None and len(value) > nbytes:
            raise StorageError(f"cannot read {self.show(key)!r}: the store ignores requests for ranges")
        return value

    def _listed(self, listing: Callable[[str], AsyncIterator[str]], prefix: str) -> list[str]:
        async def keys(prefix: str) -> list[str]:
            return [key async for key in listing(prefix)]

        return list(self._each("list", prefix.rstrip("/"), keys, [prefix])[0])

    def _each(self, action: str, path: str, call: Callable[[T], Awaitable[Any]], items: Sequence[T]) -> list[Any]:
        """Make a call for each item, several at a time, on the event loop to which the store's connections belong."""

        async def call_all() -> list[Any]:
            turns = asyncio.Semaphore(REQUESTS_AT_ONCE)

            async def in_turn(item: T) -> Any:
                async with turns:
                    return await call(item)

            return await asyncio.gather(*map(in_turn, items))

        def attempt() -> list[Any]:
            with self.explained(action, path):
                return asyncio.run_coroutine_threadsafe(call_all(), _loop_of_zarr(os.getpid())).result()

        return retrying(attempt)


@cache
def _loop_of_zarr(process: int) -> asyncio.AbstractEventLoop:
    """Find the loop on which zarr runs stores in this process. It has no public name, so zarr is given one to call."""
    loops = []

    class Probe(MemoryStore):  # type: ignore[misc]
        async def get(self, *arguments: Any, **options: Any) -> None:
            loops.append(asyncio.get_running_loop())

    zarr.open_group(Probe(), mode="a", zarr_format=3)
    return loops[0]
