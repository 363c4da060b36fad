"""Appending to a Zarr store, or writing a region of it: tasks for the shards that change, and an append's commit."""

import posixpath
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import Any

from shardpress.arrays.interchange import is_dask_array
from shardpress.arrays.view import Box, View
from shardpress.cuda.device import HOST
from shardpress.engine.context import JobContext
from shardpress.errors import StorageError, UsageError
from shardpress.formats.chunked.boxes import Placed, cells_under, count_of
from shardpress.formats.zarr.leases import SHARED, SOLE, leased
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.numbers.settings import PREDICTED, settings_of
from shardpress.formats.zarr.turns import is_local, shared_turn, sole_turn
from shardpress.formats.zarr.updates import journal
from shardpress.formats.zarr.updates.appends import Append, append_to
from shardpress.formats.zarr.updates.casts import cast_exactly, check_cast
from shardpress.formats.zarr.updates.changes import Change, Update, stored_format
from shardpress.formats.zarr.updates.guards import Guard, guard_for
from shardpress.formats.zarr.updates.shard_patcher import ShardPatcher, is_aligned
from shardpress.formats.zarr.whole_arrays import shard_shape_of
from shardpress.jobs.array_plan import ArrayPlan, TaskGroup
from shardpress.jobs.reports import ZarrWriteReport
from shardpress.operations.write_zarr import lazy_work, write_report
from shardpress.storage.folder import Folder
from shardpress.storage.paths import parents_of


class UpdatePlan(ArrayPlan):
    """The plan that appends to a Zarr store, or writes a region of it.

    It looks at the store only once it has its turn, since an earlier append may still be moving the end.
    """

    nbytes = 0
    can_finish_twice = False

    def __init__(self, location: Location, members: Sequence[str], describe: Callable[[Location], Update]) -> None:
        """`members` names the variables of a dataset, and is empty for a bare array."""
        super().__init__()
        self._location, self._members, self._describe, self._held = location, members, describe, ExitStack()
        stored_format(location)
        if not location.root.filesystem.can_delete:
            raise StorageError(
                f"{location.objects.shown()!r} cannot be changed, since the store cannot replace objects"
            )

    def abandon(self) -> None:
        self._held.close()

    def _plan(self) -> list[Change]:
        """Return the changes that have any items."""
        self._update = update = self._describe(self._location)
        self.groups, self.lazy, self._by_stock = [], [], dict[str, str]()
        for change in update.changes:
            check_cast(change.data.dtype, change.array.dtype, change.what)
        self.nbytes = sum(count_of(change.box) * change.array.dtype.itemsize for change in update.changes)
        return [change for change in update.changes if count_of(change.box)]

    def _add(self, change: Change, destination: Folder, guard: Guard) -> None:
        patcher = ShardPatcher.of(change, self._location.objects.under(change.name), destination, guard)
        if patcher.why_stock:
            self._by_stock[change.what] = patcher.why_stock
        self._update.warnings += _costs_of_rewriting(change, is_by_stock=bool(patcher.why_stock))
        group = partial(_cast_and_write, patcher, change.array.dtype, change.what)
        if is_dask_array(change.data):
            self.lazy.append(lazy_work(group, change.data, change.what, change.box, patcher.shard, patcher.item_nbytes))
        elif isinstance(change.data, View):
            self.groups.append(group(change.box, [Placed(change.box, change.data)]))
        else:
            self.groups.append(TaskGroup(HOST, partial(patcher.tasks, change.box, [(change.box, change.data)])))

    def _report(self, sizes: list[int], metadata_nbytes: int, context: JobContext) -> ZarrWriteReport:
        changes = self._update.changes
        for warning in self._update.warnings:
            context.warn(warning)
        for what, why in self._by_stock.items():
            context.warn(f"stock zarr wrote {what} on the CPU, since {why}")
            context.notes.devices.add(HOST.label)
        codecs = "+".join(sorted({_compressor_of(change.array) for change in changes}))
        stored_size = sum(sizes) + metadata_nbytes
        is_lossy = any((settings := settings_of(change.array)) and settings.is_lossy for change in changes)
        summary = context.summary() | {"lossy": is_lossy}
        return write_report(self._location, len(changes), codecs, len(sizes), self.nbytes, stored_size, summary)


