"""Reading a box of an array. A format says where its chunks' records are, and the executor decodes them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import partial
from itertools import pairwise
from typing import NamedTuple, NoReturn

import numpy as np

from shardpress.arrays.view import Box, Shape, shape_of
from shardpress.cuda.device import HOST, Array, FillAt
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.executor import Executor, Task
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
from shardpress.formats.chunked.boxes import Placed, batches, cells_under, count_of, overlaps
from shardpress.formats.chunked.chunking import Chunking
from shardpress.formats.chunked.coding import PLAIN
from shardpress.formats.chunked.items import copy_items
from shardpress.native.steps import Numbers


class Records(NamedTuple):
    """Chunks of a box that have one recipe."""

    recipe: Recipe
    numbers: Numbers
    """Their places in the box, in C order."""
    sizes: Numbers
    fill_at: FillAt
    """It reads the records as if they lay end to end."""


class ChunkReader(ABC):
    layout: Chunking

    def tasks(self, target: Placed, executor: Executor) -> list[Task]:
        """Return the tasks that fill `target`, which lies on the executor's device."""
        layout = self.layout
        if layout.decoded_nbytes(target.box) >= executor.batch_nbytes:  # the array's other blocks will likely follow
            executor.pool.expected_nbytes += layout.nbytes
        parts = batches(cells_under(target.box, layout.chunk), layout.shard, layout.chunks_per_task(executor))
        return [partial(self._read, part, target) for part in parts]

    @abstractmethod
    def check_is_unchanged(self) -> None:
        """Raise if the array was replaced, since then what looks like values, fill values or damage is none of them."""

    @abstractmethod
    def _records(self, box: Box) -> AbstractContextManager[Iterable[Records]]:
        """List the stored chunks of a box, the commonest recipe first. There is at least one item, maybe empty."""

    @abstractmethod
    def _blame_chunk(self, place: Shape, problem: str) -> NoReturn:
        """Raise the error for the damaged chunk at `place` in the grid of chunks."""

    def _read(self, chunks: Box, target: Placed, lane: Lane) -> None:
        lane.enlarge()
        for box in batches(chunks, self.layout.shard, self.layout.chunks_per_batch(lane.batch_nbytes)):
            with self._records(box) as groups:
                self._read_batch(lane, box, groups, target)

    def _read_batch(self, lane: Lane, box: Box, groups: Iterable[Records], target: Placed) -> None:
        """The first group fills the whole box. Chunks of any other recipe are then put in one by one."""

        def put(data: Array, own: Box) -> None:
            for decoded, wanted in overlaps(layout.chunks_in(lane.device, data, own), own, target):
                copy_items(wanted, decoded)

        layout, slot_nbytes = self.layout, self.layout.slot_nbytes
        in_place = self._slots_within(target, box) if lane.device is HOST else None  # a GPU's copy costs little
        for turn, records in enumerate(groups):
            data = self._decode(lane, box, records, None if turn else in_place)
            if turn:
                for number in records.numbers.tolist():
                    put(data[number * slot_nbytes :], tuple(range(at, at + 1) for at in place_in(box, number)))
                continue
            if len(records.numbers) < count_of(box):
                for before, after in pairwise([-1, *np.sort(records.numbers).tolist(), count_of(box)]):
                    if after > before + 1:
                        layout.fill(lane.device, data[(before + 1) * slot_nbytes : after * slot_nbytes])
            if in_place is None:
                put(data, box)

    def _slots_within(self, target: Placed, box: Box) -> Array:
        """Return the target's bytes for those chunks if they lie there as in a batch, or else None."""
        slots, wanted = next(overlaps(self.layout.chunks_in(HOST, None, box), box, target))
        is_all = wanted.nbytes == count_of(box) * self.layout.slot_nbytes and wanted.dtype == slots.dtype
        is_alike = is_all and slots.is_packed("C") and wanted.is_packed("C")
        return wanted.memory[wanted.offset :][: wanted.nbytes] if is_alike else None

    def _decode(self, lane: Lane, box: Box, records: Records, into: Array) -> Array:
        """Return a slot for each chunk of the box, on the lane's device, with those of the records decoded."""
        (recipe, numbers, sizes, fill_at), slot_nbytes = records, self.layout.slot_nbytes
        is_stored_as_it_is = recipe.container == PLAIN and not recipe.all_filters
        if (
            into is not None
            and is_stored_as_it_is
            and (sizes == slot_nbytes).all()
            and np.array_equal(numbers, range(count_of(box)))
        ):
            fill_at(0, into)
            return into
        table, source = ChunkTable.of_sizes(np.full(len(sizes), recipe.chunk_size), sizes), pipeline.Source(fill_at)
        decoded = pipeline.decode_scattered(
            lane, recipe, table, source, numbers * slot_nbytes, count_of(box) * slot_nbytes, into
        )
        if damaged := numbers[decoded.damaged()].tolist():
            self._blame_chunk(place_in(box, damaged[0]), "fails its checksum, or does not decode to its size")
        return decoded.data


def place_in(box: Box, number: int) -> Shape:
    return tuple(axis[at] for axis, at in zip(box, np.unravel_index(number, shape_of(box)), strict=True))
