"""From a source's dicts, lists and scalars to a tree."""

import re
import sys
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardpress.arrays.interchange import is_array, is_dask_array
from shardpress.errors import UsageError
from shardpress.formats.dataset.names import MAX_NAME_LENGTH
from shardpress.formats.dataset.tree.naming import joined, names_of
from shardpress.formats.dataset.tree.nodes import (
    ARRAY,
    LIST,
    LONE_NAME,
    MAX_DEPTH,
    METADATA,
    SCALAR,
    TUPLE,
    Key,
    Node,
    check_size,
    constant_node,
    dict_node,
)

MAX_DIGITS = sys.int_info.default_max_str_digits  # a reader's Python parses no longer integer
INTEGER_LIMIT = 10**MAX_DIGITS
SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")  # JSON reads it back as one character


def is_leaf(value: object) -> bool:
    return is_array(value) or is_dask_array(value)


def flatten(source: object) -> tuple[Node, dict[str, Any]]:
    """Split a value into its tree, which a lone array does without, and its arrays by the names of their entries."""
    if is_leaf(source):
        return None, {LONE_NAME: source}
    arrays: dict[str, Any] = {}
    tree = _describe(source, "", 0, arrays)
    check_size(tree)
    return tree, arrays


def _describe(value: Any, name: str, depth: int, arrays: dict[str, Any]) -> Node:
    _check_place(name, depth)
    if isinstance(value, str | int | float | None) and not isinstance(value, np.generic):
        return constant_node(_plain_scalar(value, name))
    if is_leaf(value):
        arrays[name] = value
        return {SCALAR if isinstance(value, np.generic) else ARRAY: name}
    if isinstance(value, list | tuple):
        items = [_describe(item, joined(name, str(place)), depth + 1, arrays) for place, item in enumerate(value)]
        return {LIST if isinstance(value, list) else TUPLE: items}
    if isinstance(value, Mapping) and not hasattr(value, "data_vars"):  # xarray's labels would be lost
        dict_type, members = _plain_dict(value, name, depth)
        named = zip(members.items(), names_of(members, name), strict=True)
        return dict_node(dict_type, [(key, _describe(item, inner, depth + 1, arrays)) for (key, item), inner in named])
    allowed = "arrays, dicts, lists, tuples, strings, numbers and None"
    raise UsageError(f"{_shown(name)} is a {type(value).__name__}; only {allowed} are stored")


def _plain_dict(mapping: Mapping[Any, Any], name: str, depth: int) -> tuple[type[Any], dict[Key, Any]]:
    """Return the type that a mapping comes back as, and its members."""
    members: dict[Key, Any] = {}
    for own_key, item in mapping.items():
        if (key := _plain_key(own_key, name, depth + 1)) in members:
            raise UsageError(f"{_shown(name)} has two keys that would both come back as {key!r}")
        members[key] = item
    if isinstance(mapping, dict) and METADATA.value in getattr(mapping, "__dict__", ()):
        members[METADATA] = vars(mapping)[METADATA.value]
    if isinstance(mapping, Counter):
        return Counter, members
    return OrderedDict if isinstance(mapping, OrderedDict) or METADATA in members else dict, members


def _plain_key(key: Any, name: str, depth: int) -> Key:
    """Convert a key to an equal one of a built-in type."""
    _check_place(name, depth)
    if isinstance(key, tuple):
        return tuple(_plain_key(item, name, depth + 1) for item in key)
    plain = key.item() if isinstance(key, np.generic) and key.dtype.kind in "biuf" else key
    if not isinstance(plain, str | int | float | None):
        allowed = "strings, integers, floats, None and tuples of them"
        raise UsageError(f"the key {key!r} of {_shown(name)} is a {type(key).__name__}; only {allowed} are stored")
    return _plain_scalar(plain, name)


def _plain_scalar(value: str | int | float | None, name: str) -> Key:
    """Convert a value to a built-in type. The base class does it, since a subclass may convert to another value."""
    if isinstance(value, str):
        if not value.isascii() and SURROGATE_PAIR.search(value):
            raise UsageError(f"cannot store a value in {_shown(name)}: it has a character as two UTF-16 surrogates")
        return str.__str__(value)
    if isinstance(value, int) and not isinstance(value, bool):
        if abs(number := int.__int__(value)) >= INTEGER_LIMIT:
            raise UsageError(f"cannot store a value in {_shown(name)}: it has more than {MAX_DIGITS} digits")
        return number
    return float.__float__(value) if isinstance(value, float) else value


def _check_place(name: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise UsageError(f"{_shown(name[:80])} is nested more than {MAX_DEPTH} deep, or contains itself")
    if len(name) > MAX_NAME_LENGTH:
        raise UsageError(f"{name[:80]!r}... has more than {MAX_NAME_LENGTH} characters; its keys are too long")


def _shown(name: str) -> str:
    return repr(name) if name else "the source"
