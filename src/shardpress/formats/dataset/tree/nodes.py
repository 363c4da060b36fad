"""The nodes of a tree: which ones are valid, and what each stands for."""

import enum
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection
from typing import Any

from shardpress.errors import UnsupportedError, UsageError
from shardpress.sizes import MIB, format_size
from shardpress.untrusted import dump_json, require

TREE_NAME = "shardpress-tree.json"
LONE_NAME = "data"
XARRAY_KEY = "shardpress-xarray"  # under which a dict of arrays describes them as an xarray object
MAX_DEPTH = 64
MAX_TREE_NBYTES = 64 * MIB
LIST, TUPLE, ARRAY, SCALAR, FLOAT = "list", "tuple", "array", "scalar", "float"
DICT, MAPPING, ORDERED_DICT, COUNTER = "dict", "mapping", "ordered_dict", "counter"
DICT_TYPES: dict[str, type[Any]] = {DICT: dict, MAPPING: dict, ORDERED_DICT: OrderedDict, COUNTER: Counter}
ODD_FLOATS = ("nan", "inf", "-inf")
NOT_VALID = "its tree is not valid"


class Attribute(enum.Enum):
    """The key of a dict's attribute, which is stored as its last member. It equals no key of the user's."""

    METADATA = "_metadata"  # PyTorch keeps each module's version here, and converts the values of one that has none

    def __str__(self) -> str:
        return self.value


METADATA = Attribute.METADATA

Node = Any
"""A JSON scalar, or an object whose one key says what it holds."""
Key = str | int | float | tuple["Key", ...] | Attribute | None

METADATA_NODE: Node = {"attribute": METADATA.value}
LONE_TREE: Node = {DICT: [[LONE_NAME, {ARRAY: LONE_NAME}]]}
"""What a lone array counts as, once others are appended."""


def kind_of(node: Node) -> tuple[str, Any]:
    """Return the node's kind and its content. The kind of a JSON scalar is empty."""
    return next(iter(node.items())) if isinstance(node, dict) else ("", node)


def is_dict(node: Node) -> bool:
    return kind_of(node)[0] in DICT_TYPES


def constant_node(value: Key) -> Node:
    """Make the node of a key, or of a value that could be one."""
    if isinstance(value, tuple):
        return {TUPLE: list(map(constant_node, value))}
    if isinstance(value, float) and not math.isfinite(value):
        return {FLOAT: repr(value)}
    return METADATA_NODE if value is METADATA else value


def dict_node(dict_type: type[Any], members: Collection[tuple[Key, Node]]) -> Node:
    """Make the node of a dict. Only a plain one with string and integer keys is a `DICT`, which every release reads."""
    plain_kind = DICT if all(type(key) in (str, int) for key, _ in members) else MAPPING
    kind = ORDERED_DICT if dict_type is OrderedDict else COUNTER if dict_type is Counter else plain_kind
    return {kind: [[constant_node(key), node] for key, node in members]}


def children_of(node: Node) -> list[tuple[Key, Node]]:
    kind, content = kind_of(node)
    if kind in DICT_TYPES:
        return [(METADATA if key == METADATA_NODE else rebuild(key, str), child) for key, child in content]
    return list(enumerate(content)) if kind in (LIST, TUPLE) else []


def rebuild(node: Node, array_named: Callable[[str], Any]) -> Any:
    """Build the value that a node stands for."""
    kind, content = kind_of(node)
    if kind in (ARRAY, SCALAR):
        return array_named(content) if kind == ARRAY else array_named(content)[()]
    if kind in (LIST, TUPLE):
        items = [rebuild(child, array_named) for child in content]
        return items if kind == LIST else tuple(items)
    if kind in DICT_TYPES:
        members = DICT_TYPES[kind]({key: rebuild(child, array_named) for key, child in children_of(node)})
        if METADATA in members:
            members._metadata = members.pop(METADATA)
        return members
    return float(content) if kind == FLOAT else content


def check_size(tree: Node) -> None:
    if len(dump_json(tree)) > MAX_TREE_NBYTES:
        raise UsageError(f"the keys and scalars take more than {format_size(MAX_TREE_NBYTES)}; make arrays of them")


def check_tree(node: Node, depth: int = 0, *, is_key: bool = False) -> None:
    """Refuse a stored node that the other functions could not take."""
    require(depth <= MAX_DEPTH and not isinstance(node, list), NOT_VALID)
    if not isinstance(node, dict):
        require(not isinstance(node, float) or math.isfinite(node), NOT_VALID)
        return
    require(len(node) == 1 and node != METADATA_NODE, NOT_VALID)
    kind, content = kind_of(node)
    if kind not in (FLOAT, ARRAY, SCALAR, LIST, TUPLE, *DICT_TYPES):
        raise UnsupportedError(f"values of kind {kind[:80]!r} are unknown to this release of shardpress")
    require(not is_key or kind in (FLOAT, TUPLE), NOT_VALID)
    if kind in (ARRAY, SCALAR, FLOAT):
        require(content in ODD_FLOATS if kind == FLOAT else isinstance(content, str), NOT_VALID)
        return
    require(isinstance(content, list), NOT_VALID)
    if kind in DICT_TYPES:
        _check_keys(node, depth + 1)
    for _, child in children_of(node):
        check_tree(child, depth + 1, is_key=is_key)


def _check_keys(node: Node, depth: int) -> None:
    kind, pairs = kind_of(node)
    require(all(isinstance(pair, list) and len(pair) == 2 for pair in pairs), NOT_VALID)
    if kind == DICT:
        require(all(type(key) in (str, int) for key, _ in pairs), NOT_VALID)
        return
    for key, _ in pairs:
        if kind == MAPPING or key != METADATA_NODE:
            check_tree(key, depth, is_key=True)
    require(len(dict(children_of(node))) == len(pairs), NOT_VALID)
