"""Entries, and the pages that list them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shardpress.arrays.layout import Layout
from shardpress.errors import DamageError, UnsupportedError
from shardpress.formats.dataset.names import is_path_text, is_safe_name
from shardpress.formats.dataset.tree.nodes import LONE_NAME, LONE_TREE, TREE_NAME, Node, check_tree
from shardpress.storage.access import NO_GROUP
from shardpress.untrusted import MAX_INT64, count_column, dump_json, field, list_field, parse_object, require

FILE, FOLDER, SYMLINK, ARRAY, TREE = KINDS = ("file", "folder", "symlink", "array", "tree")
GROUP, MODELESS = "group", "modeless"
MAX_MODE, MAX_GROUP = 0o7777, (1 << 32) - 1
DEFAULT_FILE_MODE, DEFAULT_FOLDER_MODE = 0o644, 0o755  # for sources that have none
# A name of a thousand parts implies a thousand long names. These bound the memory that they may take.
IMPLIED_NAMES_FACTOR = 16
IMPLIED_NAMES_ALLOWANCE = 1 << 24


@dataclass(frozen=True, slots=True)
class Entry:
    """A file, folder, symlink or array in a dataset, or the tree that its arrays were nested in."""

    name: str
    kind: str
    size: int
    mode: int
    mtime_ns: int
    target: str | None = None
    """Where a symlink points."""
    attrs: dict[str, Any] | None = None
    offset: int = 0
    """Where its bytes start in the stream that the shards decode to."""
    array: dict[str, Any] | None = None
    """Its dtype, shape, order and blocks, as the format has them."""
    tree: dict[str, Any] | None = None
    has_mode: bool = True
    """False if its source, such as a pipe or an array, had no mode. It is then restored under the umask."""
    group: int | None = None
    """The only group that its mode is meant for, if that lets a group read and not others."""


def layout_of(entry: Entry) -> Layout:
    return Layout.from_dict(entry.array or {}, entry.size)


def tree_among(entry_named: Callable[[str], Entry | None]) -> Node:
    """Return the tree that names all the arrays, or None if there is neither a tree nor an array."""
    if (entry := entry_named(TREE_NAME)) and entry.tree:
        return entry.tree
    return LONE_TREE if (entry := entry_named(LONE_NAME)) and entry.array else None


def folders_of(entries: Sequence[Entry]) -> set[str]:
    """Return the folders, listed or implied. It refuses an entry below a file or symlink, which could lead anywhere."""
    folders = {entry.name for entry in entries if entry.kind == FOLDER}
    budget = IMPLIED_NAMES_ALLOWANCE + IMPLIED_NAMES_FACTOR * sum(len(entry.name) for entry in entries)
    for entry in entries:
        parent = entry.name
        while (parent := parent.rpartition("/")[0]) and parent not in folders:
            folders.add(parent)
            budget -= len(parent)
        require(budget >= 0, "the names are nested too deeply")
    for entry in entries:
        if entry.kind != FOLDER and entry.name in folders:
            raise DamageError(f"the name {entry.name!r} is both a {entry.kind} and a folder of other entries")
    return folders


def to_columns(entries: Sequence[Entry]) -> dict[str, Any]:
    dense = ("name", "kind", "offset", "size", "mode", "mtime_ns")
    columns: dict[str, Any] = {key: [getattr(entry, key) for entry in entries] for key in dense}
    for key in ("target", "attrs", ARRAY, TREE, GROUP):
        columns[key] = {entry.name: value for entry in entries if (value := getattr(entry, key)) is not None}
    columns[MODELESS] = [
        row for row, entry in enumerate(entries) if entry.kind in (FILE, FOLDER) and not entry.has_mode
    ]
    return {key: column for key, column in columns.items() if column or key not in (ARRAY, TREE, GROUP, MODELESS)}


def from_columns(columns: dict[str, Any], rows: int, stream_size: int) -> list[Entry]:
    names, kinds = list_field(columns, "name", str, rows), list_field(columns, "kind", str, rows)
    if unknown := set(kinds).difference(KINDS):
        raise UnsupportedError(f"entries of kind {min(unknown)!r} are unknown to this release of shardpress")
    require(all(a < b for a, b in itertools.pairwise(names)), "its names are not sorted and distinct")
    targets, attrs = field(columns, "target", dict), field(columns, "attrs", dict)
    arrays, trees = (field(columns, kind, dict) if kind in kinds else {} for kind in (ARRAY, TREE))
    groups = field(columns, GROUP, dict) if GROUP in columns else {}
    require(
        all(type(group) is int and NO_GROUP <= group < MAX_GROUP for group in groups.values()), "a group is not valid"
    )
    modeless = set(list_field(columns, MODELESS, int) if MODELESS in columns else ())
    entries = list(
        map(
            Entry,
            names,
            kinds,
            count_column(columns, "size", rows),
            count_column(columns, "mode", rows, MAX_MODE),
            list_field(columns, "mtime_ns", int, rows),
            map(targets.get, names),
            map(attrs.get, names),
            count_column(columns, "offset", rows),
            map(arrays.get, names),
            map(trees.get, names),
            (kind not in (ARRAY, TREE) and row not in modeless for row, kind in enumerate(kinds)),
            map(groups.get, names),
        )
    )
    for entry in entries:
        if problem := _problem_with(entry, stream_size):
            raise DamageError(f"the entry {entry.name[:200]!r} {problem}")
    return entries


def check_readable(entries: Sequence[Entry]) -> None:
    """Read sorted entries back as a page, and raise what a reader would."""
    from_columns(parse_object(dump_json(to_columns(entries))), len(entries), MAX_INT64)


def _problem_with(entry: Entry, stream_size: int) -> str | None:
    if not is_safe_name(entry.name):
        return "has an unsafe name"
    if entry.offset + entry.size > stream_size or (entry.size and entry.kind not in (FILE, ARRAY)):
        return "claims bytes that the shards do not hold"
    if entry.kind == SYMLINK and not (isinstance(entry.target, str) and is_path_text(entry.target)):
        return "has no valid target"
    if abs(entry.mtime_ns) // 10**9 >= MAX_INT64 or not isinstance(entry.attrs, dict | None):
        return "has an impossible time or attrs"
    if (entry.array is not None and entry.kind != ARRAY) or (entry.tree is not None and entry.kind != TREE):
        return "has the description of another kind"
    return _problem_with_description(entry) if entry.kind in (ARRAY, TREE) else None


def _problem_with_description(entry: Entry) -> str | None:
    if not isinstance(getattr(entry, entry.kind), dict) or (entry.kind == TREE and entry.name != TREE_NAME):
        return f"is no valid {entry.kind}"
    try:
        if entry.kind == ARRAY:
            layout_of(entry)
        else:
            check_tree(entry.tree)
    except DamageError as error:
        return f"is no valid {entry.kind}: {error}"
    return None
