"""From faults in a dataset's files to the entries that they cost."""

from collections.abc import Iterable, Sequence

from shardpress.display import some_of
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.faults import Fault
from shardpress.jobs.reports import Damage, LostRange


def assess(faults: Sequence[Fault], entries: EntryTable) -> list[Damage]:
    """Find what the faults cost, of those entries."""
    if not faults:
        return []
    damage, placed = [], entries[entries.stream_order()]
    for fault in sorted(faults, key=lambda fault: fault.file):
        ranges = [
            LostRange(entry.name, max(lost.start - entry.offset, 0), min(lost.stop - entry.offset, entry.size))
            for lost in _joined(fault.lost)
            for entry in placed.within(lost)
        ]
        names = sorted({lost.entry for lost in ranges})
        damage.append(Damage(fault.file, fault.problem, names, fault.loses_entries, ranges))
    return damage


def _joined(ranges: Iterable[range]) -> list[range]:
    """Join neighbouring ranges, so that the result does not depend on the batches in which they were found."""
    joined: list[range] = []
    for part in ranges:
        joined.append(range(joined.pop().start if joined and joined[-1].stop == part.start else part.start, part.stop))
    return joined


def summarise(damage: Sequence[Damage]) -> str:
    """Describe the damage in one line, led by the file that costs most."""
    worst = max(damage, key=lambda item: (item.loses_unlisted_entries, len(item.entries)))
    others = f" (and {len(damage) - 1} more files)" if len(damage) > 1 else ""
    names = sorted({name for item in damage for name in item.entries})
    costs = ["some entries cannot be listed"] if worst.loses_unlisted_entries else []
    if names:
        costs.append(f"entries affected: {some_of(names)}")
    cost = "; ".join(costs) or "every entry can still be read; run repair"
    return f"{worst.file}{others} is damaged: {worst.problem}; {cost}"
