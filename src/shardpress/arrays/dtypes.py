"""How stored data names an array's dtype."""

import functools
import importlib
import json
from contextlib import suppress
from typing import Any

import numpy as np

from shardpress.errors import DamageError, UsageError
from shardpress.retry import warn
from shardpress.sizes import KIB
from shardpress.untrusted import dump_json, field, is_too_deep, require

ML_DTYPES = "ml_dtypes"
MAX_DESCRIPTION_NBYTES = 512 * KIB  # half of an index's header
# PyTorch packs two 4-bit floats into a byte. NumPy has no such type, so a record of one byte carries the name.
PACKED_FP4_NAME = "float4_e2m1fn_x2"
PACKED_FP4 = np.dtype([(PACKED_FP4_NAME, np.uint8)])


def name_of_dtype(dtype: np.dtype[Any]) -> str:
    """The inverse of `dtype_named`."""
    return PACKED_FP4_NAME if dtype == PACKED_FP4 else dtype.name


def is_small_float(dtype: np.dtype[Any]) -> bool:
    """Whether its items are floats of 8 bits or fewer, one byte each."""
    return dtype.itemsize == 1 and name_of_dtype(dtype).startswith("float")


def dtype_named(name: str) -> np.dtype[Any] | None:
    """One of NumPy's numbers or of the small floats, such as bfloat16."""
    if name == PACKED_FP4_NAME:
        return PACKED_FP4
    for module in ("numpy", ML_DTYPES):
        with suppress(ImportError, TypeError):
            kind = vars(importlib.import_module(module)).get(name)
            if isinstance(kind, type) and issubclass(kind, np.generic):
                return np.dtype(kind)
    return None


def describe_dtype(dtype: np.dtype[Any]) -> dict[str, Any]:
    """Describe a dtype as a `.npy` header does. That has only the size of a type such as bfloat16, so add the name."""
    return dict(json.loads(_description_of(dtype)))


@functools.lru_cache(256)
def _description_of(dtype: np.dtype[Any]) -> bytes:
    name = dtype.name
    with suppress(DamageError, TypeError, ValueError, RecursionError):
        if not dtype.hasobject:
            described: dict[str, Any] = {"dtype": np.lib.format.dtype_to_descr(dtype)}
            if dtype.type.__module__ == ML_DTYPES:
                described = {"dtype": f"|V{dtype.itemsize}", "ml_dtype": dtype.name}
            text = dump_json(described)
            fits = len(text) <= MAX_DESCRIPTION_NBYTES and not is_too_deep(described)
            if fits and parse_dtype(json.loads(text)) == dtype:
                return text
    with suppress(RecursionError):
        name = str(dtype)[:200]
    raise UsageError(f"the format cannot describe the dtype {name}; view the array as integers first")


def parse_dtype(subject: dict[str, Any]) -> np.dtype[Any]:
    description: Any = subject.get("dtype")
    try:
        dtype: np.dtype[Any] = np.lib.format.descr_to_dtype(description)
    except (TypeError, ValueError, LookupError, SyntaxError, RecursionError, OverflowError):
        raise DamageError("its dtype is not valid") from None
    require(dtype.itemsize and not dtype.hasobject and not dtype.shape, "its dtype is not plain data")
    return _ml_dtype(field(subject, "ml_dtype", str), dtype) if "ml_dtype" in subject else dtype


def _ml_dtype(name: str, stand_in: np.dtype[Any]) -> np.dtype[Any]:
    dtype = dtype_named(name)
    if dtype is None or dtype.type.__module__ != ML_DTYPES:
        warn(f"an array holds {name[:80]!r}, which needs the package {ML_DTYPES}; its items are given as {stand_in}")
        return stand_in
    require(dtype.itemsize == stand_in.itemsize, "its two dtypes contradict each other")
    return dtype


def holds_strings(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "SU"


def is_cupys(dtype: np.dtype[Any]) -> bool:
    """Tell whether CuPy has the dtype. It has only numbers."""
    return dtype.kind in "biufc" and dtype.type not in (np.longdouble, np.clongdouble)
