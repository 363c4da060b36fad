"""Choosing the Dask blocks of a group's variables."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from shardpress.arrays.view import Shape
from shardpress.formats.chunked.boxes import grown
from shardpress.formats.zarr.shapes import CHUNK_NBYTES, block_shape


class Grid(NamedTuple):
    chunk: Shape
    """What is read as one. Contiguous data is read in slabs."""
    block: Shape
    """The block that suits this variable alone."""
    unit: Shape
    """What a smaller block should be a multiple of."""

    @classmethod
    def of(cls, variable: Any) -> Self:
        shape, item_nbytes, encoding = _lengths(variable.shape), max(variable.dtype.itemsize, 1), variable.encoding
        stored, ones = encoding.get("chunks") or encoding.get("chunksizes"), (1,) * variable.ndim
        chunk = _lengths(stored) if stored else grown(ones, shape, CHUNK_NBYTES // item_nbytes)
        shard = _lengths(encoding.get("shards") or chunk)
        block = block_shape(shape, chunk, shard, item_nbytes)
        unit = tuple(outer if outer <= size else inner for inner, outer, size in zip(chunk, shard, block, strict=True))
        return cls(chunk, block, unit if stored else ones)


def preferred_chunks(variables: Mapping[str, Any]) -> dict[str, dict[Hashable, int]]:
    """Return each variable's block, by its dimensions.

    Variables whose stored chunks agree along a dimension get blocks that agree, as `Dataset.chunks` and `map_blocks`
    need. A dimension that a block spans is left out, so that xarray does not warn a user who cuts it.
    """
    grids = {name: Grid.of(variable) for name, variable in variables.items()}
    least: dict[Hashable, int] = {}
    for name, variable in variables.items():
        for dimension, size in zip(variable.dims, grids[name].block, strict=True):
            least[dimension] = min(least.get(dimension, size), size)
    return {
        name: {
            dimension: max(least[dimension] // unit, 1) * unit
            for dimension, unit, length in zip(variable.dims, grids[name].unit, variable.shape, strict=True)
            if max(least[dimension], unit) < length
        }
        for name, variable in variables.items()
    }


def _lengths(given: Any) -> Shape:
    """Return a positive length for each axis. An irregular grid has many, of which this takes the greatest."""
    return tuple(int(np.max(length, initial=1)) for length in given)
