"""Telling a lost shard from one that was never written, which Zarr reads alike as the fill value.

We write every shard, and say so in a mark beside the array's metadata. The mark is no attribute, since xarray copies
those to arrays that stock zarr then writes with gaps. It is no field of the metadata, which older readers would refuse.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from zarr.codecs import Crc32cCodec
from zarr.storage import WrapperStore

from shardpress.arrays.view import Shape
from shardpress.errors import DamageError
from shardpress.formats.zarr.locations import Location
from shardpress.retry import warn
from shardpress.sizes import KIB
from shardpress.storage.folder import Folder
from shardpress.storage.paths import joined
from shardpress.storage.spans import Span
from shardpress.untrusted import count_column, dump_json, parse_object

WHOLE = "shardpress-whole.json"
MAX_MARK_NBYTES = 4 * KIB

_SHARD_KEY = re.compile(r"(?:(?P<array>.*)/)?(?P<key>c(/\d+)*)")


def mark_of(array: Any) -> bytes:
    return dump_json({"shape": array.shape, "shards": shard_shape_of(array)})


@dataclass(frozen=True)
class WholeArray:
    objects: Folder
    counts: Shape
    """How many shards along each axis must exist."""
    is_current: bool
    """Whether the mark is of the array's present shape, so that it speaks for every shard."""

    def refuse_if_lost(self, absent_key: str) -> None:
        indices = map(int, absent_key.split("/")[1:])
        if all(index < count for index, count in zip(indices, self.counts, strict=False)):
            raise DamageError(
                f"{self.objects.shown(absent_key)!r} is missing from an array that was written whole; if stock zarr "
                "has deleted it, as it does with a shard that it sets to the fill value, read on with "
                f"allow_missing=True or delete {self.objects.shown(WHOLE)!r}"
            )


def whole_arrays(objects: Folder, arrays: Mapping[str, Any]) -> dict[str, WholeArray]:
    """Return those of the arrays that have a mark which still holds, by their names below `objects`."""
    names = [name for name, array in arrays.items() if _may_be_ours(array)]
    marks = objects.read_spans([Span(joined(name, WHOLE), None, MAX_MARK_NBYTES) for name in names]).contents()
    found = {}
    for name, mark in zip(names, marks, strict=True):
        if mark is not None and (whole := _from_mark(objects.under(name), arrays[name], mark)):
            found[name] = whole
    return found


def _may_be_ours(array: Any) -> bool:
    """Tell whether an array is worth asking for a mark. Some stores take only Zarr's keys, and each request costs."""
    return any(isinstance(codec, Crc32cCodec) for codec in array.compressors)


def _from_mark(objects: Folder, array: Any, mark: bytes) -> WholeArray | None:
    try:
        record = parse_object(mark)
        shape, shard = (tuple(count_column(record, key, array.ndim)) for key in ("shape", "shards"))
    except DamageError as error:
        warn(f"{objects.shown(WHOLE)!r} is damaged, so a lost shard would read as the fill value: {error}")
        return None
    if shard != shard_shape_of(array):
        return None
    # An append rewrites the shards that were partly filled, and deletes those that hold only the fill value.
    axes = zip(shape, array.shape, shard, strict=True)
    counts = tuple(-(-then // size) if then == now else min(then, now) // size for then, now, size in axes)
    # Shrinking deletes shards up to the end, so an array that was shrunk and has grown again lacks the last one.
    if shape != array.shape and (0 in counts or not _exists(objects, joined("c", *(str(n - 1) for n in counts)))):
        return None
    return WholeArray(objects, counts, shape == array.shape)


def shard_shape_of(array: Any) -> Shape:
    return tuple(array.shards or array.chunks)


def _exists(objects: Folder, key: str) -> bool:
    return bool(objects.read_spans([Span(key, 0, 1)]).sizes[0] >= 0)


def watched_store(location: Location, wholes: Mapping[str, WholeArray]) -> Any:
    """Return the store through which stock zarr and xarray read, so that they too notice a lost shard."""
    by_path = {joined(location.path, name): whole for name, whole in wholes.items()}
    return _WatchedStore(location.store, by_path) if by_path else location.store


class _WatchedStore(WrapperStore):  # type: ignore[misc]
    def __init__(self, store: Any, wholes: Mapping[str, WholeArray]) -> None:
        super().__init__(store)
        self._wholes = wholes

    def with_read_only(self, read_only: bool = False) -> Self:
        return type(self)(self._store.with_read_only(read_only), self._wholes)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await self._store.get(key, prototype, byte_range)
        if value is None and (shard := _SHARD_KEY.fullmatch(key)) and (whole := self._wholes.get(shard["array"] or "")):
            whole.refuse_if_lost(shard["key"])
        return value
