"""Text for people, in terminals, pages and metrics alike."""

import re
from collections.abc import Sequence
from datetime import timedelta

NAMES_IN_A_MESSAGE = 3

# Controls, line breaks, bytes that are not UTF-8, and the marks that hide in a text or reorder it.
_MISLEADING = re.compile(
    "[\0-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff\ufff9-\ufffb\ufffe\uffff]"
)
_QUOTED = re.compile(r"\\(?:\\|x([0-9a-f]{2})|u([0-9a-f]{4})|U(00(?:0[0-9a-f]|10)[0-9a-f]{4}))")


def printable(text: str) -> str:
    """Characters that could mislead become escapes. The spaces and joiners of any script stay."""
    return text if text.isprintable() else _MISLEADING.sub(lambda match: _escape(match[0]), text)


def readable(message: str) -> str:
    """Undo the escapes that `repr` has given the ordinary characters of the names in a message."""

    def restored(match: re.Match[str]) -> str:
        char = chr(int(match[match.lastindex], 16)) if match.lastindex else "\\"
        return match[0] if char.isprintable() else printable(char)

    return printable(_QUOTED.sub(restored, message))


def _escape(char: str) -> str:
    is_raw_byte = "\udc80" <= char <= "\udcff"
    return f"\\x{ord(char) & 0xFF:02x}" if is_raw_byte else repr(char)[1:-1]


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def type_name(value: object) -> str:
    """Name a value's type with its package, since many libraries call theirs `Array`."""
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}".removeprefix("builtins.")


def format_rate(bytes_per_second: float) -> str:
    return f"{bytes_per_second / 1e9:.2f} GB/s" if bytes_per_second >= 1e9 else f"{bytes_per_second / 1e6:.1f} MB/s"


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def some_of(names: Sequence[str]) -> str:
    """The first few names, quoted, and how many more there are."""
    more = len(names) - NAMES_IN_A_MESSAGE
    return ", ".join(map(repr, names[:NAMES_IN_A_MESSAGE])) + (f" and {more} more" if more > 0 else "")
