"""Entries, and the pages that list them."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardpress.errors import DamageError, UnsupportedError
from shardpress.untrusted import MAX_INT64, count_column, field, list_field, require

FILE, FOLDER, SYMLINK = "file", "folder", "symlink"
KINDS = (FILE, FOLDER, SYMLINK)
MAX_NAME_LENGTH = 4096
MAX_MODE = 0o7777
# A name of a thousand parts implies a thousand long names. These bound the memory that they may take.
IMPLIED_NAMES_FACTOR = 16
IMPLIED_NAMES_ALLOWANCE = 1 << 24

# Surrogates from DC80 to DCFF stand for bytes that are not UTF-8.
_NO_BYTES = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_BAD_PART = re.compile(r"(?:^|/)\.{0,2}(?:/|\Z)")


@dataclass(frozen=True, slots=True)
class Entry:
    """A file, folder or symlink in a dataset."""

    name: str
    kind: str
    size: int
    mode: int
    mtime_ns: int
    target: str | None = None
    """Where a symlink points."""
    attrs: dict[str, Any] | None = None
    offset: int = 0
    """Where a file's bytes start in the stream that the shards decode to."""


def to_stored_name(path: str) -> str:
    """The same text for the same bytes, whatever the locale."""
    return os.fsencode(path).decode("utf-8", "surrogateescape")


def to_native_path(name: str) -> str:
    return os.fsdecode(name.encode("utf-8", "surrogateescape"))


def is_path_text(text: str) -> bool:
    """Whether it stands for some bytes, and is the only spelling of them."""
    if not 0 < len(text) <= MAX_NAME_LENGTH or _NO_BYTES.search(text):
        return False
    return text.isascii() or text == to_stored_name(to_native_path(text))


def is_safe_name(name: str) -> bool:
    """Relative, and with no empty, `.` or `..` part."""
    return is_path_text(name) and not _BAD_PART.search(name)


def parents_of(name: str) -> list[str]:
    """Outermost first."""
    return list(itertools.accumulate(name.split("/")[:-1], lambda parent, part: f"{parent}/{part}"))


def folders_of(entries: Sequence[Entry]) -> set[str]:
    """The folders that are listed or implied. Refuses an entry below a file or symlink, which could lead anywhere."""
    folders = {entry.name for entry in entries if entry.kind == FOLDER}
    budget = IMPLIED_NAMES_ALLOWANCE + IMPLIED_NAMES_FACTOR * sum(len(entry.name) for entry in entries)
    for entry in entries:
        parent = entry.name
        while (parent := parent.rpartition("/")[0]) and parent not in folders:
            folders.add(parent)
            budget -= len(parent)
        require(budget >= 0, "the names are nested too deeply")
    for entry in entries:
        if entry.kind != FOLDER and entry.name in folders:
            raise DamageError(f"the name {entry.name!r} is both a {entry.kind} and a folder of other entries")
    return folders


def to_columns(entries: Sequence[Entry]) -> dict[str, Any]:
    dense = ("name", "kind", "offset", "size", "mode", "mtime_ns")
    columns: dict[str, Any] = {key: [getattr(entry, key) for entry in entries] for key in dense}
    for key in ("target", "attrs"):
        columns[key] = {entry.name: value for entry in entries if (value := getattr(entry, key)) is not None}
    return columns


def from_columns(columns: dict[str, Any], rows: int, stream_size: int) -> list[Entry]:
    names, kinds = list_field(columns, "name", str, rows), list_field(columns, "kind", str, rows)
    if unknown := set(kinds).difference(KINDS):
        raise UnsupportedError(f"entries of kind {min(unknown)!r} are unknown to this release of shardpress")
    require(all(a < b for a, b in itertools.pairwise(names)), "its names are not sorted and distinct")
    targets, attrs = field(columns, "target", dict), field(columns, "attrs", dict)
    entries = list(
        map(
            Entry,
            names,
            kinds,
            count_column(columns, "size", rows),
            count_column(columns, "mode", rows, MAX_MODE),
            list_field(columns, "mtime_ns", int, rows),
            map(targets.get, names),
            map(attrs.get, names),
            count_column(columns, "offset", rows),
        )
    )
    for entry in entries:
        if problem := _problem_with(entry, stream_size):
            raise DamageError(f"the entry {entry.name[:200]!r} {problem}")
    return entries


def _problem_with(entry: Entry, stream_size: int) -> str | None:
    if not is_safe_name(entry.name):
        return "has an unsafe name"
    if entry.offset + entry.size > stream_size or (entry.size and entry.kind != FILE):
        return "claims bytes that the shards do not hold"
    if entry.kind == SYMLINK and not (isinstance(entry.target, str) and is_path_text(entry.target)):
        return "has no valid target"
    if abs(entry.mtime_ns) // 10**9 >= MAX_INT64 or not isinstance(entry.attrs, dict | None):
        return "has an impossible time or attrs"
    return None
