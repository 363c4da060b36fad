"""Repairing: checking every byte of a dataset, and writing again what the valid files prove."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.errors import DamageError
from shardpress.formats.dataset.faults import Fault
from shardpress.formats.dataset.shard_reader import ShardReader
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.index import Index
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import RepairReport
from shardpress.operations.damage import Inventory, summarise
from shardpress.untrusted import require


def _repair_shard(storage: Storage, shard: Shard, lane: Lane) -> tuple[list[str], list[Fault]]:
    """Return the files that were written again, and the faults that remain."""
    reader = ShardReader(storage, shard)
    faults = reader.check(lane)
    harmless = [fault.file for fault in faults if not fault.lost]
    for name in harmless:
        assert reader.index
        data = _reframed(storage, name, reader.index) if name == shard.file else reader.rebuilt_index
        storage.like(shard.file).replace(name, data)
    return harmless, [fault for fault in faults if fault.lost]


def _reframed(storage: Storage, name: str, index: Index) -> bytes:
    """Return the shard, whose records are whole, with the bytes around them as the index has them."""
    with storage.open(name) as file:
        records = file.read(index.chunks.stored_size, len(index.head))
    require(len(records) == index.chunks.stored_size, f"{name} could not be read again")
    return b"".join([index.head, records, index.tail])


class RepairPlan(Plan):
    def __init__(self, storage: Storage, context: JobContext) -> None:
        context.is_distant = storage.filesystem.is_distant
        self._inventory = inventory = Inventory.of(storage, None, context)
        self.nbytes, self.codecs = sum(shard.size for shard in inventory.shards), inventory.manifest.root.codecs

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        storage, shards = self._inventory.manifest.storage, self._inventory.shards
        return len(shards), (partial(_repair_shard, storage, shard) for shard in shards)

    def finish(self, results: list[Any], context: JobContext) -> RepairReport:
        manifest = self._inventory.manifest
        repaired, faults = [name for names, _ in results for name in names], [f for _, own in results for f in own]
        if faults or manifest.faults:
            manifest.raise_if_replaced()
        for fault in self._inventory.faults:
            if fault in manifest.faults.values() and manifest.rewrite(fault.file):
                repaired.append(fault.file)
            else:
                faults.append(fault)
        for folder in {name.rpartition("/")[0] for name in repaired}:
            manifest.storage.sync(folder)
        report = RepairReport(
            dataset=manifest.storage.location,
            entries=manifest.snapshot.entry_count,
            size=manifest.snapshot.size,
            lossy=manifest.root.lossy,
            ok=not faults,
            repaired=sorted(repaired),
            damage=self._inventory.assess(faults),
            **context.summary(),
        )
        if faults:
            raise DamageError(f"{report.dataset!r} is beyond repair in part: {summarise(report.damage)}", report)
        return report
