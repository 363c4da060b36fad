"""A compression that an identical job has finished. People delete sources on its word, so it checks the shards."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from shardpress.coordinator.assembly import report_on
from shardpress.coordinator.destination import Destination
from shardpress.coordinator.effort import Effort
from shardpress.coordinator.options import CompressOptions
from shardpress.coordinator.plan import Plan, Task
from shardpress.coordinator.reports import CompressReport
from shardpress.coordinator.verify import CheckShard
from shardpress.dataset.manifest import Manifest
from shardpress.errors import DamageError


class ConfirmPlan(Plan):
    def __init__(self, destination: Destination, options: CompressOptions, entries: int, nbytes: int) -> None:
        self._destination, self._options, self._entries = destination, options, entries
        manifest = Manifest(destination.storage)
        manifest.check_copies()
        self._faults = list(manifest.faults.values())
        first_offset = manifest.root.size - nbytes  # that job may have been an append
        self._shards = [shard for shard in manifest.shards(skip_lost=True) if shard.offset >= first_offset]
        self.nbytes, self._lossy = nbytes, manifest.root.lossy

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        return len(self._shards), (CheckShard(self._destination.storage, shard, []) for shard in self._shards)

    def finish(self, results: list[Any], effort: Effort) -> CompressReport:
        destination = self._destination
        destination.raise_if_lost_race()
        if faults := [*self._faults, *(fault for faults, _ in results for fault in faults)]:
            hint = "run verify" if self._options.append else "use --overwrite to write it again"
            raise DamageError(f"{destination.storage.location!r} holds this job's dataset, but {faults[0]}; {hint}")
        destination.settle()  # that job may have been killed before it had cleaned up
        shards = self._shards
        report = report_on(
            destination, self._options, self._entries, shards, effort, kept=len(shards), lossy=self._lossy
        )
        return dataclasses.replace(report, was_done=True)
