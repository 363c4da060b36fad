"""What an append adds to a snapshot. Only the pages around the new names are read."""

from bisect import bisect_left

from shardpress.errors import DamageError, StorageError, UsageError
from shardpress.formats.dataset.entries import ARRAY, DEFAULT_FILE_MODE, FOLDER, TREE, Entry, tree_among
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.pages.page import Node
from shardpress.formats.dataset.tree.merging import merged
from shardpress.formats.dataset.tree.nodes import LONE_NAME, TREE_NAME


def additions(base: Manifest, new: EntryTable) -> EntryTable:
    """Return the entries to put in, sorted. A folder that is there already takes new ones in, and stays as it is."""
    old = _entries_near(base, new)
    if trees := _joined_trees(old, new):
        old, new = old[~old.are(TREE)], EntryTable.concatenated([new[~new.are(TREE)], EntryTable.of([trees])])
    rows = old.rows_named(new.names)
    shared = zip(new[rows >= 0], old[rows[rows >= 0]], strict=True)
    taken = next((entry for entry, other in shared if entry.attrs or {entry.kind, other.kind} != {FOLDER}), None)
    if taken or (rows.size and rows.min() >= 0):
        name = (taken or new.entry(0)).name
        raise StorageError(f"{base.storage.location!r} already has an entry {name!r}; --append adds only new names")
    new = new[rows < 0]
    try:
        EntryTable.concatenated([old, new]).folders  # noqa: B018
    except DamageError as error:  # no reader would take it
        raise UsageError(f"these sources cannot be stored together: {error}") from None
    return new[new.names.order()] if trees else new


def _entries_near(base: Manifest, new: EntryTable) -> EntryTable:
    """Load the pages that may hold a new name, a folder above one, or an entry below a new file."""

    def is_near(node: Node) -> bool:
        first, low = bisect_left(keys, node.low or ""), node.low or ""
        has_key = first < len(keys) and (node.stop is None or keys[first] < node.stop)
        return has_key or any(low[:length] in files for length in range(1, len(low)))

    files = set(new.names[~new.are(FOLDER)].tolist())
    keys = sorted(files.union(new.folders, [TREE_NAME, LONE_NAME] if new.are(ARRAY, TREE).any() else []))
    return base.entry_table(wanted=is_near)


def _joined_trees(old: EntryTable, new: EntryTable) -> Entry | None:
    """Merge the two trees into one entry, or return None unless both sides have arrays."""
    arrays = ({entry.name: entry for entry in side[side.are(ARRAY, TREE)]} for side in (old, new))
    old_tree, new_tree = (tree_among(own.get) for own in arrays)
    if old_tree is None or new_tree is None:
        return None
    mtime_ns, joined = max(entry.mtime_ns for entry in new), merged(old_tree, new_tree)
    return Entry(TREE_NAME, TREE, 0, DEFAULT_FILE_MODE, mtime_ns, tree=joined)
