"""Finding a part of a tree, and the arrays that loading it must fill."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from shardpress.arrays.interchange import is_array
from shardpress.errors import UsageError
from shardpress.formats.dataset.tree.naming import names_of
from shardpress.formats.dataset.tree.nodes import ARRAY, METADATA, SCALAR, Node, children_of, kind_of


def find(node: Node, wanted: str, name: str = "") -> Node:
    """Find the part of a tree that has that name, or raise `KeyError`."""
    if name == wanted:
        return node
    children = children_of(node)
    for (_, child), inner in zip(children, names_of((key for key, _ in children), name), strict=True):
        if f"{wanted}/".startswith(f"{inner}/"):
            return find(child, wanted, inner)
    raise KeyError(wanted)


def leaves_of(node: Node, out: Any = None, path: str = "out") -> Iterator[tuple[str, bool, Any]]:
    """List each array's name, whether it stands for a NumPy scalar, and what is in its place in `out`, if given."""
    kind, content = kind_of(node)
    if kind in (ARRAY, SCALAR):
        yield (
            content,
            kind == SCALAR,
            out if kind == ARRAY or (is_array(out) and not isinstance(out, np.generic)) else None,
        )
    to_fill = []
    for key, child in children_of(node):
        if out is None or key is METADATA:
            yield from leaves_of(child)
        else:
            to_fill.append((key, child))
    if not to_fill:
        return
    given = out.items() if isinstance(out, Mapping) else enumerate(out) if isinstance(out, list | tuple) else ()
    children, outs = _comparable(to_fill), _comparable(given)
    if odd := [repr(key) for key, _ in children.keys() ^ outs.keys()]:
        raise UsageError(f"{path} must have the keys that were stored, but differs in {min(odd)}")
    for label, child in children.items():
        inner = f"{path}[{label[0]!r}]"
        if outs[label] is None and any(not is_scalar for _, is_scalar, _ in leaves_of(child)):
            raise UsageError(f"{inner} must not be None, since there are arrays to fill")
        yield from leaves_of(child, outs[label], inner)


def _comparable(members: Iterable[tuple[Any, Any]]) -> dict[tuple[Any, int], Any]:
    """Index the members by key and number among equal keys. A dict may have several NaNs, which match in order."""
    seen, numbered = Counter[Any](), {}
    for own_key, item in members:
        seen[key := _with_one_nan(own_key)] += 1
        numbered[key, seen[key]] = item
    return numbered


def _with_one_nan(key: Any) -> Any:
    """Put `math.nan` for each NaN in a key, since a dict finds a NaN only by its identity."""
    if isinstance(key, tuple):
        return tuple(map(_with_one_nan, key))
    return math.nan if isinstance(key, float | np.floating) and math.isnan(key) else key
