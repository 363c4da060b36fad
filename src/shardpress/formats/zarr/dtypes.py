"""Zarr's records have no byte orders, padding or arrays in their fields, and CuPy has only numbers."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from shardpress.arrays.dtypes import describe_dtype, parse_dtype
from shardpress.arrays.view import BYTE, View, copy
from shardpress.cuda.device import HOST
from shardpress.errors import DamageError, UsageError

ORIGINAL_DTYPE = "shardpress_dtype"  # an attribute, of records that Zarr cannot describe exactly
CHARACTER_NBYTES = 4


def is_cupys(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" and dtype.type not in (np.longdouble, np.clongdouble)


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
    for name, (kind, offset, *_) in [*_fields_of(dtype).items(), ("", (BYTE, dtype.itemsize))]:
        if offset > end:
            fields.append((f"padding_at_{end}", np.dtype(f"V{offset - end}")))
        if name:
            plain = np.dtype(f"V{kind.itemsize}") if kind.shape else kind
            fields.append((name, stored_dtype(plain, what).newbyteorder("<")))
        end = offset + kind.itemsize
    return np.dtype(fields)


def _fields_of(dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return the fields by their names, without their titles."""
    fields: Any = dtype.fields
    return {name: fields[name] for name in dtype.names or ()}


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


def copy_items(target: View, source: View) -> None:
    """Like `copy`, between a dtype and its stored form, or its other byte order."""
    if target.dtype == source.dtype or source.dtype.kind == "V":
        copy(target, source)
        for name in _fields_of(source.dtype).keys() & _fields_of(target.dtype).keys():
            if target.dtype[name] != source.dtype[name]:
                copy_items(_field(target, name), _field(source, name))
    elif source.device is HOST:
        np.copyto(target.as_array(), source.as_array())
    else:
        copy(_words(target, 1), _words(source, -1))


def _field(records: View, name: str) -> View:
    dtype, offset, *_ = _fields_of(records.dtype)[name]
    return replace(records, offset=records.offset + offset, dtype=dtype)


def _words(view: View, step: int) -> View:
    """Add two axes: the words of an item, and their bytes, forwards or backwards."""
    nbytes = view.dtype.itemsize
    width = {"c": nbytes // 2, "U": CHARACTER_NBYTES}.get(view.dtype.kind, nbytes)
    shape, strides = (*view.shape, nbytes // width, width), (*view.strides, width, step)
    return replace(view, offset=view.offset + (width - 1) * (step < 0), shape=shape, strides=strides, dtype=BYTE)
