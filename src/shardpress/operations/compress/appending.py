"""The entries of a dataset after an append."""

from shardpress.errors import StorageError
from shardpress.formats.dataset.entries import ARRAY, DEFAULT_FILE_MODE, FOLDER, TREE, Entry, tree_among
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.tree.merging import merged
from shardpress.formats.dataset.tree.nodes import TREE_NAME


def joined_entries(base: Manifest, new: EntryTable) -> EntryTable:
    """Return the old and new entries, sorted. A folder that is there already takes new ones in, and stays as it is."""
    old = base.entry_table()
    if trees := _joined_trees(old, new):
        old, new = old[~old.are(TREE)], EntryTable.concatenated([new[~new.are(TREE)], EntryTable.of([trees])])
    rows = old.rows_named(new.names)
    shared = zip(new[rows >= 0], old[rows[rows >= 0]], strict=True)
    taken = next((entry for entry, other in shared if entry.attrs or {entry.kind, other.kind} != {FOLDER}), None)
    if taken or rows.min() >= 0:
        name = (taken or new.entry(0)).name
        raise StorageError(f"{base.storage.location!r} already has an entry {name!r}; --append adds only new names")
    joined = EntryTable.concatenated([old, new[rows < 0]])
    return joined[joined.names.order()]


def _joined_trees(old: EntryTable, new: EntryTable) -> Entry | None:
    """Merge the two trees into one entry, or return None unless both sides have arrays."""
    arrays = ({entry.name: entry for entry in side[side.are(ARRAY, TREE)]} for side in (old, new))
    old_tree, new_tree = (tree_among(own.get) for own in arrays)
    if old_tree is None or new_tree is None:
        return None
    mtime_ns, joined = max(entry.mtime_ns for entry in new), merged(old_tree, new_tree)
    return Entry(TREE_NAME, TREE, 0, DEFAULT_FILE_MODE, mtime_ns, tree=joined)
