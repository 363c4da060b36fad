"""Copying items between an array's dtype and the one that its chunks store."""

from dataclasses import replace
from typing import Any

import numpy as np

from shardpress.arrays.view import BYTE, View, copy
from shardpress.cuda.device import HOST

CHARACTER_NBYTES = 4


def copy_items(target: View, source: View) -> None:
    """Like `copy`, between a dtype and its stored form, or its other byte order."""
    if target.dtype == source.dtype or source.dtype.kind == "V":
        copy(target, source)
        for name in fields_of(source.dtype).keys() & fields_of(target.dtype).keys():
            if target.dtype[name] != source.dtype[name]:
                copy_items(_field(target, name), _field(source, name))
    elif source.device is HOST:
        np.copyto(target.as_array(), source.as_array())
    else:
        copy(_words(target, 1), _words(source, -1))


def _field(records: View, name: str) -> View:
    dtype, offset, *_ = fields_of(records.dtype)[name]
    return replace(records, offset=records.offset + offset, dtype=dtype)


def _words(view: View, step: int) -> View:
    """Add two axes: the words of an item, and their bytes, forwards or backwards."""
    nbytes = view.dtype.itemsize
    width = {"c": nbytes // 2, "U": CHARACTER_NBYTES}.get(view.dtype.kind, nbytes)
    shape, strides = (*view.shape, nbytes // width, width), (*view.strides, width, step)
    return replace(view, offset=view.offset + (width - 1) * (step < 0), shape=shape, strides=strides, dtype=BYTE)


def fields_of(dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return the fields by their names, without their titles."""
    fields: Any = dtype.fields
    return {name: fields[name] for name in dtype.names or ()}
