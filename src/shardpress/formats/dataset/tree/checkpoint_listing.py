"""The list of items that a checkpoint of `torch.distributed.checkpoint` has in its tree's `_metadata`."""

from collections.abc import Sequence
from typing import Any

from shardpress.formats.dataset.tree import nodes
from shardpress.formats.dataset.tree.nodes import Node

LISTING_KEY = "torch.distributed.checkpoint"
TENSOR, SHARDS, VALUE = KINDS = ("tensor", "shards", "value")
ROW_TYPES = (str, str, tuple, tuple)  # an item's fqn, kind, path and shape
ABSENT = object()


class Finder:
    """Follows paths in a tree. It indexes each dict once, since a model's has thousands of keys."""

    def __init__(self, tree: Node) -> None:
        self._tree, self._members = tree, dict[int, dict[Any, Node]]()

    def find(self, path: Sequence[nodes.Key]) -> Node:
        node = self._tree
        for key in path:
            if node is ABSENT or (type(key) is int) == nodes.is_dict(node):
                return ABSENT
            if id(node) not in self._members:
                self._members[id(node)] = dict(nodes.children_of(node))
            node = self._members[id(node)].get(key, ABSENT)
        return node


def unlist_removed(tree: Node, before: Node) -> None:
    """Take the items that a pruned copy has lost out of its listing. A tensor goes with any one of its shards."""

    def stays(row_node: Node) -> bool:
        row = nodes.rebuild(row_node, str)
        if not (isinstance(row, tuple) and tuple(map(type, row)) == ROW_TYPES):
            return True
        if not all(isinstance(key, str | int) for key in row[2]):
            return True
        node = new.find(row[2])
        return bool(node == old.find(row[2]) or (row[1] == VALUE and node is not None and node is not ABSENT))

    new, old = Finder(tree), Finder(before)
    kind, rows = nodes.kind_of(new.find((nodes.METADATA, LISTING_KEY, "items")))
    if kind == nodes.LIST and rows:
        rows[:] = filter(stays, rows)
