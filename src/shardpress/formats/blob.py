"""A blob is one array or buffer in memory: an index, then the records that it describes."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from shardpress.arrays.interchange import is_array, view_of, view_to_fill
from shardpress.arrays.layout import Layout
from shardpress.arrays.libraries import Blank, allocate, choose_library
from shardpress.arrays.tiling import Tiling
from shardpress.arrays.view import View
from shardpress.codecs.batch import Batch, as_bytes
from shardpress.codecs.codec import Codec
from shardpress.codecs.numeric.item_types import ITEM_TYPES
from shardpress.codecs.primitives.crc32 import crc32
from shardpress.codecs.primitives.extremes import extremes_of
from shardpress.cuda.device import Array, Device, Stream
from shardpress.engine import pipeline
from shardpress.engine.auto import AUTO, Auto
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.deltas import delta_recipe
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.lane import Lane
from shardpress.engine.method import Filters, Method, explain_array, items_of, takes_tiles
from shardpress.engine.passes import BASE, INPUT, OUTPUT
from shardpress.engine.pipeline import Source
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError, RefusedDataError, UsageError
from shardpress.formats.index import MAX_CHUNKS, Index, index_bytes, measure_index
from shardpress.formats.short_header import expanded, shortened
from shardpress.formats.tiles import MOST_TINY_TILES, Tiles, as_stored, tiled_for, tiny_tiles_in
from shardpress.sizes import KIB
from shardpress.untrusted import field, require

FETCHED_NBYTES = 8 * KIB  # at first, so that the index of a small blob takes one wait for the GPU
BASE_PART_NBYTES = 128 * KIB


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
    tile: tuple[int, ...] | None = None
    """The longest that a tile is along each axis, if the array is cut into several."""

    @property
    def lossy(self) -> bool:
        """Whether values may have moved. The bound is then the codec's `error_bound` or `relative_error`."""
        return self.codec.lossy

    @property
    def needs_base(self) -> bool:
        """Whether it is a delta, which decodes only with the base that it was made with."""
        return self.codec._needs_base

    @property
    def ratio(self) -> float:
        return self.size / self.stored_size


def encode(
    array: object,
    codec: str | Codec | None = None,
    *,
    base: object = None,
    level: int | None = None,
    chunk_size: int | str | None = None,
    dtype: object = None,
    filters: Filters = None,
    prefer: str | None = None,
    error_bound: float | None = None,
    relative_error: float | None = None,
    range_error: float | None = None,
    fill_value: float | None = None,
    stream: Stream = None,
) -> Array:
    """Compress an array of any library, or a bytes-like object, where it lies, into a flat `uint8` array there.

    The options are those of `compress`. It is lossy only with a bound, which needs an array of floats.

    With a `base` of the same dtype, shape and place, it stores the difference from that, unless doing without is
    smaller. `decode` then needs the same base.
    """
    has_dtype = is_array(array)
    if (
        has_dtype
        and not filters
        and all(option is None for option in (codec, level, error_bound, relative_error, range_error, fill_value))
    ):
        codec = AUTO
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
        range_error=range_error,
        fill_value=fill_value,
    )
    method.warn_of_unused_dtype()
    layout, device = Layout.of(source), source.device
    if base is not None and method.lossy_codec:
        raise UsageError("a delta is always exact, so give either a base or an error bound")
    if range_error is not None:
        assert isinstance(wanted, Recipe)
        with device.activate(stream):
            extremes = extremes_of(source, ITEM_TYPES[str(wanted.item_dtype)], method.bounds.shared.fill_value)
        method = method.bounded(method.bounds.shared.within(extremes))
        wanted = method.for_array(source.dtype, "the array")
    if takes_tiles(wanted) and tiny_tiles_in(layout) > MOST_TINY_TILES:
        wanted = method.for_array(source.dtype, "the array", has_shape=False)
    layout = method.arranged(layout, "the array") if has_dtype else layout
    layout = tiled_for(wanted, layout)
    walked, tile = source.walked_in(layout.order), layout.in_c_order().tile
    tiling = Tiling(walked.shape, tile or walked.shape) if takes_tiles(wanted) and source.nbytes else None
    if (tiling.count if tiling else source.nbytes / method.chunk_size) > MAX_CHUNKS:
        raise UsageError(f"a blob holds at most {MAX_CHUNKS} chunks; use a larger chunk size")

    subject, stored = layout.to_dict(), as_stored(walked, tile)
    resident = {INPUT: walked.flat_bytes()} if stored is walked and walked.is_packed("C") else {}
    tiles = Tiles.of(tiling, source.dtype.itemsize) if tiling else None
    items = Source(stored.pack, device, resident=resident, shapes=tiles.shapes if tiles else None)
    old = None if base is None else _bytes_of_base(base, layout, device, stream)
    with device.activate(stream), _lane(device) as lane:
        recipe, delta = wanted.choose(lane, source.nbytes, items) if isinstance(wanted, Auto) else wanted, None
        try:
            if old is not None and old.size:
                item = items_of(source.dtype)
                own = delta_recipe(
                    method.dtype or (item.name if item else None), method.chunk_size if chunk_size else None
                )
                described = subject | {"base": _checksum_of_base(device, old)}
                delta = _blob(lane, own, old.size, _with_base(items, old), described)
                if pipeline.stored_size(lane, recipe, old.size, items, delta.size) >= delta.size:
                    return delta
            blob = _blob(lane, recipe, source.nbytes, items, subject, tiles)
        except RefusedDataError as error:
            raise explain_array(recipe, source, "the array") or error from None
    return blob if delta is None or blob.size <= delta.size else delta


