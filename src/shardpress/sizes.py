"""Byte counts as people write and read them."""

import operator
import re

from shardpress.errors import UsageError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_PREFIXES = "KMGTP"
_SIZE = re.compile(rf"(\d{{1,20}}(?:\.\d{{1,20}})?) *(?:([{_PREFIXES}])(I?B|I)?|B)?", re.ASCII)


def parse_size(value: int | str, what: str) -> int:
    """Return a size in bytes. As in coreutils, 64K and 64KiB are powers of 1024, and 64kB is one of 1000."""
    if not isinstance(value, str):
        return whole_number(value, what)
    match = _SIZE.fullmatch(value.strip().upper())
    if not match:
        raise UsageError(f"{what} must be a size such as 65536, 64KiB or 1GB, not {value!r}")
    number, prefix, unit = match.groups()
    base = 1000 if unit == "B" else 1024
    whole, _, decimals = number.partition(".")
    scale: int = base ** (_PREFIXES.index(prefix) + 1 if prefix else 0)
    return int(int(whole + decimals) * scale // 10 ** len(decimals))


def whole_number(value: int, what: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 0:
        raise UsageError(f"{what} must be a whole number, 0 or more, not {value!r}")
    return operator.index(value)


def round_up(nbytes: int, multiple: int) -> int:
    return nbytes + -nbytes % multiple


def format_size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, len(_PREFIXES))
    if not power:
        return f"{nbytes} B"
    return f"{nbytes / 1024**power:.1f}".removesuffix(".0") + f" {_PREFIXES[power - 1]}iB"


def format_exact_size(nbytes: int) -> str:
    """Format a size without rounding it, as suits a limit that people will type back."""
    text = format_size(nbytes)
    return text if parse_size(text, "a size") == nbytes else f"{nbytes} B"
