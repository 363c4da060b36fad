"""Giving new items the dtype of the stored array. Stock zarr casts without looking, and we refuse to change a value."""

import numpy as np

from shardpress.arrays.interchange import finished_view_of
from shardpress.arrays.view import View
from shardpress.errors import UsageError
from shardpress.formats.zarr.dtypes import stored_dtype

# The kinds of dtype to which each can be cast.
KINDS = {**dict.fromkeys("biuf", "biufc"), "c": "c", "S": "S", "U": "U", "M": "M", "m": "m"}


def check_cast(given: np.dtype[np.generic], stored: np.dtype[np.generic], what: str) -> None:
    if _needs_cast(given, stored, what) and stored.kind not in KINDS.get(given.kind, ""):
        raise UsageError(f"{what} is of {given}, which the store's {stored} cannot hold")


def cast_exactly(view: View, dtype: np.dtype[np.generic], what: str) -> View:
    """Cast where the items lie. Floats may be rounded to narrower ones, and any other change is refused."""
    if not _needs_cast(view.dtype, dtype, what):
        return view
    with view.device.activate(), np.errstate(all="ignore"):
        given = view.as_array()
        stored = given.astype(dtype.newbyteorder("="))
        if given.dtype.kind in "fc" and dtype.kind in "fc":
            is_lost = np.isfinite(stored) != np.isfinite(given)
        else:  # the first comparison may round both sides alike, and NaT equals nothing
            back = (stored.real if dtype.kind == "c" else stored).astype(given.dtype)
            is_lost = ((stored != given) | (back != given)) & ((given == given) | (stored == stored))
        if is_lost.any():
            raise UsageError(f"the store's {dtype} cannot hold {given.ravel()[int(is_lost.argmax())]} of {what}")
        return finished_view_of(stored, what)


def _needs_cast(given: np.dtype[np.generic], stored: np.dtype[np.generic], what: str) -> bool:
    if stored.hasobject:
        return not (given.hasobject or given.kind in "SU")
    return given.hasobject or stored_dtype(given, what).newbyteorder("<") != stored.newbyteorder("<")
