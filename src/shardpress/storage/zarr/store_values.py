"""The objects of any store of zarr's, through its own calls."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.buffer.cpu import buffer_prototype
from zarr.core.sync import sync  # a store's connections belong to zarr's event loop, and only this leads there

from shardpress.cuda.device import HostBytes
from shardpress.display import one_line
from shardpress.errors import ShardpressError, StorageError, TransientStorageError
from shardpress.retry import retrying
from shardpress.storage.files import StoredFile
from shardpress.storage.remote.failures import is_transient
from shardpress.storage.remote.options import scrubbed
from shardpress.storage.zarr.objects import Objects, Span, Write, joined

T = TypeVar("T")

REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class StoreValues(Objects):
    store: Any = field(repr=False)
    name: str
    scrub: Callable[[str], str] = field(repr=False)
    """Takes the secrets out of a library's message."""
    path: str = ""

    def shown(self, key: str = "") -> str:
        return joined(self.name, self.path, key)

    def under(self, path: str) -> Self:
        return replace(self, path=joined(self.path, path))

    def open(self, spans: Sequence[Span]) -> list[StoredFile | None]:
        values = zip(self._each("read", self._get_span, spans), spans, strict=True)
        return [None if value is None else _as_file(value.as_numpy_array(), span) for value, span in values]

    def read(self, key: str) -> bytes | None:
        [value] = self._each("read", self._get, [key])
        return None if value is None else bytes(value.to_bytes())

    @contextmanager
    def create(self, key: str) -> Iterator[Write]:
        data = bytearray()
        yield lambda part: data.extend(part.data)
        value = buffer_prototype.buffer.from_bytes(data)
        self._each("write", lambda key: self.store.set(joined(self.path, key), value), [key])

    def list_keys(self) -> list[str]:
        async def listed(prefix: str) -> list[str]:
            return [key[len(prefix) :] async for key in self.store.list_prefix(prefix) if key.startswith(prefix)]

        return list(self._each("list", listed, [self.path and f"{self.path}/"])[0])

    def delete(self, keys: Iterable[str]) -> None:
        self._each("delete from", lambda key: self.store.delete(joined(self.path, key)), list(keys))

    def copy_from(self, source: Self, keys: Sequence[str]) -> None:
        async def copy(key: str) -> None:
            if (value := await source._get(key)) is None:
                raise StorageError(f"{source.shown(key)!r} was deleted while the store was being written")
            await self.store.set(joined(self.path, key), value)

        self._each("write", copy, keys)

    async def _get(self, key: str, request: object = None) -> Any:
        return await self.store.get(joined(self.path, key), buffer_prototype, request)

    async def _get_span(self, span: Span) -> Any:
        key, start, nbytes = span
        if start is None:
            return await self._get(key)
        value = await self._get(
            key, SuffixByteRequest(nbytes) if start < 0 else RangeByteRequest(start, start + nbytes)
        )
        if value is not None and len(value) > nbytes:
            raise StorageError(f"cannot read {self.shown(key)!r}: the store ignores requests for ranges")
        return value

    def _each(self, action: str, call: Callable[[T], Awaitable[Any]], items: Sequence[T]) -> list[Any]:
        async def call_all() -> list[Any]:
            turns = asyncio.Semaphore(REQUESTS_AT_ONCE)

            async def in_turn(item: T) -> Any:
                async with turns:
                    return await call(item)

            return await asyncio.gather(*map(in_turn, items))

        def attempt() -> list[Any]:
            with store_errors(action, self.shown(), self.scrub):
                return list(sync(call_all()))

        return retrying(attempt)


def _as_file(value: Any, span: Span) -> StoredFile:
    data = value.view(np.uint8)[: span.nbytes]

    def read_into(buffer: HostBytes, offset: int) -> int:
        part = data[offset : offset + buffer.size]
        buffer[: part.size] = part
        return int(part.size)

    return StoredFile(data.size, read_into)


@contextmanager
def store_errors(action: str, shown: str, scrub: Callable[[str], str]) -> Iterator[None]:
    """A store may raise anything. Its error is no cause of ours, since a traceback would print its secrets."""
    try:
        yield
    except (ShardpressError, MemoryError):
        raise
    except Exception as error:
        kind = TransientStorageError if is_transient(error) else StorageError
        raise kind(f"cannot {action} {shown!r}: {scrub(one_line(error))}") from None


def scrubber(url: str, options: Mapping[str, Any]) -> Callable[[str], str]:
    return partial(scrubbed, url=url, options=options)
