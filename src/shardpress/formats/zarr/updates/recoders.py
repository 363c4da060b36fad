"""Making new shards in memory from old ones and some new items: with our encoder, or else with stock zarr."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import zarr
from zarr.buffer.cpu import buffer_prototype
from zarr.storage import MemoryStore, StorePath

from shardpress.arrays.view import Box, View, shape_of
from shardpress.codecs.codec import LEVELS
from shardpress.codecs.primitives.crc32 import CRC_NBYTES
from shardpress.codecs.registry import resolve_codec
from shardpress.cuda.device import HOST, Device
from shardpress.display import one_line
from shardpress.engine.executor import Executor
from shardpress.engine.lane import Lane
from shardpress.errors import DamageError, UnsupportedError
from shardpress.formats.chunked.boxes import Placed, cells_under, cells_within, count_of, cut
from shardpress.formats.chunked.coding import need
from shardpress.formats.zarr.contents import refusals
from shardpress.formats.zarr.layout import PLAIN_CODECS, IndexFormat, Layout
from shardpress.formats.zarr.numbers.settings import FIXED, Settings, settings_of
from shardpress.formats.zarr.shard_index import ABSENT, Entries, decode_index, encode_index, index_nbytes, no_entries
from shardpress.formats.zarr.shard_reader import ShardReader
from shardpress.formats.zarr.shard_writer import Records, ShardWriter
from shardpress.sizes import format_size
from shardpress.storage.folder import Folder
from shardpress.storage.zarr.store_filesystem import StoreFileSystem
from shardpress.untrusted import require

ZSTD_LEVEL_OF_ZERO = 3  # as libzstd takes it

Objects = Mapping[str, bytes]


def writable_layout(array: Any) -> Layout:
    """Return the layout in which our encoder writes what the metadata says, or raise `UnsupportedError` with why."""
    metadata = array.metadata.to_dict()
    need(metadata["zarr_format"] == 3, "it is a Zarr v2 array")
    layout = Layout.of(array)
    codecs = metadata["codecs"][0]["configuration"]["codecs"] if layout.index else metadata["codecs"]
    names = [codec["name"] for codec in codecs]
    if (numbers := settings_of(array)) and len(names) == 1:
        return layout.coded_by(numbers.encoder(layout.dtype, layout.chunk))
    is_plain = any(names in (["bytes", name], ["bytes", name, "crc32c"]) for name in PLAIN_CODECS)
    need(is_plain, f"its codecs are {', '.join(names)}")
    settings = codecs[1]["configuration"]
    level = settings["level"] or (ZSTD_LEVEL_OF_ZERO if names[1] == "zstd" else 0)
    need(level in LEVELS, f"its {names[1]} has the level {level}")
    need(not settings.get("checksum"), f"its {names[1]} has checksums")
    codec = resolve_codec(names[1], level)
    need(layout.recipe.chunk_size <= codec.max_chunk_size, f"its chunks are over {format_size(codec.max_chunk_size)}")
    return layout.coded_by(codec)


@dataclass(frozen=True)
class OwnRecoder:
    """A recoder that encodes only the chunks that get new items, and copies the records of a shard's other chunks."""

    writer: ShardWriter
    shown: str
    numbers: Settings | None
    """Those of the array's codec, if it is one of our own."""

    def recode(self, box: Box, parts: Sequence[Placed], old: Objects, executor: Executor, lane: Lane) -> Objects:
        layout, device = self.writer.layout, parts[0].view.device
        chunks = cells_under(box, layout.chunk)
        axes = zip(chunks, layout.chunk, layout.shape, strict=True)
        around = tuple(range(axis.start * size, min(axis.stop * size, length)) for axis, size, length in axes)
        readable = layout.coded_by(self.numbers.decoder(layout.dtype)) if self.numbers else layout
        reader = ShardReader(self._holding(old), readable, None)
        margins = enumerate(_margins(around, box))
        kept = [_decoded(reader, margin, f"margin {n}", device, executor, lane) for n, margin in margins]
        lane.enlarge()
        pieces: dict[str, list[tuple[Entries, Entries, bytes]]] = {}
        for writer, own in self._writers(box, chunks):
            shards = list(cut(own, layout.shard, layout.shard))
            records = Records(writer.encode(shards if layout.index else [own], [*parts, *kept], lane))
            for shard in shards:
                [key], _, entries = layout.locate(shard)
                for table, data in records.take(len(entries)):
                    pieces.setdefault(key, []).append((entries[: len(table)], table.columns[1].copy(), data.tobytes()))
                    entries = entries[len(table) :]
        new = {}
        for key, own_pieces in pieces.items():
            numbers, sizes, contents = zip(*own_pieces, strict=True)
            new[key] = b"".join(contents)
            if layout.index:
                new[key] = self._shard(layout.index, key, old.get(key), np.hstack(numbers), np.hstack(sizes), new[key])
        return new

    def _writers(self, box: Box, chunks: Box) -> list[tuple[ShardWriter, Box]]:
        """Share out the chunks. Those that keep old items get an encoder which does not round them a second time."""
        layout = self.writer.layout
        if not self.numbers or self.numbers.rounding == FIXED:
            return [(self.writer, chunks)]
        rewriter = replace(self.writer, layout=layout.coded_by(self.numbers.rewriter(layout.dtype)))
        if not all(covered := cells_within(box, layout.chunk, layout.shape)):
            return [(rewriter, chunks)]
        return [(self.writer, covered), *((rewriter, margin) for margin in _margins(chunks, covered))]

    def _holding(self, old: Objects) -> Folder:
        filesystem = StoreFileSystem(MemoryStore(_buffers(old)), {}, writes=False)
        filesystem.shown = self.shown
        return Folder(filesystem)

    def _shard(
        self, form: IndexFormat, key: str, old: bytes | None, entries: Entries, sizes: Entries, records: bytes
    ) -> bytes:
        layout = self.writer.layout
        index = no_entries(layout) if old is None else self._index_of(form, key, old)
        index[entries] = ABSENT
        kept = np.flatnonzero(index[:, 1] != ABSENT)
        body: list[Any] = [
            *(memoryview(old or b"")[start : start + size] for start, size in index[kept].tolist()),
            records,
        ]
        order, sizes = np.concatenate([kept, entries]), np.concatenate([index[kept, 1], sizes])
        index[order, 0] = np.cumsum(sizes) - sizes + index_nbytes(layout, form) * form.is_at_start
        index[order, 1] = sizes
        encoded = encode_index(index)[: None if form.has_checksum else -CRC_NBYTES].tobytes()
        return b"".join([encoded, *body] if form.is_at_start else [*body, encoded])

    def _index_of(self, form: IndexFormat, key: str, shard: bytes) -> Entries:
        layout, data = self.writer.layout, np.frombuffer(shard, np.uint8)
        nbytes = index_nbytes(layout, form)
        try:
            index = decode_index(layout, form, data[:nbytes] if form.is_at_start else data[-nbytes:]).copy()
            require(bool((index.sum(axis=1) <= data.size).all()), "it is shorter than its index says")
        except DamageError as error:
            raise DamageError(f"{f'{self.shown}/{key}'!r} is damaged: {error}") from None
        return index


