"""How a checkpoint lies in a dataset: the state dict is the tree, and the tree's `_metadata` lists the items.

An item is what PyTorch's planners know by one fully qualified name, or fqn: a tensor, or any other value.
"""

import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

from shardpress.arrays.layout import Layout
from shardpress.arrays.view import Shape
from shardpress.errors import DamageError, UnsupportedError, UsageError
from shardpress.formats.dataset.entries import Entry, layout_of
from shardpress.formats.dataset.tree import nodes
from shardpress.formats.dataset.tree.checkpoint_listing import (
    ABSENT,
    KINDS,
    LISTING_KEY,
    ROW_TYPES,
    TENSOR,
    VALUE,
    Finder,
)
from shardpress.formats.dataset.tree.loading import leaves_of
from shardpress.formats.dataset.tree.nodes import Node
from shardpress.formats.dataset.tree.saving import flatten
from shardpress.integrations.torch_checkpoint.paths import ItemPath, is_path, nested
from shardpress.integrations.torch_checkpoint.tiling import tile
from shardpress.untrusted import field, list_field, require

VERSION = 1
SHARD_KEY = re.compile(r"(0|[1-9][0-9]{0,18})(,(0|[1-9][0-9]{0,18}))*")


class Item(NamedTuple):
    fqn: str
    kind: str
    path: ItemPath
    shape: Shape
    """That of the whole tensor, if it is in shards."""
    node: Node


class StoredShard(NamedTuple):
    entry: Entry
    layout: Layout


class StoredTensor(NamedTuple):
    shape: Shape
    shards: dict[Shape, StoredShard]
    """By their offsets. There is at least one, and they have one dtype."""


def shard_key(offsets: Sequence[int]) -> str:
    return ",".join(map(str, offsets))


def tree_of(items: Sequence[Item], notes_paths: bool, planner_data: object) -> Node:
    """Make a checkpoint's tree. With `notes_paths`, the planner's data is the items' paths, and is not stored again."""
    rows = [(item.fqn, item.kind, item.path, item.shape) for item in items]
    listing = {"version": VERSION, "items": rows, "notes_paths": notes_paths}
    listing_node, arrays = flatten({LISTING_KEY: listing | {"planner_data": None if notes_paths else planner_data}})
    if arrays:
        raise UsageError("the planner's data holds arrays; only those of the state dict are stored")
    leaves = [(item.path, item.node) for item in items]
    state = nested(leaves, partial(nodes.dict_node, dict), lambda members: {nodes.LIST: members})
    tree = nodes.dict_node(OrderedDict, [*nodes.children_of(state), (nodes.METADATA, listing_node)])
    nodes.check_size(tree)
    return tree


@dataclass(frozen=True)
class Contents:
    """What a stored checkpoint holds, once that has been checked."""

    paths: dict[str, ItemPath]
    tensors: dict[str, StoredTensor]
    values: dict[str, Node]
    planner_data: Any

    @classmethod
    def parse(cls, tree: Node, entries: Mapping[str, Entry]) -> Self:
        """Take a valid tree, which may be any. It raises only `DamageError` and `UnsupportedError`."""
        finder = Finder(tree)
        if (listing_node := finder.find((nodes.METADATA, LISTING_KEY))) is ABSENT:
            hint = "a Writer did not save it, so load it with shardpress.open"
            raise UnsupportedError(f"the dataset holds no checkpoint of {LISTING_KEY}; {hint}")
        listing = nodes.rebuild(listing_node, _refuse_array)
        require(isinstance(listing, dict), "its listing is no dict")
        if (version := field(listing, "version", int)) != VERSION:
            raise UnsupportedError(f"checkpoints of version {version} are unknown to this release of shardpress")
        items = [_item_of(row, finder) for row in list_field(listing, "items", tuple)]
        paths = {item.fqn: item.path for item in items}
        require(len(paths) == len(items), "it lists an item twice")
        try:
            nested([(path, None) for path in paths.values()])
        except UsageError:
            raise DamageError("one of its items lies within another") from None
        tensors = {item.fqn: _tensor_of(item, entries) for item in items if item.kind != VALUE}
        values = {item.fqn: item.node for item in items if item.kind == VALUE}
        for node in values.values():
            for name, _, _ in leaves_of(node):
                _array_named(name, entries)
        return cls(
            paths, tensors, values, paths if field(listing, "notes_paths", bool) else listing.get("planner_data")
        )


def _refuse_array(name: str) -> NoReturn:
    raise DamageError("its listing holds an array")


def _item_of(row: tuple[Any, ...], finder: Finder) -> Item:
    require(tuple(map(type, row)) == ROW_TYPES, "one of its items is not valid")
    fqn, kind, path, shape = row
    if kind not in KINDS:
        raise UnsupportedError(f"items of kind {kind[:80]!r} are unknown to this release of shardpress")
    require(is_path(path) and (node := finder.find(path)) is not ABSENT, f"its tree lacks {fqn[:200]!r}")
    require(all(type(length) is int for length in shape), f"the shape of {fqn[:200]!r} is not valid")
    return Item(fqn, kind, path, shape, node)


def _tensor_of(item: Item, entries: Mapping[str, Entry]) -> StoredTensor:
    def shard_at(node: Node) -> StoredShard:
        kind, name = nodes.kind_of(node)
        require(kind == nodes.ARRAY, f"{shown} is no array")
        return StoredShard(entry := _array_named(name, entries), layout_of(entry))

    shown = repr(item.fqn[:200])
    if item.kind == TENSOR:
        shape = (whole := shard_at(item.node)).layout.shape
        return StoredTensor(shape, {(0,) * len(shape): whole})
    shards = {}
    for key, node in nodes.children_of(item.node):
        require(isinstance(key, str) and SHARD_KEY.fullmatch(key), f"the offsets of a shard of {shown} are not valid")
        shards[tuple(map(int, str(key).split(",")))] = shard_at(node)
    boxes = ((offsets, shard.layout.shape) for offsets, shard in shards.items())
    require(tile(item.shape, boxes), f"the shards of {shown} leave gaps in its shape, or overlap")
    require(len({shard.layout.dtype for shard in shards.values()}) == 1, f"the shards of {shown} differ in dtype")
    return StoredTensor(item.shape, shards)


def _array_named(name: str, entries: Mapping[str, Entry]) -> Entry:
    if (entry := entries.get(name)) is None or entry.array is None:
        raise DamageError(f"its tree names {name[:200]!r}, which is no array")
    return entry
