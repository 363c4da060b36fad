"""Expanding a glob. The standard library's passes over hidden names and unreadable folders without a word."""

import fnmatch
import glob
import os
from collections.abc import Iterator

from shardpress.errors import storage_errors


def expand(pattern: str) -> tuple[str, list[str]]:
    """Return the last folder before the wildcards of an absolute pattern, and the matches below it, sorted."""
    base, parts = "/", pattern.strip("/").split("/")
    while len(parts) > 1 and (not glob.has_magic(parts[0]) or os.path.isdir(os.path.join(base, parts[0]))):
        base = os.path.join(base, parts.pop(0))
    if parts[-1] == "**":
        parts[-1] = "*"  # a folder brings all that is below it
    return base, sorted({path.removeprefix(base).lstrip("/") for path in _match(base, parts)})


def _match(path: str, parts: list[str]) -> Iterator[str]:
    if not parts:
        yield path
        return
    part, *rest = parts
    if part == "..":
        yield from _match(os.path.join(path, part), rest)
        return
    children = _children(path)
    if part == "**":
        yield from _match(path, rest)
    for child in children:
        if part != "**" and fnmatch.fnmatchcase(child.name, part):
            yield from _match(child.path, rest)
        elif part == "**" and child.is_dir(follow_symlinks=False):  # symlinks could loop
            yield from _match(child.path, parts)


def _children(folder: str) -> list[os.DirEntry[str]]:
    with storage_errors("read", folder):
        try:
            return list(os.scandir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []
