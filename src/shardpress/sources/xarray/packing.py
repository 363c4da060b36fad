"""Giving floats that xarray has decoded from integers their compact form back, wherever that loses nothing."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray
from xarray.conventions import decode_cf_variable, encode_cf_variable

from shardpress.sources.xarray.kinds import PACKING
from shardpress.sources.xarray.objects import on_host


def repacked(variable: Any) -> Any:
    """Return the integers that the encoding asks for, unless a value would not come back from them as it is."""
    packing = {key: variable.encoding[key] for key in PACKING if key in variable.encoding}
    is_of_integers = variable.dtype.kind == "f" and np.dtype(packing.get("dtype", float)).kind in "iu"
    if not (is_of_integers and variable.size and variable.attrs.keys().isdisjoint(PACKING)):
        return variable
    data = variable.data
    try:
        like = _packed(np.zeros(1, variable.dtype), packing)
    except (OverflowError, TypeError, ValueError):  # as with two fill values
        return variable
    if variable.chunks:
        flags = data.map_blocks(
            partial(_comes_back, packing=packing), chunks=(1,) * data.ndim, meta=np.empty((0,) * data.ndim, bool)
        )
        meta = np.empty((0,) * data.ndim, like.dtype)
        packed = data.map_blocks(partial(_integers, packing=packing), meta=meta) if flags.all().compute() else None
    else:
        packed = _integers(data, packing) if _comes_back(data, packing).all() else None
    if packed is None:
        return variable
    return xarray.Variable(variable.dims, packed, variable.attrs | like.attrs, variable.encoding)


def _packed(floats: NDArray[Any], packing: dict[str, Any]) -> Any:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):  # what they warn of is checked
        return encode_cf_variable(xarray.Variable("items", floats.ravel(), encoding=packing))


def _integers(block: Any, packing: dict[str, Any]) -> NDArray[Any]:
    return np.asarray(_packed(np.asarray(on_host(block)), packing).values).reshape(block.shape)


def _comes_back(block: Any, packing: dict[str, Any]) -> NDArray[np.bool_]:
    floats = np.asarray(on_host(block))
    again = decode_cf_variable("", xarray.Variable("items", (own := _packed(floats, packing)).data, own.attrs)).values
    is_same = again.dtype == floats.dtype and np.array_equal(again, floats.ravel(), equal_nan=True)
    return np.full((1,) * floats.ndim, is_same)
