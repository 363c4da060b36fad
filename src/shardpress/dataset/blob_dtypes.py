"""How a blob names its array's dtype."""

import importlib
import json
from contextlib import suppress
from typing import Any

import numpy as np

from shardpress.dataset.index import MAX_HEADER_NBYTES
from shardpress.errors import DamageError, UsageError
from shardpress.retry import warn
from shardpress.untrusted import dump_json, field, require

ML_DTYPES = "ml_dtypes"


def describe_dtype(dtype: np.dtype[Any]) -> dict[str, Any]:
    """As in a `.npy` header, which has only the size of a type such as bfloat16. So its name goes beside it."""
    with suppress(DamageError, TypeError, ValueError):
        if not dtype.hasobject:
            described: dict[str, Any] = {"dtype": np.lib.format.dtype_to_descr(dtype)}
            if dtype.type.__module__ == ML_DTYPES:
                described = {"dtype": f"|V{dtype.itemsize}", "ml_dtype": dtype.name}
            text = dump_json(described)
            if len(text) <= MAX_HEADER_NBYTES // 2 and parse_dtype(json.loads(text)) == dtype:
                return dict(json.loads(text))
    raise UsageError(f"a blob cannot describe the dtype {dtype}; view the array as integers first")


def parse_dtype(subject: dict[str, Any]) -> np.dtype[Any]:
    description: Any = subject.get("dtype")
    try:
        dtype: np.dtype[Any] = np.lib.format.descr_to_dtype(description)
    except (TypeError, ValueError, LookupError, SyntaxError, RecursionError, OverflowError):
        raise DamageError("its dtype is not valid") from None
    require(dtype.itemsize and not dtype.hasobject and not dtype.shape, "its dtype is not plain data")
    return _ml_dtype(field(subject, "ml_dtype", str), dtype) if "ml_dtype" in subject else dtype


def _ml_dtype(name: str, stand_in: np.dtype[Any]) -> np.dtype[Any]:
    with suppress(ImportError):
        kind = vars(importlib.import_module(ML_DTYPES)).get(name)
        if isinstance(kind, type) and issubclass(kind, np.generic):
            require(np.dtype(kind).itemsize == stand_in.itemsize, "its two dtypes contradict each other")
            return np.dtype(kind)
    warn(f"the blob holds {name[:80]!r}, which needs the package {ML_DTYPES}; its items are given as {stand_in}")
    return stand_in