def decode(
    blob: object, out: Array = None, stream: Stream = None, *, base: object = None, library: str | None = None
) -> Array:
    """The array that was encoded, where the blob lies. `out` must be there too, with the same dtype and shape.

    Without `out` it allocates the size that the blob declares, which `inspect` tells beforehand. `library` is as in
    `Dataset.load`. A delta needs its `base`, which is checked before anything is written, and may also be `out`.
    """
    device, stored = _bytes_of(blob, stream)
    with device.activate(stream):
        layout, index, records = _open(device, stored)
        old = _checked_base(base, layout, index, device, stream) if index.recipe.codec._needs_base else None
        if out is None:
            blank = allocate(device, layout.shape, layout.dtype, layout.order, choose_library(library, layout.library))
        else:
            blank = Blank(_checked_out(out, layout, device), lambda: out)
        walked = blank.view.walked_in(layout.order)
        target = as_stored(walked, layout.in_c_order().tile)
        is_in_place = out is None and target is walked and walked.is_packed("C")  # damage spares `out`
        resident = {OUTPUT: walked.flat_bytes()} if is_in_place else {}
        source = Source.of(records[len(index.head) :], device)._replace(resident=resident)
        source = source if old is None else _with_base(source, old)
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
    return BlobInfo(
        index.version, recipe.codec, recipe.chunk_size, *array, index.size, stored.size, filters, layout.tile
    )


def _recipe_for(own: np.dtype[Any] | None, **options: Any) -> tuple[Method, Recipe | Auto]:
    """Turn options into a recipe. That takes a good part of a small call, so the usual ones are remembered."""
    is_plain = all(isinstance(value, str | int | float | None) for value in options.values())
    return (_remembered_recipe if is_plain else _checked_recipe)(own, **options)


def _checked_recipe(own: np.dtype[Any] | None, **options: Any) -> tuple[Method, Recipe | Auto]:
    method = Method.checked(**options)
    method.bounds.refuse_names("a blob")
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