class AppendPlan(UpdatePlan):
    def prepare(self) -> None:
        self._held.close()  # since it is called again after a transient error
        self._held.enter_context(sole_turn(self._location.objects, self._members))
        self._check_lease = self._held.enter_context(leased(self._location.objects, SOLE))
        was_undone = journal.recover(self._location)
        changes = self._plan()
        self._update.warnings += ["an earlier append had not finished, and was undone"] * was_undone
        self._append: Append = append_to(self._update, is_dataset=bool(self._members))
        self._held.callback(self._append.close)
        self._append.begin()
        for change in changes:
            self._add(change, self._append.destination(change), Guard())

    def finish(self, results: list[Any], context: JobContext) -> ZarrWriteReport:
        sizes = [size for result in results for size in result]
        context.tracker.pass_last_stop()
        with self._held:
            self._check_lease()
            metadata_nbytes = self._append.commit(len(sizes))
        return self._report(sizes, metadata_nbytes, context)


class RegionPlan(UpdatePlan):
    def __init__(
        self, location: Location, members: Sequence[str], describe: Callable[[Location], Update], safe_chunks: bool
    ) -> None:
        super().__init__(location, members, describe)
        self._safe_chunks = safe_chunks

    def prepare(self) -> None:
        objects = self._location.objects
        self._held.close()  # since it is called again after a transient error
        self._held.enter_context(shared_turn(objects, self._members))
        self._check_lease = self._held.enter_context(leased(objects, SHARED))
        if journal.is_unfinished(self._location):
            raise StorageError(f"an append to {objects.shown()!r} has not finished; run it again")
        changes = self._plan()
        guard = self._guard(changes)
        for change in changes:
            self._add(change, objects.like(change.document).under(change.name), guard)

    def finish(self, results: list[Any], context: JobContext) -> ZarrWriteReport:
        with self._held:
            self._check_lease()
            self._update.check_is_as_found()
            for change in self._update.changes if is_local(self._location.objects) else ():
                for folder in _folders_of(change) if count_of(change.box) else ():
                    self._location.objects.under(change.name).sync(folder)
        return self._report([size for result in results for size in result], 0, context)

    def _guard(self, changes: list[Change]) -> Guard:
        """Return what keeps two writers of one shard from losing each other's items, or refuse without that."""
        for change in changes:
            if is_aligned(change.box, shard := shard_shape_of(change.array), change.array.shape):
                continue
            if (guard := guard_for(self._location, change.name)) or not self._safe_chunks:
                return guard or Guard()
            unit = "shards" if change.array.shards else "chunks"
            raise UsageError(
                f"the region cuts through the {unit} of {change.what}, which are {shard}, and "
                f"{self._location.objects.shown()!r} has neither locks nor conditional writes, so a writer beside "
                f"this one could be undone; write whole {unit}, or give safe_chunks=False if there is no such writer"
            )
        return Guard()


def _cast_and_write(patcher: ShardPatcher, dtype: Any, what: str, box: Box, parts: list[Placed]) -> TaskGroup:
    parts = [Placed(part.box, cast_exactly(part.view, dtype, what)) for part in parts]
    return TaskGroup(parts[0].view.device, partial(patcher.tasks, box, parts))


def _costs_of_rewriting(change: Change, is_by_stock: bool) -> list[str]:
    """Say so if some chunks will be exact, and so much larger, because they keep values that were rounded before."""
    array, settings = change.array, settings_of(change.array)
    if not settings or settings.rounding != PREDICTED:
        return []
    if not is_by_stock and is_aligned(change.box, array.chunks, array.shape):
        return []
    return [
        f"{change.what} has chunks of {array.chunks}, and those that keep old values are now stored exactly, in more "
        "room, so that none is rounded twice; write whole chunks, or start a store with codec='bitpack'"
    ]


def _folders_of(change: Change) -> set[str]:
    """Return the folders of an array in which a change makes or replaces names."""
    *outer, last = cells_under(change.box, shard_shape_of(change.array)) or [()]
    keys = map(change.array.metadata.encode_chunk_key, product(*outer, last[:1]))
    return {"", *(folder for key in keys if posixpath.dirname(key) for folder in parents_of(key))}


def _compressor_of(array: Any) -> str:
    if settings := settings_of(array):
        return settings.name
    if not array.compressors:
        return "none"
    first = array.compressors[0]
    return str(first.codec_id if array.metadata.zarr_format == 2 else first.to_dict()["name"])
