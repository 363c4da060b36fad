"""Each array's absolute bound, for callers that store the arrays in a format of their own."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from shardpress.arrays.interchange import is_dask_array, view_of
from shardpress.codecs.numeric.item_types import parse_item_type
from shardpress.codecs.primitives.extremes import Extremes, extremes_of
from shardpress.engine.bounds import Bound

if TYPE_CHECKING:
    from distributed import Client


def absolute_bounds(
    arrays: Mapping[str, Any], bounds: Mapping[str, Bound], client: "Client | None" = None
) -> dict[str, Bound]:
    """Resolve each `range_error` among what `Bounds.assigned` gave. Arrays that have no range are left out."""
    fill_values = {name: bound.fill_value for name, bound in bounds.items() if bound.range_error}
    extremes = finite_ranges({name: arrays[name] for name in fill_values}, fill_values, client)
    found = {name: bound.within(extremes.get(name, Extremes())) for name, bound in bounds.items()}
    return {name: bound for name, bound in found.items() if bound}


def finite_ranges(
    arrays: Mapping[str, Any], fill_values: Mapping[str, float | None], client: "Client | None" = None
) -> dict[str, Extremes]:
    """Measure arrays of floats where they lie. Dask arrays share one pass, on `client` or else where Dask chooses."""
    lazy = {name: array for name, array in arrays.items() if is_dask_array(array)}
    found = {name: _measure(array, fill_values.get(name)) for name, array in arrays.items() if name not in lazy}
    if lazy:
        from dask.base import compute
        from dask.delayed import delayed

        def for_blocks(name: str) -> list[Any]:
            blocks = lazy[name].to_delayed(optimize_graph=False).ravel()
            return [delayed(_measure)(block, fill_values.get(name)) for block in blocks]

        measured = compute(*map(for_blocks, lazy), scheduler=client)
        found |= dict(zip(lazy, map(Extremes.joined, measured), strict=True))
    return found


def _measure(array: Any, fill_value: float | None) -> Extremes:
    view = view_of(np.array(array) if isinstance(array, float) else array)
    with view.device.activate():
        return extremes_of(view, parse_item_type(view.dtype), fill_value)
