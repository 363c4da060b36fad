"""The names of entries."""

import os
import re

MAX_NAME_LENGTH = 4096

# Surrogates from DC80 to DCFF stand for bytes that are not UTF-8.
_NO_BYTES = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_BAD_PART = re.compile(r"(?:^|/)\.{0,2}(?:/|\Z)")


def to_stored_name(path: str) -> str:
    """Spell a path so that the same bytes give the same text, whatever the locale."""
    return os.fsencode(path).decode("utf-8", "surrogateescape")


def to_native_path(name: str) -> str:
    return os.fsdecode(name.encode("utf-8", "surrogateescape"))


def is_path_text(text: str) -> bool:
    """Tell whether a text stands for the bytes of a path, and is the only spelling of them."""
    if not 0 < len(text) <= MAX_NAME_LENGTH or _NO_BYTES.search(text):
        return False
    return text.isascii() or text == to_stored_name(to_native_path(text))


def is_safe_name(name: str) -> bool:
    """Tell whether a name is relative, and has no empty, `.` or `..` part."""
    return is_path_text(name) and not _BAD_PART.search(name)
