"""The commit of one or more parts, and the save of a single process, which has one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from shardpress.codecs.primitives.extremes import Extremes
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.extents import Extents, shifted
from shardpress.formats.dataset.shard_writer import Written
from shardpress.formats.dataset.shards import held_by
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.dataset.tree.nodes import children_of
from shardpress.formats.ranges import Ranges
from shardpress.jobs.array_plan import ArrayPlan
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import CompressReport, Report
from shardpress.operations.commit.change import Change, OutdatedError
from shardpress.operations.compress.assembly import WritePlan
from shardpress.operations.compress.destination import Destination
from shardpress.operations.compress.options import CompressOptions
from shardpress.operations.save.measuring import MeasurePlan, gauges_for
from shardpress.operations.save.part import PartPlan, SavedPart, Target
from shardpress.operations.snapshot.ledger import OWN
from shardpress.sources.arrays import Arrays


class ArrayCommit(WritePlan):
    """After `prepare`, any processes write parts to its `target`. `finish` then makes them all visible at once."""

    _own_offset = OWN

    def __init__(self, storage: Storage, options: CompressOptions, context: JobContext) -> None:
        destination = Destination(storage, options.for_arrays(), context)
        destination.refuse_if_occupied()
        destination.refuse_unexplained_files()
        super().__init__(destination)
        self.target = Target(destination.storage.strict(), destination.batch, destination.options, destination.has_base)

    def check(self, entries: EntryTable, *, holds_nothing: bool = False) -> None:
        """Refuse, before anything is written, sorted entries that could not be committed."""
        if holds_nothing:
            self._destination.refuse_replacing_with_nothing("the source holds nothing")
        self._check_names(entries)

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        """Return none, since the parts have the tasks."""
        return 0, iter(())

    def finish(self, results: list[SavedPart], context: JobContext) -> CompressReport:
        """Commit the parts, whose names must differ. It raises `OutdatedError` if bytes that they rely on are gone."""
        tables, written, end = [], list[Written](), 0
        for part in results:
            tables.append(shifted(part.entries, OWN, OWN + end))
            own = (item for item in part.written if item.shard.size or not written)
            written += [item._replace(shard=item.shard._replace(offset=item.shard.offset + end)) for item in own]
            end += sum(item.shard.size for item in part.written)
        written = [item for item in written if item.shard.size] or written
        entries = EntryTable.concatenated(tables)
        self._origins, shared = {part.origin for part in results} - {""}, Extents.of(entries)
        bases = (item.shard.base_ranges for item in written)
        self._relied_on = Ranges.union(shared[shared.offsets < OWN].ranges(), *bases)
        return self._commit(entries[entries.names.order()], written, "", context)

    def _add_shards(self, change: Change, written: Sequence[Written]) -> int:
        base = change.base
        if self._relied_on and not (
            base and self._origins == {base.root.origin} and not self._relied_on - held_by(base.shards())
        ):
            raise OutdatedError
        return super()._add_shards(change, written)


def plan_save(
    arrays: Arrays, storage: Storage, options: CompressOptions, ships: bool, context: JobContext
) -> ArrayPlan:
    """Plan the save of arrays that have their bounds. Those that are shares of a range are resolved first."""
    commit = ArrayCommit(storage, options, context)
    gauges, measured = gauges_for(arrays, options.method), dict[str, Extremes]()
    for name in list(gauges):
        context.raise_if_stopped()
        if name in arrays.views or not arrays.layouts[name].nbytes:
            gauge = gauges.pop(name)
            measured[name] = gauge.measure(arrays.views[name]) if name in arrays.views else Extremes()

    def save(others: dict[str, Extremes]) -> SavePlan:
        return SavePlan(arrays.measured(measured | others), commit, ships, context)

    return MeasurePlan(arrays, gauges, save) if gauges else save({})


class SavePlan(PartPlan):
    def __init__(self, arrays: Arrays, commit: ArrayCommit, ships: bool, context: JobContext) -> None:
        self._commit = commit
        commit.target.options.method.warn_of_unused_dtype()
        if arrays.may_name_files:
            context.warn("the source's strings are stored as strings; files are compressed from a plain list of paths")
        super().__init__(arrays, commit.target, context, ships=ships)
        commit.check(self.entries, holds_nothing=not (arrays.layouts or children_of(arrays.tree)))

    def prepare(self) -> None:
        self._commit.prepare()

    def abandon(self) -> None:
        self._commit.abandon()

    def finish(self, results: list[Any], context: JobContext) -> Report | Plan:
        if isinstance(outcome := super().finish(results, context), Plan):
            return outcome
        with suppress(OutdatedError):
            return self._commit.finish([self.saved], context)
        return self._without_dataset(context)  # another job has freed bytes that it relied on
