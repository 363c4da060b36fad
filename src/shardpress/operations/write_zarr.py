"""Writing a Zarr store: tasks for runs of whole shards, and then the metadata."""

from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from shardpress.arrays.blocks import checked_chunks, view_of_block
from shardpress.arrays.interchange import is_dask_array
from shardpress.arrays.layout import Block, Layout
from shardpress.arrays.view import Box, whole
from shardpress.cuda.device import HOST
from shardpress.engine.context import JobContext
from shardpress.errors import CancelledError, UsageError
from shardpress.formats.zarr.contents import Contents, Source, block_of
from shardpress.formats.zarr.drafts import drafting
from shardpress.formats.zarr.grid import Placed, cut
from shardpress.formats.zarr.hierarchy import METADATA, check_parents, update_parents
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.shapes import task_shape
from shardpress.formats.zarr.shard_writer import ShardWriter
from shardpress.jobs.array_plan import ArrayPlan, LazyWork, TaskGroup
from shardpress.jobs.reports import ZarrWriteReport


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
                self.lazy.append(_lazy_work(writer, source))
            elif source.layout.nbytes:
                self.groups.append(
                    TaskGroup(source.data.device, partial(writer.tasks, box, [Placed(box, source.data)]))
                )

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
        summary, shown = context.summary(), self._location.objects.shown()
        why = "on the CPU, since its items have no fixed size"
        summary["warnings"] += [f"stock zarr wrote {name!r} {why}" for name in contents.stock_sizes]
        size = self.nbytes + sum(contents.stock_sizes.values())
        stored_size = sum(sizes) + sum(map(len, documents.values()))
        return ZarrWriteReport(
            dataset=shown,
            store=shown,
            entries=len(contents.marks),
            codec=self._codec,
            shards=len(sizes) + len(by_stock),
            size=size,
            stored_size=stored_size,
            ratio=size / stored_size,
            **summary,
        )

    def abandon(self) -> None:
        with suppress(CancelledError), self._drafting:
            raise CancelledError  # on which the draft removes itself


def _lazy_work(writer: ShardWriter, source: Source) -> LazyWork:
    """Each part takes the blocks that touch its shards as they are, so no shard has two writers or is rechunked."""
    array, layout = source.data, source.layout
    grid = Layout(array.dtype, layout.shape, blocks=checked_chunks(array, source.what))
    cell = task_shape(layout.shape, block_of(array), layout.shard_shape, layout.dtype.itemsize)
    parts = [(box, list(grid.blocks_touched(box))) for box in cut(whole(layout.shape), cell, cell)]
    needs = [(part, [block.place for block in part[1]]) for part in parts]
    return LazyWork(array, partial(_write_blocks, writer, array.dtype, source.what), needs)


def _write_blocks(writer: ShardWriter, dtype: Any, what: str, part: tuple[Box, list[Block]], *values: Any) -> TaskGroup:
    box, blocks = part
    parts = [
        Placed(block.box, view_of_block(value, block.shape, dtype, what))
        for block, value in zip(blocks, values, strict=True)
    ]
    device, *others = {part.view.device for part in parts}
    if others:
        raise UsageError(f"the array has blocks both on {device.label} and on {others[0].label}; move them to one")
    return TaskGroup(device, partial(writer.tasks, box, parts))
