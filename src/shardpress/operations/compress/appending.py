"""The entries of a dataset after an append."""

from shardpress.errors import StorageError
from shardpress.formats.dataset.entries import DEFAULT_FILE_MODE, FOLDER, TREE, Entry, tree_among
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.tree.merging import merged
from shardpress.formats.dataset.tree.nodes import TREE_NAME


def joined_entries(base: Manifest, entries: list[Entry]) -> list[Entry]:
    """Return the old and new entries, sorted. A folder that is there already takes new ones in, and stays as it is."""
    old = {entry.name: entry for entry in base.entries()}
    if trees := _joined_trees(old, {entry.name: entry for entry in entries}):
        entries = [*(entry for entry in entries if entry.kind != TREE), trees]
        old = {name: entry for name, entry in old.items() if entry.kind != TREE}
    new = [entry for entry in entries if entry.name not in old]
    shared = [entry for entry in entries if entry.name in old]
    taken = [entry for entry in shared if entry.attrs or {entry.kind, old[entry.name].kind} != {FOLDER}]
    if taken or not new:
        name = (taken or entries)[0].name
        raise StorageError(f"{base.storage.location!r} already has an entry {name!r}; --append adds only new names")
    return sorted([*old.values(), *new], key=lambda entry: entry.name)


def _joined_trees(old: dict[str, Entry], new: dict[str, Entry]) -> Entry | None:
    """Merge the two trees into one entry, or return None unless both sides have arrays."""
    old_tree, new_tree = tree_among(old.get), tree_among(new.get)
    if old_tree is None or new_tree is None:
        return None
    mtime_ns, joined = max(entry.mtime_ns for entry in new.values()), merged(old_tree, new_tree)
    return Entry(TREE_NAME, TREE, 0, DEFAULT_FILE_MODE, mtime_ns, tree=joined)
