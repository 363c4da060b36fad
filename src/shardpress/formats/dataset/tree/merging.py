"""The tree of a dataset after an append."""

from shardpress.errors import StorageError
from shardpress.formats.dataset.tree.naming import joined, names_of
from shardpress.formats.dataset.tree.nodes import (
    DICT_TYPES,
    METADATA,
    XARRAY_KEY,
    Node,
    check_size,
    children_of,
    dict_node,
    is_dict,
    kind_of,
)
from shardpress.untrusted import dump_json


def merged(old: Node, new: Node) -> Node:
    if any(XARRAY_KEY in dict(children_of(tree)) for tree in (old, new)):
        raise StorageError("an xarray object is all that its dataset holds, so there is no append; use a snapshot")
    tree = _merge(old, new, "", in_metadata=False)
    check_size(tree)
    return tree


def _merge(old: Node, new: Node, name: str, in_metadata: bool) -> Node:
    """Joins two dicts. Within `_metadata` a value may come again, because the parts of one model repeat its version."""
    if not (is_dict(old) and is_dict(new)):
        if not in_metadata:
            what = f"a value {name!r}" if name else "arrays, and only dicts can be joined"
            raise StorageError(f"the dataset already has {what}; an append adds only new keys")
        if dump_json(old) != dump_json(new):
            raise StorageError(f"the dataset already has another value for {name!r}; append under a key of its own")
        return old
    members, added = dict(children_of(old)), dict(children_of(new))
    for key, node in added.items():
        inner = joined(name, str(key))
        members[key] = _merge(members[key], node, inner, in_metadata or key is METADATA) if key in members else node
    if METADATA in members:  # it stays last, so that it changes no key's name
        members[METADATA] = members.pop(METADATA)
    if not in_metadata:
        names = dict(zip(members, names_of(members, name), strict=True))
        for key, own_name in zip(added, names_of(added, name), strict=True):
            if names[key] != own_name and key is not METADATA:
                raise StorageError(f"the dataset already has a key whose name clashes with {own_name!r}")
    old_type, new_type = (DICT_TYPES[kind_of(node)[0]] for node in (old, new))
    return dict_node(new_type if old_type is dict else old_type, members.items())
