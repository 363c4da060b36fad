"""From a job's entries and shards to a commit: a new dataset, an append or a snapshot."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from shardpress.codecs.grid import Grid
from shardpress.engine.auto import AUTO
from shardpress.engine.bounds import Bound
from shardpress.engine.context import JobContext
from shardpress.engine.method import lossy_codec_of
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError, UsageError
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.extents import shifted
from shardpress.formats.dataset.manifest import consistently
from shardpress.formats.dataset.pages.entries import check_readable
from shardpress.formats.dataset.shard_writer import Written
from shardpress.formats.dataset.shards import Shard
from shardpress.jobs.endings import Ending
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import CompressReport
from shardpress.operations.commit.appending import additions
from shardpress.operations.commit.change import Change
from shardpress.operations.compress.destination import Destination

MAX_SHARDS = 10**7


class WritePlan(Plan):
    """A job that writes shards. Their offsets count from 0, until the commit gives them their place in the stream."""

    _own_offset = 0
    """From which offset the entries' extents are in those shards. Lower ones are in the dataset already."""

    def __init__(self, destination: Destination, sources_digest: str = "") -> None:
        super().__init__()
        self._destination, self._options, self._sources_digest = destination, destination.options, sources_digest
        self.codecs = [] if self._options.leading_method.name == AUTO else self._options.method.codecs

    def prepare(self) -> None:
        self._destination.prepare()

    def abandon(self) -> None:
        """Clean up after a failure. Finished shards stay for the next run, unless another job has made them useless."""
        self._destination.withdraw()
        self._destination.raise_if_lost_race()

    def _check_names(self, entries: EntryTable) -> None:
        attrs = self._options.entry_attrs
        if unknown := attrs.keys() - set(entries.names[entries.names.among(attrs)].tolist()):
            raise UsageError(f"entry_attrs names {min(unknown)!r}, which is not among the sources")
        try:
            entries.folders  # noqa: B018
            check_readable(entries[np.array(entries.rows_with("array", "tree", "attrs"), int)])
        except DamageError as error:  # no reader would take it
            raise UsageError(f"these sources cannot be stored together: {error}") from None
        if self._destination.has_base and self._options.append:
            consistently(self._destination.storage, lambda base: additions(base, entries))
        elif self._destination.has_base:
            self._destination.parent_in(self._sources_digest)

    def _with_attrs(self, entries: EntryTable) -> EntryTable:
        attrs, details = self._options.entry_attrs, entries.details.copy()
        for row in np.flatnonzero(entries.names.among(attrs)).tolist():
            details[row] = (details[row] or {}) | {"attrs": attrs[entries.names.name(row)]}
        return EntryTable(entries.names, entries.rows, details)

    def _commit(self, entries: EntryTable, written: list[Written], work: str, context: JobContext) -> CompressReport:
        """Commit the entries and the shards. It may be called again, if the first call was killed."""
        written, options = sorted(written, key=lambda item: item.shard.offset), self._options

        def build(change: Change) -> None:
            base, template = change.base, options.leading_method.template
            parent = self._destination.parent_in(self._sources_digest, base) if base and options.snapshot else None
            start = self._add_shards(change, [item for item in written if item.shard.size or not base])
            placed = shifted(entries, self._own_offset, start)
            if options.snapshot:
                change.add_snapshot(options.snapshot, placed, options.attrs, self._sources_digest, parent)
            else:
                change.add_entries(additions(base, placed) if base else placed, options.attrs)
            change.update(work=work)
            if not base:
                change.update(prefer=getattr(template, "prefer", ""), by_default=options.is_default)

        def foresee() -> Ending:
            return self._ending_for(report_on(self._destination, entries, shards, context, **facts))

        shards = [item.shard for item in written]
        facts: dict[str, Any] = {"kept_shards": sum(item.was_kept for item in written)}
        facts |= {"recipes": {item.recipe for item in written}}
        self._destination.commit(build, foresee, context)
        facts |= self._destination.privacy()
        if isinstance(ending := foresee(), BaseException):
            raise ending
        assert isinstance(ending, CompressReport)
        return ending

    def _ending_for(self, report: CompressReport) -> Ending:
        """Complete the report of the commit, or put it into an error."""
        return report

    def _add_shards(self, change: Change, written: Sequence[Written]) -> int:
        return change.add_shards(written)


def check_shard_count(count: int) -> None:
    if count > MAX_SHARDS:
        raise UsageError(f"that would make more than {MAX_SHARDS} shards; use a larger shard size, or larger blocks")


def report_on(
    destination: Destination,
    entries: EntryTable,
    shards: list[Shard],
    context: JobContext,
    *,
    recipes: Collection[Recipe],
    **facts: Any,
) -> CompressReport:
    """Describe a job whose shards have those recipes. Of several bounds, it gives the loosest of each kind."""
    storage, method = destination.storage, destination.options.leading_method
    size, stored_size = int(entries.sizes.sum()), sum(shard.stored_size for shard in shards)
    codecs = list(filter(None, map(lossy_codec_of, recipes))) if method.lossy_codec else []
    bounds = [method.bounds.shared] if codecs and method.bounds.is_fixed else list(map(Bound.of_codec, codecs))
    return CompressReport(
        dataset=storage.location,
        entries=len(entries),
        size=size,
        codec=Grid.name if method.may_pick_grid and any(isinstance(own, Grid) for own in codecs) else method.name,
        shards=len(shards),
        stored_size=stored_size,
        ratio=size / max(stored_size, 1),
        lossy=bool(codecs),
        error_bound=max((bound.error_bound for bound in bounds if bound.error_bound), default=None),
        relative_error=max((bound.relative_error for bound in bounds if bound.relative_error), default=None),
        snapshot=destination.options.snapshot,
        **facts,
        **context.summary(),
    )
