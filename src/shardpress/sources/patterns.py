"""Globs over entry names. `*` also matches `/`, as in tar, and a pattern always matches its own text."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable

from shardpress.errors import UsageError
from shardpress.formats.dataset.names import to_stored_name
from shardpress.storage.paths import parents_of

Globs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None


def _texts_of(patterns: Globs) -> list[str]:
    items = list(patterns) if isinstance(patterns, Iterable) and not isinstance(patterns, str) else [patterns]
    try:
        return [] if patterns is None else list(map(os.fsdecode, items))  # type: ignore[arg-type]
    except TypeError:
        raise UsageError(f"a pattern must be a string or a path, unlike {patterns!r}") from None


class Patterns:
    def __init__(self, patterns: Globs, literals: Iterable[str] = ()) -> None:
        self.texts = [to_stored_name(text).removeprefix("./").rstrip("/") for text in _texts_of(patterns)]
        self._literals = {*self.texts, *map(to_stored_name, literals)}
        self._glob = re.compile("|".join(map(fnmatch.translate, self.texts)) or "(?!)")

    def __bool__(self) -> bool:
        return bool(self.texts)

    def selects(self, name: str) -> bool:
        """Tell whether the whole name matches, or that of a folder above it."""
        return self.matches(name) or any(map(self.matches, parents_of(name)))

    def matches(self, text: str) -> bool:
        return text in self._literals or self._glob.match(text) is not None


class Exclusions:
    """Patterns that match a name's last parts, so that `.git` works at every depth, or a source's path as typed."""

    def __init__(self, patterns: Globs) -> None:
        texts = _texts_of(patterns)
        self._names = Patterns([text for text in texts if not text.startswith("./")])
        paths = [text for text in texts if "/" in text.rstrip("/") and not text.startswith("*")]
        here = glob.escape(os.getcwd()) if paths else ""  # the current folder's name is no pattern
        globs = [os.path.normpath(os.path.join(here, path)) for path in paths]
        self._paths = Patterns(globs, literals=map(os.path.abspath, paths))

    def __bool__(self) -> bool:
        return bool(self._names or self._paths)

    def covers(self, name: str, path: str) -> bool:
        if self._paths and self._paths.matches(to_stored_name(os.path.normpath(path))):
            return True
        parts = name.split("/") if self._names else []
        return any(self._names.matches("/".join(parts[first:])) for first in range(len(parts)))

    def covers_with_folders(self, name: str, path: str) -> bool:
        """Tell whether a name or a folder above it is excluded, for a name that was not reached by a walk."""
        while self and name and not self.covers(name, path):
            name, path = name.rpartition("/")[0], os.path.dirname(path)
        return bool(self and name)
