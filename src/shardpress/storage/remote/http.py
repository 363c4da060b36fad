"""HTTP, read-only. It uses fsspec's session but not its reads, which take a whole file for the range that was asked."""

import concurrent.futures
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from shardpress.cuda.device import HostBytes
from shardpress.errors import StorageError
from shardpress.retry import raise_if_stopped
from shardpress.sizes import MIB
from shardpress.storage.files import ReadInto
from shardpress.storage.filesystem import FileSystem, Stat
from shardpress.storage.remote.filesystem import Remote
from shardpress.storage.remote.options import without_secrets
from shardpress.storage.remote.redirects import get, with_credentials_per_request

SILENCE_SECONDS = 60
WAKE_SECONDS = 0.2
PIECE_NBYTES = MIB

_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-\d+|\*)/(\d+)")


class HttpRemote(Remote):
    has_folders = False

    @property
    def root(self) -> str:  # type: ignore[override]
        return self._url.partition("#")[0]

    @property
    def filesystem(self) -> Any:
        with self._use() as filesystem:
            return filesystem

    def show(self, path: str) -> str:
        return without_secrets(path)

    def join(self, folder: str, name: str) -> str:
        folder, mark, query = folder.partition("?")
        return f"{folder.rstrip('/')}/{quote(name)}{mark}{query}"

    def stat(self, path: str) -> Stat | None:
        with closing(HttpReader(self, path)) as reader:
            return self.unless_missing("read", path, lambda _: self.run(reader.request, 0, 1))

    def children(self, path: str) -> Iterator[tuple[str, Stat]]:
        return iter(())

    read = FileSystem.read  # through `reading`, and not through fsspec

    @contextmanager
    def reading(self, path: str, version: str | None = None) -> Iterator[ReadInto]:
        with closing(HttpReader(self, path, version)) as reader:
            yield reader.read_into

    def make_folders(self, *paths: str) -> None:
        raise StorageError(f"cannot write {self.shown!r}: HTTP is read-only")

    def begin(self, coroutine: Any) -> concurrent.futures.Future[Any]:
        import asyncio  # not at the top, where it would slow every command's start by a tenth

        return asyncio.run_coroutine_threadsafe(coroutine, self.filesystem.loop)

    def run(self, coroutine_function: Any, *arguments: object) -> Any:
        """Run a coroutine on fsspec's loop, and wait in a way that lets the job be cancelled."""
        answer = self.begin(coroutine_function(*arguments))
        try:
            while not concurrent.futures.wait([answer], WAKE_SECONDS).done:
                raise_if_stopped()
        finally:
            answer.cancel()
        return answer.result()

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        return with_credentials_per_request(options)

    def _describe(self, error: Exception) -> str:
        status = getattr(error, "status", None)
        return f"HTTP {status} {getattr(error, 'message', '')}".strip() if status else super()._describe(error)


class HttpReader:
    """A reader that also suits a server without ranges: it skips to the offset, and keeps the response open."""

    def __init__(self, remote: HttpRemote, path: str, version: str | None = None) -> None:
        self._remote, self._path, self._version = remote, path, version
        self._response: Any = None
        self._position = 0

    def read_into(self, buffer: HostBytes, offset: int) -> int:
        def fill(_: object) -> Any:
            return self._remote.run(self._fill, buffer, offset)

        return buffer.size and int(self._remote.unless_missing("read", self._path, fill) or 0)

    def close(self) -> None:
        self._remote.begin(self._hang_up())

    async def request(self, offset: int, nbytes: int) -> Stat:
        from aiohttp import ClientTimeout

        await self._hang_up()
        filesystem = self._remote.filesystem
        patience = ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
        options = {"timeout": filesystem.client_kwargs.get("timeout", patience), **filesystem.kwargs}
        wanted = {"Range": f"bytes={offset}-{offset + nbytes - 1}", "Accept-Encoding": "identity"}
        session = await filesystem.set_session()
        self._response = response = await get(session, self._path, wanted, options | {"auto_decompress": False})
        if response.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            raise FileNotFoundError
        if response.status != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            response.raise_for_status()
        self._position, size = self._place_of(response, offset)
        modified = response.headers.get("Last-Modified")
        version = response.headers.get("ETag", modified)
        return Stat(size, _nanoseconds(modified), version, is_seekable=response.status != HTTPStatus.OK)

    def _place_of(self, response: Any, offset: int) -> tuple[int, int]:
        """Return where the body starts in the file, and the file's size."""
        if response.status == HTTPStatus.OK and response.content_length is not None:
            return 0, response.content_length
        match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return offset, int(match[2]) if match else offset
        if match and int(match[1] or 0) <= offset:
            return int(match[1] or 0), int(match[2])
        shown = self._remote.show(self._path)
        raise StorageError(f"cannot read {shown!r}: the server gives no size; pipe it to standard input instead")

    async def _fill(self, buffer: HostBytes, offset: int) -> int:
        """Fill the buffer with as many requests as it takes, since a server may send less than was asked for."""
        filled = 0
        try:
            while filled < buffer.size and (nbytes := await self._fill_from_one(buffer[filled:], offset + filled)):
                filled += nbytes
        except BaseException:
            await self._hang_up()
            raise
        return filled

    async def _fill_from_one(self, buffer: HostBytes, offset: int) -> int:
        end = offset + buffer.size
        if self._response is None or self._position > offset or self._response.status != HTTPStatus.OK:
            stat = await self.request(offset, buffer.size)
            if self._version not in (None, stat.version):  # mirrors may disagree
                await self._hang_up()
                return 0
            end = min(end, stat.size)
        while self._position < end and offset < end:
            limit = offset if self._position < offset else end
            if not (piece := await self._response.content.read(min(limit - self._position, PIECE_NBYTES))):
                break
            if (start := self._position - offset) >= 0:
                buffer.data[start : start + len(piece)] = piece
            self._position += len(piece)
        return max(self._position - offset, 0)

    async def _hang_up(self) -> None:
        if self._response is not None:
            self._response.release()
            self._response = None


def _nanoseconds(date: str | None) -> int:
    with suppress(ValueError):
        return int(parsedate_to_datetime(date or "").timestamp()) * 10**9
    return 0
