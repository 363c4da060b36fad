"""From a job's entries and shards to a committed dataset: a new one, or the old one grown."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardpress.engine.auto import Auto
from shardpress.engine.context import JobContext
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError, StorageError, UsageError
from shardpress.formats.dataset import layout, paging
from shardpress.formats.dataset.entry_pages import check_readable
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.manifest import Manifest, was_committed_by
from shardpress.formats.dataset.root import Root, Total
from shardpress.formats.dataset.shard_writer import Written
from shardpress.formats.dataset.shards import Shard
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import CompressReport
from shardpress.operations.compress.appending import joined_entries
from shardpress.operations.compress.destination import Destination

MAX_SHARDS = 10**7


class WritePlan(Plan):
    """A job that writes shards. They are numbered from `_first_shard`, and their bytes lie from `_first_offset`."""

    def __init__(self, destination: Destination, context: JobContext) -> None:
        super().__init__()
        self._destination, self._options, self._job_id = destination, destination.options, context.job_id
        self.codecs = [] if isinstance(self._options.method.template, Auto) else [self._options.method.name]
        base = self._base()
        self._first_shard, self._first_offset = (len(list(base.shards())), base.root.size) if base else (0, 0)

    def prepare(self) -> None:
        self._destination.prepare()

    def abandon(self) -> None:
        """Clean up after a failure. Finished shards stay for the next run, unless another job has made them useless."""
        self._destination.withdraw()
        if self._destination.has_new_root() and not was_committed_by(self._destination.storage, self._job_id):
            self._destination.finalise()
            raise self._destination.lost_race()

    def _check_names(self, entries: EntryTable) -> None:
        attrs = self._options.entry_attrs
        if unknown := attrs.keys() - set(entries.names[entries.names.among(attrs)].tolist()):
            raise UsageError(f"entry_attrs names {min(unknown)!r}, which is not among the sources")
        if base := self._base():
            entries = joined_entries(base, entries)
        try:
            entries.folders  # noqa: B018
            check_readable(entries[np.array(entries.rows_with("array", "tree", "attrs"), int)])
        except DamageError as error:  # no reader would take it
            raise UsageError(f"these sources cannot be stored together: {error}") from None

    def _commit(self, entries: EntryTable, written: list[Written], work: str, context: JobContext) -> CompressReport:
        """Write the pages and commit the root. It may be called again, if the first call was killed."""
        written = sorted(written, key=lambda item: item.shard.offset)
        shards = [item.shard for item in written]
        try:
            self._destination.raise_if_lost_race()
            root = self._write_pages(entries, written, work)
            context.tracker.pass_last_stop()
            self._destination.commit(root, shards)
        except StorageError:
            if not was_committed_by(self._destination.storage, self._job_id):
                raise
        self._destination.finalise()
        kept = sum(item.was_kept for item in written)
        lossy = any(item.recipe.codec.lossy for item in written)
        return report_on(self._destination, len(entries), shards, context, lossy=lossy, kept_shards=kept)

    def _base(self) -> Manifest | None:
        """Read the manifest that an append builds on. It is not kept, or it would travel with the plan."""
        grows = self._options.append and self._destination.holds_dataset
        return Manifest(self._destination.storage) if grows else None

    def _write_pages(self, entries: EntryTable, written: Sequence[Written], work: str) -> Root:
        storage, generation, base = self._destination.storage, self._destination.generation, self._base()
        shards = [*(base.shards() if base else []), *(item.shard for item in written)]
        totals, template = _totals_by_recipe(base.root if base else None, written), self._options.method.template
        return Root(
            generation=generation,
            attrs=(base.root.attrs if base else {}) | self._options.attrs,
            size=shards[-1].end,
            stored_size=sum(shard.stored_size for shard in shards),
            recipes=list(totals),
            entry_pages=paging.write_entry_pages(
                storage, generation, joined_entries(base, entries) if base else entries
            ),
            shard_pages=paging.write_shard_pages(storage, generation, shards),
            job=self._job_id,
            work=work,
            origin=base.origin if base else "",
            prefer=base.root.prefer if base else template.prefer if isinstance(template, Auto) else "",
            totals=None if base and base.root.totals is None else list(totals.values()),
        )


def check_shard_count(count: int) -> None:
    if count > MAX_SHARDS:
        raise UsageError(f"that would make more than {MAX_SHARDS} shards; use a larger shard size, or larger blocks")


def _totals_by_recipe(old: Root | None, written: Sequence[Written]) -> dict[Recipe, Total]:
    """Add up the old and new shards for each recipe, in the order of the recipes' first use."""
    totals = dict(zip(old.recipes, old.totals or [Total()] * len(old.recipes), strict=True)) if old else {}
    for shard, recipe, _ in written:
        shards, size, stored_size = totals.get(recipe, Total())
        totals[recipe] = Total(shards + 1, size + shard.size, stored_size + shard.stored_size)
    return totals


def report_on(
    destination: Destination, entries: int, shards: list[Shard], context: JobContext, *, lossy: bool, **facts: Any
) -> CompressReport:
    storage, method = destination.storage, destination.options.method
    size, stored_size = sum(shard.size for shard in shards), sum(shard.stored_size for shard in shards)
    bounded = method.lossy_codec if lossy else None
    return CompressReport(
        dataset=storage.location,
        entries=entries,
        size=size,
        codec=method.name,
        shards=len(shards),
        stored_size=stored_size,
        ratio=size / max(stored_size, 1),
        lossy=bool(bounded),
        error_bound=bounded.error_bound if bounded else None,
        relative_error=bounded.relative_error if bounded else None,
        **facts,
        **storage.filesystem.privacy_of(storage.path_of(layout.ROOT)),
        **context.summary(),
    )
