"""Reading stored JSON, whose checksum says that it is whole but not that it is sane."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from shardpress.errors import DamageError

T = TypeVar("T")

MAX_INT64 = (1 << 63) - 1
MAX_NESTING = 64  # far below what a parser manages, however deep in a program's stack it is called

_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


def dump_json(value: object) -> bytes:
    return _ENCODER.encode(value).encode("ascii")


def is_too_deep(value: object) -> bool:
    """Whether its lists and mappings are nested more than a writer may, or hold themselves."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        nested = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}
        level = [inner for item in nested.values() for inner in (item.values() if isinstance(item, Mapping) else item)]
        if not nested:
            return False
    return True


def parse_object(data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        raise DamageError("it is not valid JSON") from None
    require(isinstance(value, dict), "it is not a JSON object")
    return dict(value)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise DamageError(problem)


def field(record: dict[str, Any], key: str, kind: type[T]) -> T:
    value = record.get(key)
    if type(value) is not kind:
        raise DamageError(f"{key!r} is missing or of the wrong type")
    return value


def count_field(record: dict[str, Any], key: str, most: int = MAX_INT64) -> int:
    value = field(record, key, int)
    require(0 <= value <= most, f"{key!r} is out of range")
    return value


def list_field(record: dict[str, Any], key: str, kind: type[T], length: int | None = None) -> list[T]:
    values = field(record, key, list)
    require(set(map(type, values)) <= {kind}, f"{key!r} holds a value of the wrong type")
    require(length in (None, len(values)), f"{key!r} has the wrong length")
    return values


def count_column(record: dict[str, Any], key: str, length: int) -> list[int]:
    values = list_field(record, key, int, length)
    require(min(values, default=0) >= 0 and max(values, default=0) <= MAX_INT64, f"{key!r} is out of range")
    return values
