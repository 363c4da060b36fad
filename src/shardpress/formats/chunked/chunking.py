"""How an array is cut into chunks, and how a batch of decoded ones lies in memory."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardpress.arrays.view import Box, Shape, View, copy, packed_strides, shape_of
from shardpress.codecs.batch import SLOT_ALIGNMENT
from shardpress.cuda.device import HOST, Array, Device
from shardpress.engine.executor import Executor
from shardpress.engine.pipeline import chunks_in
from shardpress.engine.recipe import Recipe
from shardpress.formats.chunked.boxes import cells_under, count_of
from shardpress.sizes import round_up


@dataclass(frozen=True, kw_only=True)
class Chunking:
    shape: Shape
    dtype: np.dtype[Any]
    """The type of the stored items, in their byte order."""
    fill_item: bytes
    chunk: Shape
    shard: Shape
    """The shape, in chunks, of those that are stored together."""
    recipe: Recipe
    axes: Shape | None = None
    """Unless a chunk is in C order: its axes as they are stored, from the slowest."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def shard_shape(self) -> Shape:
        return tuple(count * size for count, size in zip(self.shard, self.chunk, strict=True))

    @property
    def slot_nbytes(self) -> int:
        """The room for a chunk in a batch. A filter may leave more or fewer bytes than the codec gave."""
        nbytes, coded = math.prod(self.chunk) * self.dtype.itemsize, self.recipe.chunk_size
        return nbytes if coded <= nbytes else round_up(coded, math.lcm(SLOT_ALIGNMENT, self.dtype.itemsize))

    def chunks_per_batch(self, batch_nbytes: int) -> int:
        return chunks_in(batch_nbytes, replace(self.recipe, chunk_size=self.slot_nbytes), HOST)

    def chunks_per_task(self, executor: Executor) -> int:
        """How many chunks a task takes: an enlarged lane's batch, or less if a small array would leave lanes idle."""
        share = max(self.nbytes // executor.lanes, executor.batch_nbytes)
        return self.chunks_per_batch(min(share, executor.batch_nbytes * executor.pool.growth))

    def decoded_nbytes(self, box: Box) -> int:
        """The size of the chunks that a box of items touches."""
        return count_of(cells_under(box, self.chunk)) * self.slot_nbytes

    def chunks_in(self, device: Device, memory: Array, box: Box) -> View:
        """Chunks in their slots, with an axis for each of those of the box and then a chunk's own."""
        axes = self.axes or range(len(self.chunk))
        stored = dict(
            zip(axes, packed_strides(tuple(self.chunk[axis] for axis in axes), self.dtype.itemsize), strict=True)
        )
        strides = (*packed_strides(shape_of(box), self.slot_nbytes), *map(stored.__getitem__, sorted(stored)))
        return View(device, memory, 0, (*shape_of(box), *self.chunk), strides, self.dtype)

    def fill(self, device: Device, memory: Array) -> None:
        """Set all the items in `memory` to the fill value."""
        items = View.packed(device, memory, (memory.size // self.dtype.itemsize,), self.dtype)
        item = device.from_host(np.frombuffer(self.fill_item, np.uint8).copy())
        copy(items, View(device, item, 0, items.shape, (0,), self.dtype))
