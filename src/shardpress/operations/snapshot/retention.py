"""Choosing the snapshots that `forget --keep-last` drops."""

from collections import defaultdict

from shardpress.display import some_of
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.pages.snapshots import Snapshot
from shardpress.retry import warn


def all_but_the_last(base: Manifest, count: int, across_sources: bool) -> list[Snapshot]:
    """Return all but the last `count` snapshots of each set of sources, or with `across_sources` of them all.

    Sources whose paths change every night make a set each, so that the dataset would grow unnoticed. It therefore warns
    if the sets keep it from dropping anything, or if many of them lose nothing.
    """
    snapshots = base.snapshots()
    if across_sources or len(snapshots) <= count:
        return snapshots[:-count]
    sets = defaultdict[object, list[Snapshot]](list)
    for snapshot in snapshots:
        sets[_sources_of(base, snapshot)].append(snapshot)
    dropped = [snapshot for own in sets.values() for snapshot in own[:-count]]
    if not dropped or sum(len(own) <= count for own in sets.values()) > max(count, 2):
        gone = {snapshot.name for snapshot in dropped}
        spared = some_of([snapshot.name for snapshot in snapshots[:-count] if snapshot.name not in gone])
        why = f"--keep-last counts each of the {len(sets):,} sets of sources apart"
        warn(f"kept {spared} too, since {why}; if one source only changes its name, add --across-sources")
    return dropped


def _sources_of(base: Manifest, snapshot: Snapshot) -> object:
    """Return what snapshots of the same sources share. Pipes and arrays have no paths, so their names stand in."""
    return snapshot.sources or tuple(base.entry_table(snapshot, skip_lost=True).names.tolist())
