"""The dtypes that arrays have in a store. Zarr's records have no byte orders, padding or arrays in their fields."""

from contextlib import suppress
from typing import Any

import numpy as np

from shardpress.arrays.dtypes import describe_dtype, parse_dtype
from shardpress.arrays.view import BYTE
from shardpress.errors import DamageError, UsageError
from shardpress.formats.chunked.items import fields_of

ORIGINAL_DTYPE = "shardpress_dtype"  # an attribute, of records that Zarr cannot describe exactly


def stored_dtype(dtype: np.dtype[Any], what: str) -> np.dtype[Any]:
    if dtype.names is not None and dtype.itemsize:
        return _stored_record(dtype, what)
    is_numpys = dtype.type.__module__ == "numpy" and dtype.type not in (np.longdouble, np.clongdouble)
    if not is_numpys or dtype.hasobject or not dtype.itemsize:
        raise UsageError(f"Zarr has no type for {dtype}, which {what} holds; view it as another dtype first")
    return np.dtype(dtype.str)  # zarr knows only one of C's names for each width


def _stored_record(dtype: np.dtype[Any], what: str) -> np.dtype[Any]:
    """Return a record of the same size and offsets, with little-endian fields. Padding and arrays become raw bytes."""
    describe_dtype(dtype)  # which refuses fields that overlap
    fields: list[tuple[str, np.dtype[Any]]] = []
    end = 0
    for name, (kind, offset, *_) in [*fields_of(dtype).items(), ("", (BYTE, dtype.itemsize))]:
        if offset > end:
            fields.append((f"padding_at_{end}", np.dtype(f"V{offset - end}")))
        if name:
            plain = np.dtype(f"V{kind.itemsize}") if kind.shape else kind
            fields.append((name, stored_dtype(plain, what).newbyteorder("<")))
        end = offset + kind.itemsize
    return np.dtype(fields)


def attributes_for(dtype: np.dtype[Any], stored: np.dtype[Any]) -> dict[str, Any]:
    return {} if dtype == stored else {ORIGINAL_DTYPE: describe_dtype(dtype)}


def original_dtype(stored: np.dtype[Any], attributes: dict[str, Any]) -> np.dtype[Any]:
    """Return the dtype that the attributes keep, unless it does not fit: another tool may have copied them there."""
    if stored.names and isinstance(described := attributes.get(ORIGINAL_DTYPE), dict):
        with suppress(DamageError, UsageError):
            dtype = parse_dtype(described)
            if stored_dtype(dtype, "") == stored:
                return dtype
    return stored
