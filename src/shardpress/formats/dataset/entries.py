"""The entries of a dataset, one at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shardpress.arrays.layout import Layout
from shardpress.engine.bounds import Bound, Bounds
from shardpress.errors import DamageError, UsageError
from shardpress.formats.dataset.tree.nodes import LONE_NAME, LONE_TREE, TREE_NAME, Node
from shardpress.untrusted import field

FILE, FOLDER, SYMLINK, ARRAY, TREE = KINDS = ("file", "folder", "symlink", "array", "tree")
DEFAULT_FILE_MODE, DEFAULT_FOLDER_MODE = 0o644, 0o755  # for sources that have none
HOLE = -1  # in the place of an extent's offset
LOSS = "loss"  # the key in an array's description that has its bound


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
    """Where its bytes start in the stream that the shards decode to. It is 0 if it has `extents`."""
    array: dict[str, Any] | None = None
    """Its dtype, shape, order, blocks, tile and bound, as the format has them."""
    tree: dict[str, Any] | None = None
    has_mode: bool = True
    """False if its source, such as a pipe or an array, had no mode. It is then restored under the umask."""
    group: int | None = None
    """The only group that its mode is meant for, if that lets a group read and not others."""
    owner: tuple[int, int] | None = None
    """The numbers of its user and group."""
    link: int = 0
    """Unless it is 0, the files that share it are hard links to each other, and the arrays are tied."""
    is_sparse: bool = False
    """Whether it had holes."""
    xattrs: dict[str, str] | None = None
    """Its extended attributes, with their values in hexadecimal."""
    extents: list[int] | None = None
    """If its bytes are not one range of the stream: the size and the offset of each part, or -1 for that of a hole."""
    stamp: tuple[int, int] = (0, 0)
    """The ctime in nanoseconds and the inode of its source. Zeros vouch for nothing."""
    digest: str | None = None
    """A hash of an array's bytes, by which a later snapshot knows that it has not changed."""


def layout_of(entry: Entry) -> Layout:
    return Layout.from_dict(entry.array or {}, entry.size)


def is_rearranged(entry: Entry) -> bool:
    """Whether it is an array whose stored bytes are not its items in their plain order."""
    return entry.kind == ARRAY and not layout_of(entry).is_plain


def stated_bound(entry: Entry) -> Bound | None:
    """Return the bound that an array's entry states. Only a lossy job's arrays state theirs, which may be none."""
    if LOSS not in (entry.array or {}):
        return None
    loss = field(entry.array or {}, LOSS, dict)
    try:
        bounds = Bounds.checked(loss.get("error_bound"), loss.get("relative_error"), None, loss.get("fill_value"))
        bounds.refuse_names("an array")
    except UsageError as error:
        raise DamageError(f"the bound of {entry.name!r} is not valid: {error}") from None
    return bounds.shared


def tree_among(entry_named: Callable[[str], Entry | None]) -> Node:
    """Return the tree that names all the arrays, or None if there is neither a tree nor an array."""
    if (entry := entry_named(TREE_NAME)) and entry.tree:
        return entry.tree
    return LONE_TREE if (entry := entry_named(LONE_NAME)) and entry.array else None
