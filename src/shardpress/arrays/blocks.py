"""A Dask array only declares what its blocks will be, so each is checked when it comes."""

import math
import sys
from typing import Any

import numpy as np

from shardpress.arrays.interchange import finished_view_of, is_array
from shardpress.arrays.view import Shape, View
from shardpress.cuda.device import is_instance
from shardpress.errors import UsageError


def checked_chunks(array: Any, what: str) -> tuple[Shape, ...]:
    """Return the lengths of its blocks along each axis. Refuse what cannot be stored, before anything is computed."""
    if any(math.isnan(length) for length in array.shape):
        raise UsageError(f"{what} has unknown chunk sizes; call its compute_chunk_sizes() first")
    if array.dtype.hasobject:
        raise UsageError(f"{what} has the dtype {array.dtype}, which holds Python objects and no bytes to compress")
    if is_instance(sys.modules["dask.array.utils"].meta_from_array(array), "numpy.ma", "MaskedArray"):
        raise UsageError(f"{what} is a masked array, and there is no room for a mask; store data and mask apart")
    return tuple(tuple(map(int, lengths)) for lengths in array.chunks)


def view_of_block(block: object, shape: Shape, dtype: np.dtype[Any], what: str) -> View:
    """Check a computed block against what its array declares, and return a view that any stream may read."""
    if not shape and isinstance(block, int | float | complex | str | bytes) and not is_array(block):
        block = np.array(block)
    if isinstance(block, np.generic) and block.dtype.kind == dtype.kind:
        # A scalar has lost its array's byte order, and the width of its strings.
        is_same = np.can_cast(block.dtype, dtype, "safe" if dtype.kind in "SU" else "equiv")
        block = np.array(block, dtype) if is_same else block
    view = finished_view_of(block, f"a block of {what}")
    if (view.dtype, view.shape) != (dtype, shape):
        raise UsageError(
            f"{what} declares a block as {dtype} of shape {shape}, but computes {view.dtype} of shape {view.shape}; "
            "tell Dask the true dtype and chunks"
        )
    return view