def _blob(
    lane: Lane, recipe: Recipe, nbytes: int, source: Source, subject: dict[str, Any], tiles: Tiles | None = None
) -> Array:
    """The last batch's records go straight from the lane into the blob."""
    device, parts, tables = lane.device, [], []
    sizes = ChunkTable.of_sizes(tiles.sizes) if tiles else ChunkTable.covering(nbytes, recipe.chunk_size)
    for chunks, records in pipeline.encode(lane, recipe, sizes, source, device):
        nbytes -= chunks.size
        parts.append(device.empty(records.size) if nbytes else records)
        device.copy(parts[-1], records)
        tables.append(chunks)
    chunks = tables[0] if len(tables) == 1 else ChunkTable.joined(tables)
    short = shortened(recipe, subject)
    data = index_bytes(short, chunks) if short else Index(recipe, b"", b"", chunks, subject).to_bytes()
    index = np.frombuffer(data, np.uint8)
    blob, position = device.empty(index.size + chunks.stored_size), 0
    for part in (index, *parts):
        device.copy(blob[position:], part)
        position += part.size
    return blob


def _with_base(source: Source, base: Array) -> Source:
    return source._replace(
        fill_base=Source.of(base, source.place).fill_at, resident={**(source.resident or {}), BASE: base}
    )


def _bytes_of_base(base: object, layout: Layout, device: Device, stream: Stream) -> Array:
    view = view_of(base if is_array(base) else as_bytes(base), "the base", stream)
    if (view.dtype, view.shape) != (layout.dtype, layout.shape):
        wanted = f"{layout.dtype} of shape {layout.shape}"
        raise UsageError(f"the base must be {wanted}, not {view.dtype} of shape {view.shape}")
    if view.device is not device:
        raise UsageError(f"the base must be on {device.label} too, not on {view.device.label}")
    with device.activate(stream):
        return view.walked_in(layout.order).flat_bytes()


def _checksum_of_base(device: Device, data: Array) -> str:
    parts = Batch.split(data, BASE_PART_NBYTES)
    crc32(parts, checksums := parts._device.empty(8 * len(parts)).view(np.int64))
    return hashlib.sha256(device.to_host(checksums).astype("<u4").tobytes()).hexdigest()[:32]


def _checked_base(base: object, layout: Layout, index: Index, device: Device, stream: Stream) -> Array:
    if base is None:
        raise UsageError("the blob is a delta; give the array that it was encoded against as base")
    data = _bytes_of_base(base, layout, device, stream)
    if _checksum_of_base(device, data) != index.subject["base"]:
        raise UsageError("the base is not the one that the blob was encoded against: its checksum differs")
    return data


def _bytes_of(blob: object, stream: Stream) -> tuple[Device, Array]:
    view = view_of(blob if is_array(blob) else as_bytes(blob), "the blob", stream)
    with view.device.activate(stream):
        return view.device, view.flat_bytes()


def _open(device: Device, blob: Array) -> tuple[Layout, Index, Array]:
    try:
        start = device.to_host(blob[:FETCHED_NBYTES]).tobytes()
        if (index_nbytes := measure_index(start)) > len(start):
            start = device.to_host(blob[:index_nbytes]).tobytes()
        index = Index.from_bytes(start[:index_nbytes], expand=expanded)
        require(blob.size == index_nbytes + index.stored_size, "it is not of the size that it declares")
        layout = Layout.from_dict(index.subject, index.size)
        require(replace(layout, tile=None).is_plain, "it is cut into blocks")
        require(not layout.tile or _are_tiles(index.chunks, layout.in_c_order()), "its chunks are not its tiles")
        if index.recipe.codec._needs_base:
            field(index.subject, "base", str)
    except DamageError as error:
        raise DamageError(f"the blob is damaged, or is no blob: {error}") from None
    return layout, index, blob[index_nbytes:]


def _are_tiles(chunks: ChunkTable, layout: Layout) -> bool:
    tiling = layout.tiling_of(layout.shape)
    if layout.blocks or not 0 < tiling.count == len(chunks):
        return False
    return np.array_equal(Tiles.of(tiling, layout.dtype.itemsize).sizes, chunks.columns[0])


def _checked_out(out: object, layout: Layout, device: Device) -> View:
    view = view_to_fill(out, layout.shape, layout.dtype, "out")
    if view.device is not device:
        raise UsageError(f"out must be an array on {device.label}, where the blob is")
    return view