def _margins(outer: Box, inner: Box) -> Iterator[Box]:
    """Yield boxes that hold each item of `outer` which is not in `inner` once."""
    for axis, (around, own) in enumerate(zip(outer, inner, strict=True)):
        for side in filter(None, (range(around.start, own.start), range(own.stop, around.stop))):
            yield (*inner[:axis], side, *outer[axis + 1 :])


def _decoded(reader: ShardReader, box: Box, buffer: str, device: Device, executor: Executor, lane: Lane) -> Placed:
    """Decode old items into the lane's buffer of that name, and return them on `device`, where the new ones lie."""
    dtype = reader.layout.dtype
    nbytes = count_of(box) * dtype.itemsize
    memory = lane.on_device(buffer, nbytes)[:nbytes]
    with lane.uncounted():
        for task in reader.tasks(Placed(box, View.packed(lane.device, memory, shape_of(box), dtype)), executor):
            task(lane)
    lane.wait()
    return Placed(
        box, View.packed(device, lane.device.to_host(memory) if device is HOST else memory, shape_of(box), dtype)
    )


@dataclass(frozen=True)
class StockRecoder:
    """Stock zarr writes into a store in memory, so that its shards reach the true one as safely as ours."""

    metadata: Any
    shown: str

    def recode(self, box: Box, parts: Sequence[Any], old: Objects, executor: Executor, lane: Lane) -> Objects:
        """A part is a box with a `View`, or with a NumPy array of strings."""
        objects, settings = _buffers(old), {"write_empty_chunks": True}
        array = zarr.Array(zarr.AsyncArray(self.metadata, StorePath(MemoryStore(objects)), config=settings))
        chosen, values = _slices(box, (0,) * len(box)), np.empty(shape_of(box), array.dtype)
        with refusals("zarr"):
            for own, items in parts:
                common = tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, own, strict=True))
                if all(common):
                    values[_slices(common, [axis.start for axis in box])] = _on_host(items, common, own)
        try:
            array[chosen] = values
        except MemoryError:
            raise
        except Exception as error:  # each codec has errors of its own
            kind, what = (DamageError, f"change {', '.join(old)} of") if old else (UnsupportedError, "write")
            raise kind(f"zarr cannot {what} {self.shown!r}: {one_line(error)}") from None
        new = {key: value.to_bytes() for key, value in objects.items()}
        lane.tick(values.nbytes, sum(map(len, new.values())))
        return new


def _on_host(items: Any, box: Box, own: Box) -> Any:
    slices = _slices(box, [axis.start for axis in own])
    if not isinstance(items, View):
        return items[slices]
    part = items.part([range(axis.start, axis.stop) for axis in slices[:-1]])
    return part.device.to_host(part.flat_bytes()).view(part.dtype).reshape(part.shape)


def _slices(box: Box, origin: Sequence[int]) -> tuple[Any, ...]:
    """Return the index of `box` in an array that starts at `origin`. Its ellipsis keeps an array without axes one."""
    return (*(slice(axis.start - start, axis.stop - start) for axis, start in zip(box, origin, strict=True)), ...)


def _buffers(objects: Objects) -> dict[str, Any]:
    return {key: buffer_prototype.buffer.from_bytes(data) for key, data in objects.items()}
