"""Attributes, names and the items of object arrays as JSON values, which keep their types."""

import datetime
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.arrays.dtypes import describe_dtype, parse_dtype
from shardpress.cuda.device import is_instance
from shardpress.display import type_name
from shardpress.errors import UnsupportedError, UsageError
from shardpress.untrusted import dump_json

MAX_DEPTH = 16
TIME_FIELDS = ("year", "month", "day", "hour", "minute", "second", "microsecond")
TYPES = {kind.__name__: kind for kind in (str, bytes, bool, int, float)}


def dump_value(value: Any, depth: int = 0) -> Any:
    """Return a JSON scalar, a list, or an object whose one key says what it holds."""
    if depth > MAX_DEPTH:
        raise UsageError("it is nested too deeply, or contains itself")
    if isinstance(value, np.ndarray | np.generic) and not np.ma.is_masked(value):
        return _dump_numpy(value, depth)
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple | set):
        items = [dump_value(item, depth + 1) for item in value]
        return items if isinstance(value, list) else {"tuple" if isinstance(value, tuple) else "set": items}
    if isinstance(value, Mapping):
        return {"dict": [[dump_value(part, depth + 1) for part in pair] for pair in value.items()]}
    return _dump_other(value)


def load_value(stored: Any) -> Any:
    if isinstance(stored, list):
        return list(map(load_value, stored))
    if not isinstance(stored, dict):
        return stored
    [(kind, content)] = stored.items()
    if kind not in _LOADERS:
        raise UnsupportedError(f"values of kind {kind[:80]!r} are unknown to this release of shardpress")
    return _LOADERS[kind](content)


def dump_objects(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Return the text that stands for an array of Python objects, or of strings of any length."""
    return np.frombuffer(dump_json(_dump_numpy(array, 0)), np.uint8)


def load_objects(text: NDArray[np.uint8]) -> NDArray[Any]:
    return np.asarray(load_value(json.loads(text.tobytes())))


def plain_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Leave out the metadata that h5py and netCDF attach to strings and enumerations."""
    return np.lib.format.drop_metadata(dtype)


def _dump_numpy(value: Any, depth: int) -> Any:
    if isinstance(value, np.str_):
        return {"str_": str(value)}
    array = np.asarray(value)
    if array.dtype.kind in "OT":
        items = [dump_value(item, depth + 1) for item in array.flat]
        return {"objects" if array.dtype.kind == "O" else "strings": [list(array.shape), items]}
    shape = list(array.shape) if isinstance(value, np.ndarray) else None
    return {"numpy": [_text_of(array.dtype), shape, array.tobytes().hex()]}


def _text_of(dtype: np.dtype[Any]) -> str:
    return dump_json(describe_dtype(plain_dtype(dtype))).decode()


def _dump_other(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, complex):
        return {"complex": [repr(value.real), repr(value.imag)]}
    if isinstance(value, np.dtype) and value.itemsize and not value.hasobject:
        labels = {key: own for key, own in (value.metadata or {}).items() if key in ("enum", "enum_name")}
        return {"dtype": [_text_of(value), dump_value(labels)]}
    if isinstance(value, type) and value in TYPES.values():
        return {"type": value.__name__}
    if is_instance(value, "cftime", "datetime"):
        return {"cftime": [value.calendar, value.has_year_zero, *(getattr(value, name) for name in TIME_FIELDS)]}
    if is_instance(value, "pandas", "Timestamp"):
        return {"timestamp": value.isoformat()}
    if type(value) in (datetime.datetime, datetime.date):
        return {type(value).__name__: value.isoformat()}
    if type(value) is datetime.timedelta:
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    raise UsageError(f"it holds a {type_name(value)}; turn that into numbers or text")


def _load_numpy(content: list[Any]) -> Any:
    dtype, shape, data = content
    array = np.frombuffer(bytearray.fromhex(data), parse_dtype(json.loads(dtype))).reshape(shape or ())
    return array[()] if shape is None else array


def _load_objects(content: list[Any]) -> NDArray[Any]:
    shape, items = content
    return np.fromiter(map(load_value, items), object, len(items)).reshape(shape)


def _load_dtype(content: list[Any]) -> np.dtype[Any]:
    dtype, labels = parse_dtype(json.loads(content[0])), load_value(content[1])
    return np.dtype(dtype, metadata=labels) if labels else dtype


def _load_cftime(content: list[Any]) -> Any:
    try:
        import cftime
    except ImportError:
        raise UsageError("times of a model's calendar need the package cftime") from None
    calendar, has_year_zero, *fields = content
    kind: Any = cftime._cftime.DATE_TYPES[calendar]
    return kind(*fields, has_year_zero=has_year_zero)


def _load_timestamp(text: str) -> Any:
    import pandas  # type: ignore[import-untyped]

    return pandas.Timestamp(text)


_LOADERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "complex": lambda parts: complex(*map(float, parts)),
    "bytes": bytes.fromhex,
    "str_": np.str_,
    "tuple": lambda items: tuple(map(load_value, items)),
    "set": lambda items: set(map(load_value, items)),
    "dict": lambda pairs: dict(map(load_value, pairs)),
    "numpy": _load_numpy,
    "objects": _load_objects,
    "strings": lambda content: _load_objects(content).astype("T"),
    "dtype": _load_dtype,
    "type": TYPES.__getitem__,
    "cftime": _load_cftime,
    "timestamp": _load_timestamp,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
}
