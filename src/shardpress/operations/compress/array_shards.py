"""The shard task for arrays in memory. Those on a GPU reach its kernels without leaving it."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shardpress.arrays.blocks import view_of_block
from shardpress.arrays.view import Shape, View
from shardpress.codecs.sparse24.crowding import blame
from shardpress.cuda.device import HOST, Array, Device, HostBytes
from shardpress.engine.auto import Auto
from shardpress.engine.lane import Lane
from shardpress.engine.pipeline import Source
from shardpress.engine.recipe import Recipe
from shardpress.errors import NotSparseError, UsageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.shard_writer import ShardWriter, Written
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.extents import Extent, split, within
from shardpress.jobs.array_plan import TaskGroup


@dataclass(frozen=True)
class WriteViews:
    writer: ShardWriter
    place: Device
    views: Sequence[Extent[View]]
    blame: Callable[[], UsageError | None] = lambda: None
    """Names the group that is not 2:4."""

    def __call__(self, lane: Lane) -> Written:
        try:
            return self.writer.write(lane, Source(self.fill_at, self.place))
        except NotSparseError as error:
            raise self.blame() or error from None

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


@dataclass(frozen=True)
class ShardMaker:
    """What the shards of one Dask array, or of one stretch of other arrays, have in common."""

    storage: Storage
    generation: int
    mark: str
    """The names of all the job's files hold it."""
    recipe: Recipe | Auto
    shard_size: int
    dtype: np.dtype[Any]
    what: str

    def streams_in(self, stream: range) -> list[range]:
        """Of nearly one size, so that no small shard is left over."""
        chunks, most = -(-len(stream) // self.recipe.chunk_size), self.shard_size // self.recipe.chunk_size
        count = -(-chunks // most)
        size = -(-chunks // max(count, 1)) * self.recipe.chunk_size
        return [stream[number * size : (number + 1) * size] for number in range(count)]

    def task(self, number: int, stream: range, place: Device, views: Sequence[Extent[View]]) -> WriteViews:
        """No two share their files' names, since a block that Dask computes again may come out otherwise."""
        work = self.mark + secrets.token_hex(layout.NAMED_DIGEST_LENGTH)
        index_name = layout.index_name(number, self.generation, work)
        writer = ShardWriter(self.storage, self.generation, self.recipe, index_name, stream)
        return WriteViews(writer, place, within(views, stream.start, stream.stop))

    def __call__(self, placement: Placement, *blocks: object) -> TaskGroup:
        view = view_of_block(blocks[0], placement.shape, self.dtype, self.what)
        views = [Extent(placement.stream.start, placement.stream.stop, view)]
        numbered = enumerate(self.streams_in(placement.stream), placement.first_shard)
        tasks = [self.task(number, stream, view.device, views) for number, stream in numbered]
        if placement.origin and isinstance(self.recipe, Recipe):
            blame_block = partial(blame, view, self.recipe.item_dtype, self.what, placement.origin)
            tasks = [replace(task, blame=blame_block) for task in tasks]
        return TaskGroup(view.device, lambda _: tasks)
