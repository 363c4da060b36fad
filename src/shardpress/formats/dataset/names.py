"""The names of entries and snapshots."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from shardpress.errors import UsageError

if TYPE_CHECKING:
    from shardpress.native.texts import Texts

MAX_NAME_LENGTH = 4096


def to_stored_name(path: str) -> str:
    """Spell a path so that the same bytes give the same text, whatever the locale."""
    return os.fsencode(path).decode("utf-8", "surrogateescape")


def to_native_path(name: str) -> str:
    return os.fsdecode(name.encode("utf-8", "surrogateescape"))


def is_path_text(text: str) -> bool:
    return 0 < len(text) <= MAX_NAME_LENGTH and _spells_bytes(text)


def is_safe_name(name: str) -> bool:
    return are_safe_names([name])


def are_safe_names(names: Sequence[str]) -> bool:
    """Tell whether all the names are relative paths that have no empty, `.` or `..` part."""
    joined = "/".join(["", *names, ""])
    return not _has_bad_part(joined) and max(map(len, names), default=0) <= MAX_NAME_LENGTH and _spells_bytes(joined)


def are_safe_plain_names(names: "Texts") -> bool:
    """The same for a column of names that are ASCII."""
    joined = "/" + str(names.terminated(), "ascii").replace("\0", "/")
    return not _has_bad_part(joined) and bool(names.sizes.max(initial=0) <= MAX_NAME_LENGTH)


def checked_snapshot_name(name: str) -> str:
    if not isinstance(name, str):
        raise UsageError(f"a snapshot's name is a string, not {type(name).__name__}")
    return name


def checked_at(at: str | None) -> str | None:
    return None if at is None else checked_snapshot_name(at)


def _has_bad_part(joined: str) -> bool:
    return "//" in joined or "/./" in joined or "/../" in joined


def _spells_bytes(text: str) -> bool:
    """Tell whether a text stands for the bytes of a path, and is their only spelling."""
    with suppress(UnicodeEncodeError):  # only the surrogates from DC80 to DCFF stand for bytes
        return "\0" not in text and (text.isascii() or text == to_stored_name(to_native_path(text)))
    return False
