"""The entries that `remove` takes out of every snapshot."""

import posixpath
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from shardpress.errors import UsageError
from shardpress.formats.dataset.entries import FILE, TREE
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.extents import Extents
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.names import is_safe_name
from shardpress.formats.dataset.pages.page import Node, Page, holding
from shardpress.formats.dataset.tree import nodes
from shardpress.formats.dataset.tree.checkpoint_listing import unlist_removed
from shardpress.formats.dataset.tree.naming import names_of
from shardpress.formats.ranges import Ranges
from shardpress.native.texts import Texts
from shardpress.storage.paths import parents_of


@dataclass
class Found:
    rests: dict[Page, EntryTable] = field(default_factory=dict)
    """What stays of each leaf that changes."""
    nbytes: dict[str, int] = field(default_factory=dict)
    """How much each snapshot that changes loses."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The names that go, with their latest sizes."""
    ranges: Ranges = field(default_factory=Ranges)
    has_files: bool = False
    absent: list[str] = field(default_factory=list)
    """The names that were asked for, but that match nothing."""


class Removal:
    """Each name stands for that entry and all below it. It is no pattern, which could match too much."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set[str]()
        for name in names:
            if not (isinstance(name, str) and is_safe_name(posixpath.normpath(name)) and ".." not in name.split("/")):
                raise UsageError(f"{name!r} is no entry's name; give it as ls shows it")
            self._names.add(posixpath.normpath(name))
        if not self._names:
            raise UsageError("no names were given, so nothing would be removed")
        if nodes.TREE_NAME in self._names:
            raise UsageError(f"{nodes.TREE_NAME!r} names the arrays; remove those, or their dicts")
        self._sorted = sorted(self._names)

    def covers(self, names: Texts) -> NDArray[np.bool_]:
        return names.among(self._names) | names.parents().where(self._covers)

    def may_touch(self, node: Node) -> bool:
        first, low = bisect_left(self._sorted, node.low or ""), node.low or ""
        has_name = first < len(self._sorted) and holding(self._sorted[first])(node)
        return has_name or holding(nodes.TREE_NAME)(node) or any(low[:end] in self._names for end in range(len(low)))

    def search(self, base: Manifest) -> Found:
        found, losses, ranges = Found(), dict[Page, dict[str, int]](), list[Ranges]()
        for snapshot in base.snapshots():
            for leaf in base.pages.leaves(snapshot.entry_pages, self.may_touch):
                if leaf.page not in losses:
                    entries = base.load_entries(leaf)
                    gone = entries[is_gone := self.covers(entries.names)]
                    losses[leaf.page] = lost = dict(zip(gone.names.tolist(), gone.sizes.tolist(), strict=True))
                    rest = self._with_pruned_tree(entries[~is_gone], lost)
                    ranges.append(Extents.of(gone).ranges())
                    found.has_files |= bool(gone.are(FILE).any())
                    found.rests |= {leaf.page: rest} if lost else {}
                if lost := losses[leaf.page]:
                    found.sizes |= {name: size or found.sizes.get(name, 0) for name, size in lost.items()}
                    found.nbytes[snapshot.name] = found.nbytes.get(snapshot.name, 0) + sum(lost.values())
        matched = {own for name in found.sizes for own in (name, *parents_of(name))}
        return replace(found, ranges=Ranges.union(*ranges), absent=sorted(self._names - matched))

    def _covers(self, name: str) -> bool:
        return not self._names.isdisjoint([name, *parents_of(name)])

    def _with_pruned_tree(self, entries: EntryTable, lost: dict[str, int]) -> EntryTable:
        details = entries.details.copy()
        for row in np.flatnonzero(entries.are(TREE)).tolist():
            tree = self._pruned(before := details[row]["tree"], "", lost)
            unlist_removed(tree, before)
            details[row] = details[row] | {"tree": tree}
        return replace(entries, details=details)

    def _pruned(self, node: nodes.Node, name: str, lost: dict[str, int]) -> nodes.Node:
        """A dict loses a member that goes. A list gets None in its place, so that the others keep their numbers."""

        def goes(child: nodes.Node, own: str) -> bool:
            kind, content = nodes.kind_of(child)
            own = content if kind in (nodes.ARRAY, nodes.SCALAR) else own
            if is_covered := self._covers(own):
                lost.setdefault(own, 0)
            return is_covered

        if not (children := nodes.children_of(node)):
            return node
        kind, content = nodes.kind_of(node)
        named = zip(content, children, names_of((key for key, _ in children), name), strict=True)
        if nodes.is_dict(node):
            return {
                kind: [
                    [pair[0], self._pruned(child, own, lost)] for pair, (_, child), own in named if not goes(child, own)
                ]
            }
        return {kind: [None if goes(child, own) else self._pruned(child, own, lost) for _, (_, child), own in named]}
