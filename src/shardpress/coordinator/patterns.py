"""Globs over entry names. `*` also matches `/`, as in tar, and a pattern always matches its own text."""

import fnmatch
import os
import re
from collections.abc import Iterable

from shardpress.dataset.entries import parents_of, to_native_path, to_stored_name
from shardpress.errors import UsageError


class Patterns:
    def __init__(self, patterns: str | Iterable[str] | None) -> None:
        texts = [patterns] if isinstance(patterns, str) else list(patterns or ())
        if not all(isinstance(text, str) for text in texts):
            raise UsageError("a pattern must be a string")
        self.texts = [to_stored_name(text).removeprefix("./").rstrip("/") for text in texts]
        self._literals = set(self.texts)
        self._glob = re.compile("|".join(map(fnmatch.translate, self.texts)) or "(?!)")

    def __bool__(self) -> bool:
        return bool(self.texts)

    def selects(self, name: str) -> bool:
        """Whether the whole name matches, or that of a folder above it."""
        return self.matches(name) or any(map(self.matches, parents_of(name)))

    def matches(self, text: str) -> bool:
        return text in self._literals or self._glob.match(text) is not None


class Exclusions:
    """A pattern may match the last parts of a name, so `.git` works at every depth, or a source's path as typed."""

    def __init__(self, patterns: str | Iterable[str] | None) -> None:
        self._names = Patterns(patterns)
        paths = [text for text in self._names.texts if "/" in text and not text.startswith("*")]
        self._paths = Patterns([os.path.abspath(to_native_path(text)) for text in paths])

    def __bool__(self) -> bool:
        return bool(self._names)

    def covers(self, name: str, path: str) -> bool:
        if self._paths and self._paths.matches(to_stored_name(os.path.normpath(path))):
            return True
        parts = name.split("/") if self._names else []
        return any(self._names.matches("/".join(parts[first:])) for first in range(len(parts)))

    def covers_with_folders(self, name: str, path: str) -> bool:
        """For a name that was not reached through its folders."""
        while self and name and not self.covers(name, path):
            name, path = name.rpartition("/")[0], os.path.dirname(path)
        return bool(self and name)
