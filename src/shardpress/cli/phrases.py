"""Pieces of text that several commands print."""

import time
from collections.abc import Iterator, Sequence
from typing import Any


def describe_bound(fields: dict[str, Any]) -> str:
    if bound := fields.get("error_bound"):
        return f"a float may differ from its original by up to {bound}"
    share = fields.get("relative_error")
    return f"a float may differ from its original by up to {share} times its magnitude" if share else ""


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def counted(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def in_columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join([*map(str.ljust, row[:-1], widths), row[-1]]) for row in rows)
