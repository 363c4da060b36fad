"""From faults in a dataset's files to the entries that they cost."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from shardpress.display import some_of
from shardpress.engine.context import DECODING_SPEEDUP, JobContext
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.extents import Extents
from shardpress.formats.dataset.faults import Fault, reporting_faults
from shardpress.formats.dataset.manifest import Manifest, consistently
from shardpress.formats.dataset.pages.page import Page
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.ranges import Ranges
from shardpress.jobs.reports import Damage, LostRange
from shardpress.operations.usage import leaves_of, unheld


class Inventory:
    """What a check of a dataset goes through: all of it, or just what one snapshot needs."""

    def __init__(self, manifest: Manifest, is_of_all: bool, context: JobContext) -> None:
        context.expect(manifest.snapshot.size // DECODING_SPEEDUP)
        self.manifest, self.is_of_all = manifest, is_of_all
        self.entries, self.shards = manifest.entry_table(skip_lost=True), manifest.shards(skip_lost=True)
        extents = Extents.of(self.entries)
        others = manifest.snapshots(skip_lost=True)[:-1] if is_of_all else []
        self._pages = {
            other.name: [leaf.page for leaf in leaves_of(manifest, [other], skip_lost=True)] for other in others
        }
        self._used: dict[Page, Ranges] = {
            leaf.page: Extents.of(manifest.load_entries(leaf, skip_lost=True)).ranges()
            for leaf in leaves_of(manifest, others, skip_lost=True)
        }
        manifest.check_copies(of_all_snapshots=is_of_all)
        used = Ranges.union(extents.ranges(), *self._used.values())
        self.faults = [*manifest.faults.values(), *unheld(manifest, self.shards, used)]
        if not is_of_all:
            self.shards = [shard for shard, _ in extents.by_shard(self.shards)]

    @classmethod
    def of(cls, storage: Storage, at: str | None, context: JobContext) -> Self:
        """Take stock of the snapshot `at`, or without one of the whole dataset."""
        with reporting_faults():
            return consistently(storage, lambda manifest: cls(manifest, at is None, context), at)

    def assess(self, faults: Sequence[Fault]) -> list[Damage]:
        """Find what the faults cost, of the snapshot's entries and of the other snapshots."""

        def meets(used: Ranges, lost: Ranges) -> bool:
            return bool(used.nbytes_in(lost.bounds[::2], np.diff(lost.bounds)[::2]).any())

        def snapshots_hurt_by(fault: Fault) -> list[str]:
            lost, stem = Ranges.of(fault.lost), fault.file.partition(".")[0]
            unlisted = (
                name
                for name, pages in self._pages.items()
                if fault.loses_entries and any(page.file.startswith(stem) for page in pages)
            )
            return [*(name for name, used in hurt.items() if meets(used, lost)), *unlisted]

        all_lost = Ranges.of(lost for fault in faults for lost in fault.lost)
        gone = {page: used & all_lost for page, used in self._used.items() if meets(used, all_lost)}
        hurt = {
            name: own
            for name, pages in self._pages.items()
            if (own := Ranges.union(*filter(None, map(gone.get, pages))))
        }
        faults = _by_file(faults)
        pairs = zip(assess(faults, self.entries), faults, strict=True)
        return [replace(damage, snapshots=snapshots_hurt_by(fault)) for damage, fault in pairs]


def assess(faults: Sequence[Fault], entries: EntryTable) -> list[Damage]:
    """Find what the faults cost, of those entries."""
    if not faults:
        return []
    damage, extents = [], Extents.of(entries)
    extents = extents[
        Ranges.of(lost for fault in faults for lost in fault.lost).nbytes_in(extents.offsets, extents.sizes) > 0
    ]
    for fault in _by_file(faults):
        parts: dict[str, list[range]] = {}
        for own in map(extents.within, Ranges.of(fault.lost)):
            for name, span in zip(entries.names[own.rows].tolist(), own.spans(), strict=True):
                parts.setdefault(name, []).append(span)
        ranges = [LostRange(name, span.start, span.stop) for name in sorted(parts) for span in _joined(parts[name])]
        damage.append(Damage(fault.file, fault.problem, sorted(parts), fault.loses_entries, ranges))
    return damage


def _by_file(faults: Sequence[Fault]) -> list[Fault]:
    """Sort the faults, and join those of one shard. A base's are found again with each of its deltas."""
    joined: list[Fault] = []
    for fault in sorted(faults, key=lambda fault: (fault.file, fault.lost[0].start if fault.lost else 0)):
        if joined and joined[-1].file == fault.file and fault.file.startswith(layout.SHARDS):
            fault = joined[-1]._replace(lost=[*joined.pop().lost, *fault.lost])
        joined.append(fault)
    return joined


def _joined(ranges: Iterable[range]) -> list[range]:
    """Join neighbouring ranges, so that the result does not depend on the batches in which they were found."""
    joined: list[range] = []
    for part in sorted(ranges, key=lambda part: part.start):
        joined.append(range(joined.pop().start if joined and joined[-1].stop == part.start else part.start, part.stop))
    return joined


def summarise(damage: Sequence[Damage]) -> str:
    """Describe the damage in one line, led by the file that costs most."""
    worst = max(damage, key=lambda item: (item.loses_unlisted_entries, len(item.entries), len(item.snapshots)))
    others = f" (and {len(damage) - 1} more files)" if len(damage) > 1 else ""
    names = sorted({name for item in damage for name in item.entries})
    costs = ["some entries cannot be listed"] if worst.loses_unlisted_entries else []
    if names:
        costs.append(f"entries affected: {some_of(names)}")
    if snapshots := list(dict.fromkeys(name for item in damage for name in item.snapshots)):
        costs.append(f"earlier snapshots affected: {some_of(snapshots)}")
    cost = "; ".join(costs) or "every entry can still be read; run repair"
    return f"{worst.file}{others} is damaged: {worst.problem}; {cost}"
