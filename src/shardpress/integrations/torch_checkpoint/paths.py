"""An item's path: the keys and list indices that lead to it in the state dict.

An entry's name is its item's path joined with `/`, and for a shard also its key. Readers take the names from the tree.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from shardpress.errors import UsageError
from shardpress.formats.dataset.names import is_safe_name
from shardpress.formats.dataset.tree.nodes import MAX_DEPTH, TREE_NAME

ItemPath = tuple[str | int, ...]


def is_path(value: object) -> bool:
    if not (isinstance(value, tuple) and 0 < len(value) <= MAX_DEPTH and type(value[0]) is str):
        return False
    return all(type(key) is str or (type(key) is int and key >= 0) for key in value)


def path_in(planner_data: Any, fqn: str) -> ItemPath | None:
    """Return the path that a planner has noted for an item. Only those that flatten the state dict note any."""
    path = planner_data.get(fqn) if isinstance(planner_data, Mapping) else None
    return path if is_path(path) else None


def entry_name(path: ItemPath) -> str:
    """Name an item by its path alone, so that no two ranks choose one name, and each step chooses the same."""
    return "/".join(_escaped(str(key)) for key in path)


def nested(
    leaves: Sequence[tuple[ItemPath, Any]],
    make_dict: Callable[[list[tuple[Any, Any]]], Any] = dict,
    make_list: Callable[[list[Any]], Any] = list,
    depth: int = 0,
) -> Any:
    """Put each leaf at its path in new dicts and lists. A place in a list that no path leads to holds None."""
    if len(leaves) == 1 and len(leaves[0][0]) == depth:
        return leaves[0][1]
    groups: dict[Any, list[tuple[ItemPath, Any]]] = {}
    for path, leaf in leaves:
        groups.setdefault(path[depth] if depth < len(path) else None, []).append((path, leaf))
    if (kinds := set(map(type, groups))) not in (set(), {str}, {int}):
        raise UsageError(f"the ranks disagree on whether {entry_name(leaves[0][0][:depth])!r} is a dict, list or value")
    members = {key: nested(group, make_dict, make_list, depth + 1) for key, group in groups.items()}
    if kinds == {int}:
        return make_list([members.get(place) for place in range(max(members) + 1)])
    return make_dict(list(members.items()))


def _escaped(key: str) -> str:
    is_plain = "/" not in key and "%" not in key and key != TREE_NAME and is_safe_name(key)
    return key if is_plain else "%" + quote(key, safe="", errors="surrogatepass")
