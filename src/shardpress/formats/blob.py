"""A blob is one array or buffer in memory: an index, then the records that it describes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from shardpress.arrays.interchange import is_array, view_of, view_to_fill
from shardpress.arrays.layout import Layout
from shardpress.arrays.libraries import Blank, allocate, choose_library
from shardpress.arrays.view import View
from shardpress.codecs.batch import as_bytes
from shardpress.codecs.codec import Codec
from shardpress.cuda.device import Array, Device, Stream
from shardpress.engine import pipeline
from shardpress.engine.auto import Auto
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.lane import Lane
from shardpress.engine.method import Filters, Method, explain_array
from shardpress.engine.pipeline import Source
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError, RefusedDataError, UsageError
from shardpress.formats.dataset.index import INDEX_VERSION, MAX_CHUNKS, Index, measure_index
from shardpress.sizes import KIB
from shardpress.untrusted import require

FETCHED_NBYTES = 8 * KIB  # at first, so that the index of a small blob takes one wait for the GPU


@dataclass(frozen=True)
class BlobInfo:
    """What `inspect` finds in a blob's index."""

    version: int
    codec: Codec
    chunk_size: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    order: str
    size: int
    stored_size: int
    filters: tuple[str, ...] = ()

    @property
    def lossy(self) -> bool:
        """Whether values may have moved. The bound is then the codec's `error_bound` or `relative_error`."""
        return self.codec.lossy

    @property
    def ratio(self) -> float:
        return self.size / self.stored_size


def encode(
    array: object,
    codec: str | Codec | None = None,
    *,
    level: int | None = None,
    chunk_size: int | str | None = None,
    dtype: object = None,
    filters: Filters = None,
    prefer: str | None = None,
    error_bound: float | None = None,
    relative_error: float | None = None,
    fill_value: float | None = None,
    stream: Stream = None,
) -> Array:
    """Compress an array of any library, or a bytes-like object, where it lies, into a flat `uint8` array there.

    The options are those of `compress`. It is lossy only with a bound, which needs an array of floats.
    """
    has_dtype = is_array(array)
    source = view_of(array if has_dtype else as_bytes(array), stream=stream)
    method, wanted = _recipe_for(
        source.dtype if has_dtype else None,
        codec=codec,
        level=level,
        chunk_size=chunk_size,
        dtype=dtype,
        filters=filters,
        prefer=prefer,
        error_bound=error_bound,
        relative_error=relative_error,
        fill_value=fill_value,
    )
    method.warn_of_unused_dtype()
    layout, device = Layout.of(source), source.device
    layout = method.arranged(layout, "the array") if has_dtype else layout
    subject = layout.to_dict()
    if source.nbytes > MAX_CHUNKS * method.chunk_size:
        raise UsageError(f"a blob holds at most {MAX_CHUNKS} chunks; use a larger chunk size")

    items = Source(source.walked_in(layout.order).pack, device)
    with device.activate(stream), _lane(device) as lane:
        recipe = wanted.choose(lane, source.nbytes, items) if isinstance(wanted, Auto) else wanted
        try:
            parts, chunks = _encode_records(lane, recipe, source.nbytes, items)
        except RefusedDataError as error:
            raise explain_array(recipe, source, "the array") or error from None
        index = np.frombuffer(Index(recipe, b"", b"", chunks, subject).to_bytes(), np.uint8)
        blob, position = device.empty(index.size + chunks.stored_size), 0
        for part in (index, *parts):
            device.copy(blob[position:], part)
            position += part.size
    return blob


