"""The names of a tree's parts, which are also those of its arrays' entries."""

import itertools
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from shardpress.formats.dataset.names import is_safe_name
from shardpress.formats.dataset.tree.nodes import TREE_NAME, Key
from shardpress.storage.paths import parents_of


def joined(name: str, part: str) -> str:
    return f"{name}/{part}" if name else part


def names_of(keys: Iterable[Key], name: str) -> Iterator[str]:
    """Name a dict's members, each by its key where it can be. No name is another's, or lies below another."""
    taken, folders = set() if name else {TREE_NAME}, set[str]()

    def is_free(part: str) -> bool:
        return is_safe_name(part) and part not in folders and taken.isdisjoint([part, *parents_of(part)])

    for place, key in enumerate(keys):
        if not is_free(part := str(key)):
            stem = quote(part[:80], safe="", errors="replace")
            part = next(filter(is_free, (f"{stem}~{number}" for number in itertools.count(place))))
        taken.add(part)
        folders.update(parents_of(part))
        yield joined(name, part)
