"""Pieces of text that several commands print."""

import time
from collections.abc import Iterator, Sequence
from typing import Any


def rounded_up(bound: float) -> str:
    """Return a bound in six digits at most, and never a smaller one."""
    from decimal import ROUND_CEILING, Context

    return f"{float(Context(6, ROUND_CEILING).create_decimal(str(bound))):.6g}"


def describe_bound(fields: dict[str, Any]) -> str:
    if bound := fields.get("error_bound"):
        return f"a float may differ from its original by up to {rounded_up(bound)}"
    if share := fields.get("relative_error"):
        return f"a float may differ from its original by up to {rounded_up(share)} times its magnitude"
    return ""


def short_bound(error_bound: float | None, relative_error: float | None) -> str:
    """Return a bound for a table, or nothing if there is none."""
    parts = [error_bound and rounded_up(error_bound), relative_error and f"{rounded_up(relative_error)} of each value"]
    return " + ".join(part for part in parts if part)


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def counted(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def in_columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join([*map(str.ljust, row[:-1], widths), row[-1]]) for row in rows)