def decode(blob: object, out: Array = None, stream: Stream = None, *, library: str | None = None) -> Array:
    """The array that was encoded, where the blob lies. `out` must be there too, with the same dtype and shape.

    Without `out` it allocates the size that the blob declares, which `inspect` tells beforehand. `library` is as in
    `Dataset.load`.
    """
    device, stored = _bytes_of(blob, stream)
    with device.activate(stream):
        layout, index, records = _open(device, stored)
        if out is None:
            blank = allocate(device, layout.shape, layout.dtype, layout.order, choose_library(library, layout.library))
        else:
            blank = Blank(_checked_out(out, layout, device), lambda: out)
        target = blank.view.walked_in(layout.order)
        source = Source(lambda offset, buffer: device.copy(buffer, records[len(index.head) + offset :]), device)
        with _lane(device) as lane:
            first = 0
            for decoded in pipeline.decode(lane, index.recipe, index.chunks, source, device):
                if damaged := decoded.damaged():
                    raise DamageError(f"the blob is damaged: chunk {first + damaged[0]} fails its checksum")
                target.unpack(decoded.chunks.start, decoded.data)
                first += len(decoded.chunks)
        return blank.finish()


def inspect(blob: object) -> BlobInfo:
    """Describe a blob. This checks its index and length, but decodes nothing."""
    device, stored = _bytes_of(blob, None)
    with device.activate():
        layout, index, _ = _open(device, stored)
    recipe, array = index.recipe, (layout.dtype, layout.shape, layout.order)
    filters = tuple(step.name for step in recipe.filters)
    return BlobInfo(INDEX_VERSION, recipe.codec, recipe.chunk_size, *array, index.size, stored.size, filters)


def _recipe_for(own: np.dtype[Any] | None, **options: Any) -> tuple[Method, Recipe | Auto]:
    """Turn options into a recipe. That takes a good part of a small call, so the usual ones are remembered."""
    is_plain = all(isinstance(value, str | int | None) for value in options.values())
    return (_remembered_recipe if is_plain else _checked_recipe)(own, **options)


def _checked_recipe(own: np.dtype[Any] | None, **options: Any) -> tuple[Method, Recipe | Auto]:
    method = Method.checked(**options)
    recipe = method.for_array(own, "the array")
    method.check_applies([recipe], "bytes" if own is None else own)
    return method, recipe


_remembered_recipe = lru_cache(64, typed=True)(_checked_recipe)


@contextmanager
def _lane(device: Device) -> Iterator[Lane]:
    with EXECUTORS.of(device).lane(on_callers_stream=True) as lane:
        if device.runs_kernels:  # with no other lane beside it, one batch must fill the GPU
            lane.enlarge()
        yield lane


def _encode_records(lane: Lane, recipe: Recipe, nbytes: int, source: Source) -> tuple[list[Array], ChunkTable]:
    """Return the records in parts, and their table. The last part stays in the lane."""
    parts, tables = [], []
    for chunks, records in pipeline.encode(
        lane, recipe, ChunkTable.covering(nbytes, recipe.chunk_size), source, lane.device
    ):
        nbytes -= chunks.size
        parts.append(records.copy() if nbytes else records)
        tables.append(chunks)
    return parts, tables[0] if len(tables) == 1 else ChunkTable.joined(tables)


def _bytes_of(blob: object, stream: Stream) -> tuple[Device, Array]:
    view = view_of(blob if is_array(blob) else as_bytes(blob), "the blob", stream)
    with view.device.activate(stream):
        return view.device, view.flat_bytes()


def _open(device: Device, blob: Array) -> tuple[Layout, Index, Array]:
    try:
        start = device.to_host(blob[:FETCHED_NBYTES]).tobytes()
        if (index_nbytes := measure_index(start)) > len(start):
            start = device.to_host(blob[:index_nbytes]).tobytes()
        index = Index.from_bytes(start[:index_nbytes])
        require(blob.size == index_nbytes + index.stored_size, "it is not of the size that it declares")
        layout = Layout.from_dict(index.subject, index.size)
        require(layout.is_plain, "it is cut into blocks")
    except DamageError as error:
        raise DamageError(f"the blob is damaged, or is no blob: {error}") from None
    return layout, index, blob[index_nbytes:]


def _checked_out(out: object, layout: Layout, device: Device) -> View:
    view = view_to_fill(out, layout.shape, layout.dtype, "out")
    if view.device is not device:
        raise UsageError(f"out must be an array on {device.label}, where the blob is")
    return view
