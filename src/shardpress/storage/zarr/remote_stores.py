"""A store of zarr's on FTP, on SFTP or in an archive.

zarr's own store over fsspec cannot open SFTP, makes no folders, and takes any error of FTP for an absent chunk.
"""

import asyncio
import builtins
import operator
import posixpath
from collections.abc import AsyncIterator, Iterable
from functools import reduce
from typing import Any, Self

from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest

from shardpress.retry import retrying
from shardpress.storage.access import Access
from shardpress.storage.paths import parents_of
from shardpress.storage.remote.filesystem import Remote, Stat
from shardpress.storage.remote.servers import ServerRemote

SERVERS, ARCHIVES = ("ftp", "sftp", "ssh"), ("tar", "zip")


class RemoteStore(Store):  # type: ignore[misc]
    """Only one on a server can be written."""

    supports_writes = supports_deletes = supports_listing = True
    supports_partial_writes = False

    def __init__(self, remote: Remote, *, read_only: bool) -> None:
        super().__init__(read_only=read_only)
        self._remote = remote

    @classmethod
    def to_write(cls, remote: Remote, path: str) -> Self:
        """One whose new files are no more open than the most private thing that is at `path` now."""
        top = remote.below_root(path)
        found: dict[str, Stat | None] = {top: remote.stat(top), **remote.find(top)}
        access = reduce(operator.and_, (remote.access_of(*item) for item in found.items()), Access())
        return cls(remote.restricted(access), read_only=False)

    def with_read_only(self, read_only: bool = False) -> Self:
        return type(self)(self._remote, read_only=read_only)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteStore) and (self._remote, self.read_only) == (other._remote, other.read_only)

    def __repr__(self) -> str:
        return f"RemoteStore({self._remote.shown!r})"

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await asyncio.to_thread(self._read, self._remote.below_root(key), byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]) -> builtins.list[Any]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        stat = await asyncio.to_thread(self._remote.stat, self._remote.below_root(key))
        return bool(stat and not stat.is_folder)

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()

        def upload() -> None:
            for folder in ("", *parents_of(key)):  # one by one, so that each is restricted
                self._remote.make_folder(self._remote.below_root(folder))
            with self._remote.upload(self._remote.below_root(key)) as write:
                write(value.to_bytes())

        await asyncio.to_thread(retrying, upload)

    async def delete(self, key: str) -> None:
        """It also deletes the folders that this leaves empty, since zarr takes each folder for a member."""
        self._check_writable()
        assert isinstance(self._remote, ServerRemote)
        await asyncio.to_thread(self._remote.delete, self._remote.below_root(key))
        for folder in reversed(parents_of(key)):
            if not await asyncio.to_thread(self._remote.delete_if_empty, self._remote.below_root(folder)):
                break

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        found = await asyncio.to_thread(self._remote.find, self._remote.below_root(posixpath.dirname(prefix)))
        for path, stat in found.items():
            key = path.removeprefix(self._remote.below_root("")).lstrip("/")
            if key.startswith(prefix) and not stat.is_folder:
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for path in await asyncio.to_thread(lambda: dict(self._remote.children(self._remote.below_root(prefix)))):
            yield posixpath.basename(path)

    def _read(self, path: str, request: Any) -> bytes | None:
        if isinstance(request, RangeByteRequest):
            return self._remote.read(path, request.start, request.end - request.start)
        if not (stat := self._remote.stat(path)) or stat.is_folder:
            return None
        is_suffix = isinstance(request, SuffixByteRequest)
        start = max(stat.size - request.suffix, 0) if is_suffix else request.offset if request else 0
        return self._remote.read(path, start, max(stat.size - start, 0))
