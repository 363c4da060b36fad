"""Writing a Zarr store: tasks for runs of whole shards, and then the metadata."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from shardpress.arrays.blocks import checked_chunks, view_of_block
from shardpress.arrays.interchange import is_dask_array
from shardpress.arrays.layout import Layout
from shardpress.arrays.view import Box, Shape, shape_of, whole
from shardpress.cuda.device import HOST
from shardpress.engine.context import JobContext
from shardpress.errors import CancelledError, UsageError
from shardpress.formats.chunked.boxes import Placed, cut
from shardpress.formats.zarr.contents import Contents, block_of
from shardpress.formats.zarr.drafts import drafting
from shardpress.formats.zarr.hierarchy import METADATA, check_parents, update_parents
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.shapes import task_shape
from shardpress.formats.zarr.shard_writer import ShardWriter
from shardpress.jobs.array_plan import ArrayPlan, LazyWork, TaskGroup
from shardpress.jobs.reports import ZarrWriteReport

GroupOfParts = Callable[[Box, list[Placed]], TaskGroup]
"""Makes the tasks that write a box, given parts which cover it and lie on one device."""


class ZarrPlan(ArrayPlan):
    nbytes: int
    can_finish_twice = False

    def __init__(
        self, contents: Contents, location: Location, codec: str, overwrite: bool, is_group: bool, context: JobContext
    ) -> None:
        super().__init__()
        self._contents, self._location, self._codec = contents, location, codec
        self._overwrite, self._is_group, self._drafting = overwrite, is_group, ExitStack()
        self.nbytes = sum(source.layout.nbytes for source in contents.sources)
        check_parents(location)

    def prepare(self) -> None:
        self._draft = self._drafting.enter_context(drafting(self._location.objects, self._overwrite))
        for source in self._contents.sources:
            writer, box = ShardWriter(self._draft.objects.under(source.path), source.layout), whole(source.layout.shape)
            if source.layout.nbytes and is_dask_array(source.data):
                shard, nbytes = source.layout.shard_shape, source.layout.dtype.itemsize
                self.lazy.append(lazy_work(partial(_group, writer), source.data, source.what, box, shard, nbytes))
            elif source.layout.nbytes:
                self.groups.append(_group(writer, box, [Placed(box, source.data)]))

    def finish(self, results: list[Any], context: JobContext) -> ZarrWriteReport:
        contents, sizes = self._contents, [size for result in results for size in result]
        context.tracker.pass_last_stop()
        with self._drafting:
            documents = contents.documents()
            for warning in self._draft.commit(documents, len(sizes)):
                context.warn(warning)
        update_parents(self._location, self._is_group)
        by_stock = [key for key in contents.values if key.rpartition("/")[2] != METADATA]
        context.notes.devices |= {HOST.label} if by_stock else set()
        summary = context.summary()
        why = "on the CPU, since its items have no fixed size"
        summary["warnings"] += [f"stock zarr wrote {name!r} {why}" for name in contents.stock_sizes]
        size = self.nbytes + sum(contents.stock_sizes.values())
        stored_size = sum(sizes) + sum(map(len, documents.values()))
        summary["lossy"] = any(source.layout.recipe.codec.lossy for source in contents.sources)
        entries, shards = len(contents.marks), len(sizes) + len(by_stock)
        return write_report(self._location, entries, self._codec, shards, size, stored_size, summary)

    def abandon(self) -> None:
        with suppress(CancelledError), self._drafting:
            raise CancelledError  # on which the draft removes itself


def write_report(
    location: Location, entries: int, codec: str, shards: int, size: int, stored_size: int, summary: dict[str, Any]
) -> ZarrWriteReport:
    shown = location.objects.shown()
    return ZarrWriteReport(
        dataset=shown,
        store=shown,
        entries=entries,
        codec=codec,
        shards=shards,
        size=size,
        stored_size=stored_size,
        ratio=size / stored_size if stored_size else 1.0,
        **summary,
    )


def lazy_work(group: GroupOfParts, array: Any, what: str, box: Box, shard: Shape, item_nbytes: int) -> LazyWork:
    """Plan the write of a Dask array to a box of a stored one.

    Each part takes the blocks that touch its shards as they are, so no shard has two writers or is rechunked.
    """
    grid, origin = Layout(array.dtype, shape_of(box), blocks=checked_chunks(array, what)), [axis.start for axis in box]
    needs = []
    for own in cut(box, task_shape(shape_of(box), block_of(array), shard, item_nbytes), shard):
        blocks = list(grid.blocks_touched(_moved(own, [-start for start in origin])))
        needs.append(((own, [_moved(block.box, origin) for block in blocks]), [block.place for block in blocks]))
    return LazyWork(array, partial(_write_blocks, group, array.dtype, what), needs)


def _moved(box: Box, steps: list[int]) -> Box:
    return tuple(range(axis.start + step, axis.stop + step) for axis, step in zip(box, steps, strict=True))


def _group(writer: ShardWriter, box: Box, parts: list[Placed]) -> TaskGroup:
    return TaskGroup(parts[0].view.device, partial(writer.tasks, box, parts))


def _write_blocks(group: GroupOfParts, dtype: Any, what: str, part: tuple[Box, list[Box]], *values: Any) -> TaskGroup:
    box, blocks = part
    parts = [
        Placed(block, view_of_block(value, shape_of(block), dtype, what))
        for block, value in zip(blocks, values, strict=True)
    ]
    device, *others = {part.view.device for part in parts}
    if others:
        raise UsageError(f"the array has blocks both on {device.label} and on {others[0].label}; move them to one")
    return group(box, parts)
