"""A Dask array over a reader."""

import secrets
from typing import Any

import dask.array
import numpy as np

from shardpress.api.dask_arrays import meta_for
from shardpress.arrays.view import Shape
from shardpress.display import one_line
from shardpress.errors import UsageError
from shardpress.formats.zarr.shapes import block_shape
from shardpress.integrations.chunked.readers import DirectArray, Reader


def dask_array(reader: Reader, lengths: tuple[Shape, ...], prefix: str) -> Any:
    lazy = dask.array.from_array(
        reader,
        chunks=lengths,
        name=f"{prefix}-{secrets.token_hex(16)}",  # a store may change between two calls
        meta=meta_for(reader.place, reader.ndim, reader.dtype),
        inline_array=True,
    )
    lazy.direct = DirectArray(reader)
    return lazy


def block_lengths(shape: Shape, item_nbytes: int, chunk: Shape, shard: Shape, wanted: Any) -> tuple[Shape, ...]:
    """Return Dask's chunks for an array.

    `wanted` is in any form that Dask takes, and an axis of None gets our choice.
    """
    chunk, shard = (tuple(max(length, 1) for length in lengths) for lengths in (chunk, shard))
    ours = block_shape(shape, chunk, shard, item_nbytes)
    if isinstance(wanted, tuple | list) and len(wanted) == len(shape):
        wanted = tuple(own if given is None else given for given, own in zip(wanted, ours, strict=True))
    try:
        item = np.dtype(f"V{item_nbytes}")
        lengths = dask.array.core.normalize_chunks(
            ours if wanted is None else wanted, shape, dtype=item, previous_chunks=shard
        )
    except (ArithmeticError, TypeError, ValueError) as error:
        raise UsageError(f"chunks of {wanted!r} do not suit a shape of {shape}: {one_line(error)}") from None
    return tuple(lengths)
