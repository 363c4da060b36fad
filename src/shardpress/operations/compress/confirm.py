"""A compression that an identical job has finished. People delete sources on its word, so it compares the bytes."""

from collections.abc import Iterator
from typing import Any

from shardpress.display import some_of
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.errors import DamageError, StorageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.manifest import Manifest, files_of
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import CompressReport
from shardpress.operations.compress.assembly import report_on
from shardpress.operations.compress.destination import Destination
from shardpress.operations.verify import checks_of, placed_like
from shardpress.sources.table import SourceTable


class ConfirmPlan(Plan):
    def __init__(self, destination: Destination, sources: SourceTable) -> None:
        self._destination, self._entries = destination, len(sources)
        nbytes = int(sources.sizes.sum())
        manifest = Manifest(destination.storage)
        manifest.check_copies()
        entries = manifest.entry_table(skip_lost=True)
        self._sources = placed_like(sources, entries, entries.rows_named(sources.names))
        self._faults = list(manifest.faults.values())
        first_offset = manifest.root.size - nbytes  # that job may have been an append
        self._shards = [shard for shard in manifest.shards(skip_lost=True) if shard.offset >= first_offset]
        self._files = [layout.ROOT, *files_of(manifest.root, manifest.root_copy, self._shards)]
        self.nbytes, self.codecs, self._lossy = nbytes, manifest.root.codecs, manifest.root.lossy

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        return len(self._shards), checks_of(self._destination.storage, self._shards, self._sources)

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
        destination.finalise()  # that job may have been killed before it had cleaned up
        for name in self._files:  # the job that wrote them may have left them more open than its sources
            destination.storage.narrow(name)
        facts: dict[str, Any] = {"kept_shards": len(self._shards), "was_done": True}
        return report_on(destination, self._entries, self._shards, context, lossy=self._lossy, **facts)
