"""Text for people, in terminals, pages and metrics alike."""

from collections.abc import Sequence
from datetime import timedelta

NAMES_IN_A_MESSAGE = 3


def printable(text: str) -> str:
    """Control characters, and bytes that are not UTF-8, become escapes."""
    return text if text.isprintable() else "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    is_raw_byte = "\udc80" <= char <= "\udcff"
    return f"\\x{ord(char) & 0xFF:02x}" if is_raw_byte else repr(char)[1:-1]


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def type_name(value: object) -> str:
    """With its package, since many call theirs `Array`."""
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}".removeprefix("builtins.")


def format_rate(bytes_per_second: float) -> str:
    return f"{bytes_per_second / 1e9:.2f} GB/s" if bytes_per_second >= 1e9 else f"{bytes_per_second / 1e6:.1f} MB/s"


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def some_of(names: Sequence[str]) -> str:
    """The first few names, quoted, and how many more there are."""
    more = len(names) - NAMES_IN_A_MESSAGE
    return ", ".join(map(repr, names[:NAMES_IN_A_MESSAGE])) + (f" and {more} more" if more > 0 else "")
