"""A store of zarr's whose changes stay in memory, so that zarr and xarray can say what they would write."""

import builtins
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

from zarr.abc.store import Store
from zarr.buffer.cpu import buffer_prototype

OUR_NAMES = ".shardpress-"  # of drafts and locks, about which zarr would warn


class OverlayStore(Store):  # type: ignore[misc]
    supports_writes = supports_listing = True
    supports_deletes = supports_partial_writes = False

    def __init__(self, below: Any, written: Mapping[str, bytes] | None = None) -> None:
        super().__init__(read_only=False)
        self._below, self.written = below, dict(written or {})

    @property
    def supports_consolidated_metadata(self) -> bool:
        return bool(self._below.supports_consolidated_metadata)

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(self, key: str, prototype: Any = buffer_prototype, byte_range: Any = None) -> Any:
        if key in self.written:  # it is metadata, which is read whole
            return prototype.buffer.from_bytes(self.written[key])
        return await self._below.get(key, prototype, byte_range)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]) -> builtins.list[Any]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return key in self.written or bool(await self._below.exists(key))

    async def set(self, key: str, value: Any) -> None:
        self.written[key] = value.to_bytes()

    async def delete(self, key: str) -> None:
        raise NotImplementedError(f"it would delete {key!r}")

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        return _merged(self._below.list_prefix(prefix), [key for key in self.written if key.startswith(prefix)])

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        start = prefix and f"{prefix.rstrip('/')}/"
        names = [key.removeprefix(start).partition("/")[0] for key in self.written if key.startswith(start)]
        return _merged(self._below.list_dir(prefix), names)


async def _merged(stored: AsyncIterator[str], added: list[str]) -> AsyncIterator[str]:
    for name in dict.fromkeys([name async for name in stored] + added):
        if not name.startswith(OUR_NAMES):
            yield name
