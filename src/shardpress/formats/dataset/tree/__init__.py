"""Nested dicts and lists of arrays, as JSON that names the arrays' entries."""

from shardpress.formats.dataset.tree.loading import find, leaves_of
from shardpress.formats.dataset.tree.merging import merged
from shardpress.formats.dataset.tree.nodes import (
    ARRAY,
    LONE_NAME,
    LONE_TREE,
    MAX_DEPTH,
    TREE_NAME,
    Node,
    check_tree,
    children_of,
    is_dict,
    rebuild,
)
from shardpress.formats.dataset.tree.saving import flatten, is_leaf

__all__ = [
    "ARRAY",
    "LONE_NAME",
    "LONE_TREE",
    "MAX_DEPTH",
    "TREE_NAME",
    "Node",
    "check_tree",
    "children_of",
    "find",
    "flatten",
    "is_dict",
    "is_leaf",
    "leaves_of",
    "merged",
    "rebuild",
]
