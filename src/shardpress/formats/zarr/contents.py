"""What is to be written: the metadata, which stock zarr makes in memory, and the arrays that go under it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BytesCodec, Crc32cCodec, GzipCodec, ZstdCodec
from zarr.storage import MemoryStore

from shardpress.arrays.blocks import checked_chunks
from shardpress.arrays.dtypes import holds_strings
from shardpress.arrays.interchange import finished_view_of, is_dask_array
from shardpress.arrays.view import Shape
from shardpress.codecs.codec import Codec, level_of
from shardpress.display import one_line
from shardpress.engine.bounds import Bound
from shardpress.errors import ShardpressError, UsageError
from shardpress.formats.zarr.dtypes import attributes_for, stored_dtype
from shardpress.formats.zarr.layout import Layout
from shardpress.formats.zarr.numbers.choice import Coding, coding_for
from shardpress.formats.zarr.numbers.serializers import NumberSerializer
from shardpress.formats.zarr.numbers.settings import PREDICTED, Settings
from shardpress.formats.zarr.shapes import CHUNK_NBYTES, Wish, checked_shape, choose_shapes, lone_chunk_nbytes
from shardpress.formats.zarr.whole_arrays import WHOLE, mark_of
from shardpress.sizes import format_size
from shardpress.storage.paths import joined


@dataclass(frozen=True)
class Options:
    codec: Codec
    chunks: Any
    shards: Any
    attrs: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        if not isinstance(self.attrs, Mapping | None):
            raise UsageError(f"attrs must be a mapping, not {type(self.attrs).__name__}")

    def wishes(self, ndim: int) -> tuple[Wish, Wish | bool]:
        """Return the chunks and the shards that are asked for a bare array."""
        shards = self.shards if isinstance(self.shards, bool) else checked_shape(self.shards, ndim, "shards")
        return checked_shape(self.chunks, ndim, "chunks"), shards


@dataclass(frozen=True)
class Source:
    path: str
    what: str
    data: Any
    """A Dask array or a `View`."""
    layout: Layout


@dataclass
class Contents:
    sources: list[Source] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    """What stock zarr has written, by key."""
    stock_sizes: dict[str, int] = field(default_factory=dict)
    """The sizes of the arrays whose chunks are among those."""
    marks: dict[str, bytes] = field(default_factory=dict)
    """The marks which say that each array is whole, by key."""
    codecs: set[str] = field(default_factory=set)
    """The names of those that the arrays have."""

    def add(self, array: Any, what: str, data: Any, coding: Coding) -> None:
        layout = Layout.of(array)
        codec = coding.encoder(layout.dtype, layout.chunk) if isinstance(coding, Settings) else coding
        self.sources.append(Source(array.path, what, data, layout.coded_by(codec)))
        self.codecs.add(coding.name)
        self.mark_as_whole(array)

    def mark_as_whole(self, array: Any) -> None:
        self.marks[joined(array.path, WHOLE)] = mark_of(array)

    def documents(self) -> dict[str, bytes]:
        """Return every object but the shards of the sources, by key."""
        return {key: value.to_bytes() for key, value in self.values.items()} | self.marks


def checked_data(array: Any, what: str) -> Any:
    """A Dask array that can be stored, or a view that is ready for any stream."""
    if is_dask_array(array):
        checked_chunks(array, what)
        return array
    return finished_view_of(array, what)


def block_of(data: Any) -> Shape:
    return tuple(map(int, data.chunksize if is_dask_array(data) else data.shape))


def storage_settings(data: Any, dtype: np.dtype[Any], coding: Coding, chunks: object, shards: object) -> dict[str, Any]:
    """Return an array's chunks, shards and codecs, as both zarr and xarray take them. `shards` may be a bool."""
    shape, lengths = tuple(data.shape), None if isinstance(shards, bool) else shards
    wishes = checked_shape(chunks, len(shape), "chunks"), checked_shape(lengths, len(shape), "shards")
    # zarr 3.1 cannot read a lone item, or records, out of a shard.
    is_sharded = shards is not False and bool(shape) and (dtype.kind != "V" or any(wishes[1]))
    codec = coding.decoder(dtype) if isinstance(coding, Settings) else coding
    longest = codec._long_chunk_size
    usual = lone_chunk_nbytes(math.prod(shape) * dtype.itemsize, longest) if shards is False else CHUNK_NBYTES
    chunk_nbytes = (holds_strings(dtype) and longest) or usual
    is_tiled = isinstance(coding, Settings) and coding.rounding == PREDICTED
    chunk, shard = choose_shapes(shape, block_of(data), dtype.itemsize, *wishes, chunk_nbytes, is_tiled)
    if (nbytes := math.prod(chunk) * dtype.itemsize) > codec.max_chunk_size:
        most = format_size(codec.max_chunk_size)
        raise UsageError(f"a chunk of {chunk} holds {format_size(nbytes)}, and {codec.name} takes at most {most}")
    return {"chunks": chunk, "shards": shard if is_sharded else None, **_codecs_for(coding)}


def _codecs_for(coding: Coding) -> dict[str, Any]:
    if isinstance(coding, Settings):
        return {"serializer": NumberSerializer(coding), "compressors": None}
    return {"compressors": ({"zstd": ZstdCodec, "gzip": GzipCodec}[coding.name](level=level_of(coding)), Crc32cCodec())}


def array_contents(data: Any, options: Options, bound: Bound) -> Contents:
    """Describe the store that holds one bare array. `data` is as `checked_data` returns it."""
    what, contents = "the array", Contents()
    dtype = stored_dtype(data.dtype, what)
    coding = coding_for(options.codec, dtype, bound)
    settings: dict[str, Any] = {"serializer": BytesCodec(endian="big" if dtype.byteorder == ">" else "little")}
    settings |= storage_settings(data, dtype, coding, options.chunks, options.shards)
    if bound:  # Zarr's default is zero, and an array's fill value is one that no other may be rounded to
        settings["fill_value"] = math.nan if bound.fill_value is None else bound.fill_value
    elif dtype.names:  # zarr 3.1 has none for raw fields
        settings["fill_value"] = np.zeros((), dtype)[()]
    with refusals("zarr"):
        described = zarr.create_array(
            MemoryStore(contents.values),
            shape=data.shape,
            dtype=dtype,
            filters=None,
            attributes={**(options.attrs or {}), **attributes_for(data.dtype, dtype)},
            zarr_format=3,
            **settings,
        )
    contents.add(described, what, data, coding)
    return contents


@contextmanager
def refusals(library: str) -> Iterator[None]:
    try:
        yield
    except ShardpressError:
        raise
    except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
        raise UsageError(f"{library} cannot store this: {one_line(error)}") from error
