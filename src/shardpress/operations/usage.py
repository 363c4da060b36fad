"""Which ranges of the stream the snapshots use."""

from collections.abc import Iterable, Sequence

from shardpress.formats.dataset import layout
from shardpress.formats.dataset.faults import Fault
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.pages.page import Node
from shardpress.formats.dataset.pages.snapshots import Snapshot
from shardpress.formats.dataset.shards import Shard, held_by
from shardpress.formats.ranges import Ranges


def leaves_of(manifest: Manifest, snapshots: Iterable[Snapshot], *, skip_lost: bool = False) -> list[Node]:
    """List the pages of entries, each once, however many of the snapshots share it."""
    trees = (manifest.pages.leaves(snapshot.entry_pages, skip_lost=skip_lost) for snapshot in snapshots)
    return list({leaf.page: leaf for leaves in trees for leaf in leaves}.values())


def unheld(manifest: Manifest, shards: Sequence[Shard], used: Ranges) -> list[Fault]:
    """Find what entries use although no shard holds it, not even one on a lost page. No writer leaves that."""
    lost = Ranges.of(part for fault in manifest.faults.values() for part in fault.lost)
    missing = used - held_by(shards) - lost
    return [Fault(layout.ROOT, "its entries claim bytes that no shard holds", list(missing))] if missing else []
