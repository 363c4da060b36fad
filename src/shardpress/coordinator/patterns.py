"""Globs over entry names. `*` also matches `/`, as in tar, and a pattern always matches its own text."""

import fnmatch
import re
from collections.abc import Iterable

from shardpress.dataset.entries import parents_of, to_stored_name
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

    def excludes(self, name: str) -> bool:
        """Whether any run of the name's last parts matches: `.git` and `logs/*.tmp` work at every depth."""
        if not self.texts:
            return False
        parts = name.split("/")
        return any(self._matches("/".join(parts[first:])) for first in range(len(parts)))

    def selects(self, name: str) -> bool:
        """Whether the whole name matches, or that of a folder above it."""
        return self._matches(name) or any(map(self._matches, parents_of(name)))

    def _matches(self, text: str) -> bool:
        return text in self._literals or self._glob.match(text) is not None
