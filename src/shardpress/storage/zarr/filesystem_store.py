"""Any of our file systems as a store of zarr's, for what stock zarr reads and writes.

zarr's own stores cannot open SFTP, take any error of FTP for an absent chunk, and give a file that they replace, such
as a group's consolidated metadata, the umask's mode.
"""

import asyncio
import builtins
import posixpath
from collections.abc import AsyncIterator, Iterable
from typing import Any, Self

from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest

from shardpress.storage.filesystem import FileSystem
from shardpress.storage.folder import Folder
from shardpress.storage.paths import joined


class FileSystemStore(Store):  # type: ignore[misc]
    supports_writes = supports_deletes = supports_listing = True
    supports_partial_writes = False

    def __init__(self, filesystem: FileSystem, *, read_only: bool) -> None:
        super().__init__(read_only=read_only)
        self._filesystem, self._root = filesystem, Folder(filesystem)

    def with_read_only(self, read_only: bool = False) -> Self:
        return type(self)(self._filesystem, read_only=read_only)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FileSystemStore) and (self._root, self.read_only) == (other._root, other.read_only)

    def __repr__(self) -> str:
        return f"FileSystemStore({self._filesystem.shown!r})"

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await asyncio.to_thread(self._read, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]) -> builtins.list[Any]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        stat = await asyncio.to_thread(lambda: self._filesystem.stat(self._root.path_of(key)))
        return bool(stat and not stat.is_folder)

    async def set(self, key: str, value: Any) -> None:
        check_writable(self)
        await asyncio.to_thread(self._root.write, key, value.to_bytes())

    async def delete(self, key: str) -> None:
        check_writable(self)
        await asyncio.to_thread(self._root.delete_all, [key])

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        folder = self._root.under(posixpath.dirname(prefix))
        for name in await asyncio.to_thread(folder.files):
            if (key := joined(folder.name, name)).startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(lambda: self._filesystem.names_in(self._root.path_of(prefix))):
            yield name

    def _read(self, key: str, request: Any) -> bytes | None:
        if isinstance(request, RangeByteRequest):
            return self._filesystem.read(self._root.path_of(key), request.start, request.end - request.start)
        if isinstance(request, SuffixByteRequest):
            return self._filesystem.read(self._root.path_of(key), -request.suffix, request.suffix)
        data = self._root.read(key)
        return data[request.offset :] if data and request else data


def check_writable(store: Any) -> None:
    if store.read_only:
        raise ValueError("the store was opened read-only")
