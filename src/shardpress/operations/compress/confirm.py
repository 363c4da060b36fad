"""A compression that an identical job has finished. People delete sources on its word, so it compares the bytes."""

from collections.abc import Iterator
from typing import Any

from shardpress.display import some_of
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.errors import DamageError, StorageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.shards import files_of
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import CompressReport
from shardpress.operations.comparing import Comparison
from shardpress.operations.compress.assembly import report_on
from shardpress.operations.compress.destination import Destination
from shardpress.sources.table import SourceTable


class ConfirmPlan(Plan):
    def __init__(self, destination: Destination, sources: SourceTable) -> None:
        self._destination, self._entries = destination, sources.as_entries()
        manifest = Manifest(destination.storage)
        manifest.check_copies(of_all_snapshots=False)
        entries = manifest.entry_table(skip_lost=True)
        self._comparison = Comparison(sources, entries, entries.rows_named(sources.names))
        shards, self._faults = manifest.shards(skip_lost=True), list(manifest.faults.values())
        if destination.options.append:
            shards = [shard for shard, _ in self._comparison.extents.by_shard(shards)]
        self._shards, self._files = shards, [layout.ROOT, *manifest.pages.digests, *files_of(shards)]
        self.nbytes, self.codecs = sum(shard.size for shard in shards), manifest.root.codecs
        self._recipes = manifest.root.recipes

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        return self._comparison.tasks(self._destination.storage, self._shards)

    def finish(self, results: list[Any], context: JobContext) -> CompressReport:
        destination, appends = self._destination, self._destination.options.append
        destination.raise_if_lost_race()
        if faults := [*self._faults, *(fault for faults, _ in results for fault in faults)]:
            hint = "run repair" if appends else "run repair, or use --overwrite to write it again"
            raise DamageError(f"{destination.storage.location!r} holds this job's dataset, but {faults[0]}; {hint}")
        if differing := sorted({name for _, names in results for name in names}):
            change = f"{some_of(differing)} changed since then, though no size or time did"
            hint = "" if appends else "; use --overwrite to replace it"
            raise StorageError(f"{destination.storage.location!r} already holds this job's dataset, but {change}{hint}")
        destination.clean_up()  # that job may have been killed before it had cleaned up
        for name in self._files:  # the job that wrote them may have left them more open than its sources
            destination.storage.narrow(name)
        facts: dict[str, Any] = {"kept_shards": len(self._shards), "was_done": True} | destination.privacy()
        return report_on(destination, self._entries, self._shards, context, recipes=self._recipes, **facts)
