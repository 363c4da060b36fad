"""How an array's chunks are stored, taken from the metadata that stock zarr has parsed."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from shardpress.arrays.view import Box
from shardpress.codecs.codec import Codec
from shardpress.formats.chunked.boxes import cells_under
from shardpress.formats.chunked.chunking import Chunking
from shardpress.formats.chunked.coding import need
from shardpress.formats.zarr.codecs import recipe_of_numbers, recipe_of_v2, recipe_of_v3
from shardpress.formats.zarr.numbers.settings import is_ours
from shardpress.native.steps import Numbers

PLAIN_CODECS = ("zstd", "gzip")
MAX_SHARD_CHUNKS = 1 << 24


class Whereabouts(NamedTuple):
    """Where the chunks of a box are stored, in C order."""

    keys: list[str]
    owners: Numbers
    """Which of the keys holds each chunk."""
    entries: Numbers
    """Which entry of that shard's index is its."""


@dataclass(frozen=True)
class IndexFormat:
    has_checksum: bool
    is_at_start: bool


@dataclass(frozen=True, kw_only=True)
class Layout(Chunking):
    index: IndexFormat | None
    """An array without shards has an object for each chunk, and no index."""
    key_start: tuple[str, ...]
    key_separator: str
    zarr_format: int = 3

    @classmethod
    def of(cls, array: Any) -> Self:
        """Describe one of zarr's arrays. If only stock zarr can read it, an `UnsupportedError` says why."""
        metadata = array.metadata.to_dict()
        need(not array.dtype.hasobject, "its items have no fixed size")
        if metadata["zarr_format"] == 2:
            return cls._of_version_2(array, metadata)
        need(metadata["chunk_grid"]["name"] == "regular", "its chunks are not on a regular grid")
        need(not metadata.get("storage_transformers"), "it has storage transformers")
        outer = chunk = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
        codecs, index = metadata["codecs"], None
        if _names(codecs) == ["sharding_indexed"]:
            sharding = codecs[0]["configuration"]
            codecs, chunk, index = sharding["codecs"], tuple(sharding["chunk_shape"]), _index_format(sharding)
        need(0 not in chunk + outer, "its chunks are empty")
        shard = tuple(length // size for length, size in zip(outer, chunk, strict=True))
        need(math.prod(shard) <= MAX_SHARD_CHUNKS, f"its shards have over {MAX_SHARD_CHUNKS} chunks")

        axes, names = tuple(range(len(chunk))), _names(codecs)
        while codecs[0]["name"] == "transpose":
            axes, codecs = tuple(axes[axis] for axis in codecs[0]["configuration"]["order"]), codecs[1:]
        need(codecs[0]["name"] == "bytes" or is_ours(codecs[0]), f"its codecs are {', '.join(names)}")
        need(not (array.dtype.names and _is_big_endian(codecs[0])), "its records are stored big-endian")
        dtype = array.dtype.newbyteorder(">" if _is_big_endian(codecs[0]) else "<")
        nbytes = math.prod(chunk) * dtype.itemsize
        recipe = recipe_of_numbers(codecs, dtype, nbytes) if is_ours(codecs[0]) else recipe_of_v3(codecs[1:], nbytes)
        keys = metadata["chunk_key_encoding"]
        need(keys["name"] in ("default", "v2"), f"its keys are encoded as {keys['name']}")
        return cls(
            shape=tuple(array.shape),
            dtype=dtype,
            fill_item=np.array([array.fill_value], array.dtype).astype(dtype).tobytes(),
            chunk=chunk,
            shard=shard,
            index=index,
            recipe=recipe,
            axes=None if axes == tuple(sorted(axes)) else axes,
            key_start=("c",) if keys["name"] == "default" else (),
            key_separator=keys["configuration"]["separator"],
        )

    @classmethod
    def _of_version_2(cls, array: Any, metadata: dict[str, Any]) -> Self:
        chunk, dtype, fill_value = tuple(array.chunks), array.dtype, array.fill_value
        need(0 not in chunk, "its chunks are empty")
        codecs = [*(metadata["filters"] or ()), *filter(None, [metadata["compressor"]])]
        return cls(
            shape=tuple(array.shape),
            dtype=dtype,
            fill_item=bytes(dtype.itemsize) if fill_value is None else np.array([fill_value], dtype).tobytes(),
            chunk=chunk,
            shard=(1,) * len(chunk),
            index=None,
            recipe=recipe_of_v2(codecs, math.prod(chunk) * dtype.itemsize),
            axes=tuple(range(len(chunk)))[::-1] if metadata["order"] == "F" else None,
            key_start=(),
            key_separator=metadata.get("dimension_separator") or ".",
            zarr_format=2,
        )

    def coded_by(self, codec: Codec) -> Self:
        return replace(self, recipe=replace(self.recipe, codec=codec))

    def locate(self, box: Box) -> Whereabouts:
        shards = cells_under(box, self.shard)
        keys = [self.key_separator.join((*self.key_start, *map(str, at))) or "0" for at in product(*shards)]
        owners = entries = np.zeros((), np.int64)
        for axis, among, size in zip(box, shards, self.shard, strict=True):
            outer, inner = np.divmod(np.arange(axis.start, axis.stop), size)
            owners = np.add.outer(owners * len(among), outer - among.start)
            entries = np.add.outer(entries * size, inner)
        return Whereabouts(keys, owners.ravel(), entries.ravel())


def _names(codecs: list[dict[str, Any]]) -> list[str]:
    return [codec["name"] for codec in codecs]


def _is_big_endian(bytes_codec: dict[str, Any]) -> bool:
    return bool(bytes_codec.get("configuration", {}).get("endian") == "big")


def _index_format(sharding: dict[str, Any]) -> IndexFormat:
    codecs = sharding["index_codecs"]
    is_usual = _names(codecs) in (["bytes"], ["bytes", "crc32c"]) and not _is_big_endian(codecs[0])
    need(is_usual, "its shards' indexes are not plain little-endian bytes")
    return IndexFormat(has_checksum=len(codecs) > 1, is_at_start=sharding["index_location"] == "start")
