"""The shard task for bytes in memory. Arrays on a GPU reach its kernels without leaving it."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from shardpress.arrays.blocks import view_of_block
from shardpress.arrays.tiled_view import TiledView
from shardpress.arrays.view import BYTE, Shape, View
from shardpress.cuda.device import HOST, Array, Device, HostBytes
from shardpress.engine.auto import Auto
from shardpress.engine.lane import Lane
from shardpress.engine.method import explain_array
from shardpress.engine.pipeline import Source
from shardpress.engine.recipe import Recipe
from shardpress.errors import RefusedDataError, UsageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.shard_writer import ShardWriter, Written, write_alone
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.extents import Extent, split, within
from shardpress.formats.tiles import Tiles, as_stored
from shardpress.jobs.array_plan import TaskGroup
from shardpress.operations.compress.destination import Destination
from shardpress.operations.series.encoder import DeltaEncoder
from shardpress.operations.series.lineage import Reference


@dataclass(frozen=True)
class WriteViews:
    writer: ShardWriter
    place: Device
    views: Sequence[Extent[View | TiledView]]
    explain: Callable[[], UsageError | None] = lambda: None
    """Says where the fault is, once the codec has refused a chunk."""
    reference: Reference | None = None
    tiles: Tiles | None = None

    def __call__(self, lane: Lane) -> Written:
        source = Source(self.fill_at, self.place, shapes=self.tiles.shapes if self.tiles else None)
        try:
            return (
                self._write_against(self.reference, lane, source) if self.reference else self.writer.write(lane, source)
            )
        except RefusedDataError as error:
            raise self.explain() or error from None

    def _write_against(self, reference: Reference, lane: Lane, source: Source) -> Written:
        writer, nbytes = self.writer, len(self.writer.stream)
        assert isinstance(writer.recipe, Auto)
        encoder = DeltaEncoder(lane, reference, writer.recipe)
        if (recipe := encoder.choose(nbytes, source, reference.base)) != encoder.recipe:
            return replace(writer, recipe=recipe).write(lane, source)._replace(damaged=encoder.damaged)
        name = layout.with_work(writer.index_name, secrets.token_hex(16))
        records = encoder.encode(nbytes, source, reference.base)
        shard = encoder.described(write_alone(writer.storage, name, encoder.recipe, records))
        return Written(shard._replace(offset=writer.stream.start), encoder.recipe, damaged=encoder.damaged)

    def fill_at(self, offset: int, buffer: Array) -> None:
        for view, start, part in split(self.views, self.writer.stream.start + offset, buffer):
            view.pack(start, part)

    def gathered(self) -> HostBytes:
        self.fill_at(0, data := HOST.empty(len(self.writer.stream)))
        return data


class Placement(NamedTuple):
    """A block's place in the dataset."""

    first_shard: int
    stream: range
    shape: Shape
    origin: Shape = ()
    """Its first index in a Dask array."""
    tiles: Tiles | None = None


@dataclass(frozen=True)
class ShardMaker:
    """What the shards of a pipe, of one Dask array, or of one segment of other arrays have in common."""

    storage: Storage
    batch: str
    recipe: Recipe | Auto
    shard_size: int
    dtype: np.dtype[Any] = BYTE
    what: str = ""
    tile: Shape | None = None

    @classmethod
    def at(cls, destination: Destination, recipe: Recipe | Auto, shard_size: int) -> Self:
        return cls(destination.storage.strict(), destination.batch, recipe, shard_size)

    def shards_in(self, stream: range, tiles: Tiles | None) -> list[tuple[range, Tiles | None]]:
        """Cut a range of the stream into shards of nearly one size, so that no small one is left over."""
        if tiles:
            return list(tiles.in_shards(stream, self.shard_size))
        chunks, most = -(-len(stream) // self.recipe.chunk_size), self.shard_size // self.recipe.chunk_size
        count = -(-chunks // most)
        size = -(-chunks // max(count, 1)) * self.recipe.chunk_size
        return [(stream[number * size : (number + 1) * size], None) for number in range(count)]

    def task(
        self,
        number: int,
        stream: range,
        place: Device,
        views: Sequence[Extent[View | TiledView]],
        tiles: Tiles | None = None,
    ) -> WriteViews:
        """Make a shard's task. Its files get new names, since a block that Dask computes again may differ."""
        name, sizes = layout.index_name(self.batch, number), tiles.sizes if tiles else None
        writer = ShardWriter(self.storage, self.batch, self.recipe, name, stream, sizes)
        return WriteViews(writer, place, within(views, stream.start, stream.stop), tiles=tiles)

    def __call__(self, placement: Placement, *blocks: object) -> TaskGroup:
        view = view_of_block(blocks[0], placement.shape, self.dtype, self.what)
        views = [Extent(placement.stream.start, placement.stream.stop, as_stored(view, self.tile))]
        numbered = enumerate(self.shards_in(placement.stream, placement.tiles), placement.first_shard)
        tasks = [self.task(number, stream, view.device, views, tiles) for number, (stream, tiles) in numbered]
        if placement.origin:
            explain = partial(explain_array, self.recipe, view, self.what, placement.origin)
            tasks = [replace(task, explain=explain) for task in tasks]
        return TaskGroup(view.device, lambda _: tasks)
