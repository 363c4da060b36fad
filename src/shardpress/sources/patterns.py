"""Globs over entry names. `*` also matches `/`, as in tar, and a pattern always matches its own text."""

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from shardpress.errors import UsageError
from shardpress.formats.dataset.names import to_stored_name
from shardpress.native.texts import Texts

Globs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None


def texts_of(patterns: Globs) -> list[str]:
    items = list(patterns) if isinstance(patterns, Iterable) and not isinstance(patterns, str) else [patterns]
    try:
        return [] if patterns is None else list(map(os.fsdecode, items))  # type: ignore[arg-type]
    except TypeError:
        raise UsageError(f"a pattern must be a string or a path, unlike {patterns!r}") from None


def is_path_pattern(text: str) -> bool:
    return "/" in text.rstrip("/") and not text.startswith("*")


class Patterns:
    def __init__(self, patterns: Globs, literals: Iterable[str] = ()) -> None:
        self.texts = [to_stored_name(text).removeprefix("./").rstrip("/") for text in texts_of(patterns)]
        self._literals = [*self.texts, *map(to_stored_name, literals)]

    def __bool__(self) -> bool:
        return bool(self.texts)

    def matcher(self, *, at_any_depth: bool = False, with_contents: bool = False) -> Callable[[str], object]:
        """Return a test of whole names, or of their last parts, that may also take all that lies below a match.

        It is one expression, since a test for each part of a name would cost the square of its depth.
        """
        start = "(?:.*/)?" * at_any_depth
        globs = [start * (text[:1] != "*") + fnmatch.translate(text)[: -len(r"\Z")] for text in self.texts]
        choices = "|".join([*globs, *(start + re.escape(text) for text in self._literals)]) or "(?!)"
        return re.compile(f"(?:{choices})" + "(?:/.*)?" * with_contents, re.DOTALL).fullmatch

    def selected(self, names: Texts) -> NDArray[np.bool_]:
        """Which names match as a whole, or lie below a folder that does."""
        return names.where(self.matcher(with_contents=True))


class Exclusions:
    """Patterns that match a name's last parts, so that `.git` works at every depth, or a source's path as typed."""

    def __init__(self, patterns: Globs, folder: str = "/") -> None:
        """Relative paths start at `folder`."""
        texts = texts_of(patterns)
        names = Patterns([text for text in texts if not text.startswith("./")])
        paths = list(filter(is_path_pattern, texts))
        globs = [os.path.normpath(os.path.join(glob.escape(folder), path)) for path in paths]
        literals = [os.path.normpath(os.path.join(folder, path)) for path in paths]
        self._has_names, self._has_paths = bool(names), bool(paths)
        self._covers_name = names.matcher(at_any_depth=True, with_contents=True)
        self._covers_path = Patterns(globs, literals).matcher()

    def __bool__(self) -> bool:
        return self._has_names or self._has_paths

    def covered(self, names: Texts, paths: Texts) -> NDArray[np.bool_]:
        by_path = self._has_paths and paths.where(lambda path: self._covers_path(os.path.normpath(path)))
        return names.where(self._covers_name) | by_path

    def covers_with_folders(self, name: str, path: str) -> bool:
        """Tell whether a name or a folder above it is excluded, for a name that was not reached by a walk."""
        for _ in range(name.count("/") + 1 if name and self._has_paths else 0):
            if self._covers_path(to_stored_name(os.path.normpath(path))):
                return True
            path = os.path.dirname(path)
        return bool(name and self._covers_name(name))
