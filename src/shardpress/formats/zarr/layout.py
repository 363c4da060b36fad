"""How an array's chunks are stored, taken from the metadata that stock zarr has parsed."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shardpress.arrays.view import Box, Shape, View, copy, shape_of
from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.blosc import BloscFrames
from shardpress.codecs.containers.zarr_chunks import ZarrChunks
from shardpress.codecs.primitives import copy_chunks
from shardpress.codecs.registry import get_codec
from shardpress.cuda.device import HOST, Array, Device
from shardpress.engine.executor import Executor
from shardpress.engine.pipeline import chunks_in
from shardpress.engine.recipe import Recipe
from shardpress.errors import UnsupportedError
from shardpress.formats.zarr.grid import cells_under, count_of
from shardpress.sizes import format_size

PLAIN_CODECS = ("zstd", "gzip")
BLOSC_CODECS = {"lz4": "lz4", "lz4hc": "lz4", "zstd": "zstd"}
MAX_SHARD_CHUNKS = 1 << 24

Numbers = NDArray[np.int64]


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
class Layout:
    shape: Shape
    dtype: np.dtype[Any]
    """The type of the stored items, in their byte order."""
    fill_item: bytes
    chunk: Shape
    shard: Shape
    """A shard's shape in chunks. An array without shards has an object for each chunk, and no index."""
    index: IndexFormat | None
    recipe: Recipe
    key_start: tuple[str, ...]
    key_separator: str

    @classmethod
    def of(cls, array: Any) -> Self:
        """Describe one of zarr's arrays. If only stock zarr can read it, an `UnsupportedError` says why."""
        metadata = array.metadata.to_dict()
        _need(metadata["zarr_format"] == 3, "it is a Zarr v2 array")
        _need(metadata["chunk_grid"]["name"] == "regular", "its chunks are not on a regular grid")
        _need(not metadata.get("storage_transformers"), "it has storage transformers")
        _need(not array.dtype.hasobject, "its items have no fixed size")
        outer = chunk = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
        codecs, index = metadata["codecs"], None
        if _names(codecs) == ["sharding_indexed"]:
            sharding = codecs[0]["configuration"]
            codecs, chunk, index = sharding["codecs"], tuple(sharding["chunk_shape"]), _index_format(sharding)
        _need(0 not in chunk + outer, "its chunks are empty")
        shard = tuple(length // size for length, size in zip(outer, chunk, strict=True))
        _need(math.prod(shard) <= MAX_SHARD_CHUNKS, f"its shards have over {MAX_SHARD_CHUNKS} chunks")

        names = _names(codecs)
        is_known = names[0] == "bytes" and names[2:] in ([], ["crc32c"]) and len(names) > 1
        _need(is_known and names[1] in (*PLAIN_CODECS, "blosc"), f"its codecs are {', '.join(names)}")
        _need(not (array.dtype.names and _is_big_endian(codecs[0])), "its records are stored big-endian")
        dtype = array.dtype.newbyteorder(">" if _is_big_endian(codecs[0]) else "<")
        keys = metadata["chunk_key_encoding"]
        _need(keys["name"] in ("default", "v2"), f"its keys are encoded as {keys['name']}")
        container = (BloscFrames if names[1] == "blosc" else ZarrChunks)(has_checksums=names[-1] == "crc32c")
        chunk_nbytes = math.prod(chunk) * dtype.itemsize
        return cls(
            shape=tuple(array.shape),
            dtype=dtype,
            fill_item=np.array([array.fill_value], array.dtype).astype(dtype).tobytes(),
            chunk=chunk,
            shard=shard,
            index=index,
            recipe=Recipe(_codec_of(codecs[1], chunk_nbytes), container, chunk_nbytes),
            key_start=("c",) if keys["name"] == "default" else (),
            key_separator=keys["configuration"]["separator"],
        )

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def shard_shape(self) -> Shape:
        return tuple(count * size for count, size in zip(self.shard, self.chunk, strict=True))

    def chunks_per_task(self, executor: Executor) -> int:
        """How many chunks a task takes: an enlarged lane's batch, or less if a small array would leave lanes idle."""
        share = max(self.nbytes // executor.lanes, executor.batch_nbytes)
        return chunks_in(min(share, executor.batch_nbytes * executor.pool.growth), self.recipe, HOST)

    def decoded_nbytes(self, box: Box) -> int:
        """The size of the chunks that a box of items touches."""
        return count_of(cells_under(box, self.chunk)) * self.recipe.chunk_size

    def locate(self, box: Box) -> Whereabouts:
        shards = cells_under(box, self.shard)
        keys = [self.key_separator.join((*self.key_start, *map(str, at))) or "0" for at in product(*shards)]
        owners = entries = np.zeros((), np.int64)
        for axis, among, size in zip(box, shards, self.shard, strict=True):
            outer, inner = np.divmod(np.arange(axis.start, axis.stop), size)
            owners = np.add.outer(owners * len(among), outer - among.start)
            entries = np.add.outer(entries * size, inner)
        return Whereabouts(keys, owners.ravel(), entries.ravel())

    def chunks_in(self, device: Device, memory: Array, box: Box) -> View:
        """Chunks that lie end to end, with an axis for each of those of the box and then a chunk's own."""
        return View.packed(device, memory, (*shape_of(box), *self.chunk), self.dtype)

    def fill(self, device: Device, memory: Array) -> None:
        """Set all the items in `memory` to the fill value."""
        items = View.packed(device, memory, (memory.size // self.dtype.itemsize,), self.dtype)
        item = device.from_host(np.frombuffer(self.fill_item, np.uint8).copy())
        copy(items, View(device, item, 0, items.shape, (0,), self.dtype))


def _need(condition: bool, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def _names(codecs: list[dict[str, Any]]) -> list[str]:
    return [codec["name"] for codec in codecs]


def _is_big_endian(bytes_codec: dict[str, Any]) -> bool:
    return bool(bytes_codec.get("configuration", {}).get("endian") == "big")


def _index_format(sharding: dict[str, Any]) -> IndexFormat:
    codecs = sharding["index_codecs"]
    is_usual = _names(codecs) in (["bytes"], ["bytes", "crc32c"]) and not _is_big_endian(codecs[0])
    _need(is_usual, "its shards' indexes are not plain little-endian bytes")
    return IndexFormat(has_checksum=len(codecs) > 1, is_at_start=sharding["index_location"] == "start")


def _codec_of(compressor: dict[str, Any], chunk_nbytes: int) -> Codec:
    """Return the codec that decodes it. The level is left out, since it means nothing to a decoder."""
    if compressor["name"] in PLAIN_CODECS:
        codec = get_codec(compressor["name"])
        _need(chunk_nbytes <= codec.max_chunk_size, f"its chunks are over {format_size(codec.max_chunk_size)}")
        return codec
    name, block_nbytes = (compressor["configuration"][key] for key in ("cname", "blocksize"))
    _need(name in BLOSC_CODECS, f"its Blosc codec is {name}")
    codec, most = get_codec(BLOSC_CODECS[name]), copy_chunks.MAX_CHUNK_NBYTES
    _need(chunk_nbytes <= most, f"its chunks are over {format_size(most)}")
    is_small = min(block_nbytes, chunk_nbytes) <= codec.max_chunk_size
    _need(is_small, f"its Blosc blocks are over {format_size(codec.max_chunk_size)}")
    return codec
