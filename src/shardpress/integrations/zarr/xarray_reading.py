"""A group as an xarray dataset. xarray decides what each variable becomes, and we supply the numbers."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from dask.array.utils import meta_from_array

from shardpress.cuda.device import Array
from shardpress.cuda.discovery import is_installed
from shardpress.display import one_line
from shardpress.errors import UsageError
from shardpress.formats.zarr.dtypes import GPU_KINDS
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.shapes import check_dimensions
from shardpress.formats.zarr.whole_arrays import WholeArray, watched_store
from shardpress.integrations.chunked.placement import Placement
from shardpress.integrations.chunked.reports import ZARR, Route
from shardpress.integrations.zarr.lazy_arrays import block_lengths, lazy_array

MARKERS = ("_FillValue", "missing_value")


def lazy_dataset(
    group: Any,
    arrays: Mapping[str, Any],
    location: Location,
    placement: Placement,
    chunks: Any,
    wholes: Mapping[str, WholeArray],
) -> tuple[Any, dict[str, Route]]:
    dataset = _open(group, bool(arrays), location, watched_store(location, wholes))
    check_dimensions(chunks, dataset.dims, "chunks")
    routes = {}
    for name, variable in dataset.variables.items():
        if name in dataset.xindexes:
            routes[name] = Route(ZARR, "xarray loads it as an index")
            continue
        with location.stock_errors(name):
            array = arrays[name]
        lengths = tuple((chunks or {}).get(dimension) for dimension in variable.dims)
        if reason := _why_xarray_decodes(variable, array):
            blocks = block_lengths(array, lengths + (-1,) * (array.ndim - variable.ndim))
            variable.data = variable.chunk(dict(zip(variable.dims, blocks, strict=False))).data
            routes[name] = Route(ZARR, reason)
        else:
            stored, routes[name] = lazy_array(array, location, name, placement, lengths, wholes.get(name))
            variable.data = _unpacked(stored, variable)
    return dataset, routes


def _open(group: Any, has_arrays: bool, location: Location, store: Any) -> Any:
    shown = location.objects.shown()
    if not is_installed("xarray"):
        raise UsageError(f"{shown!r} is a group; install xarray, or name one of its arrays with path=")
    import xarray

    with location.stock_errors():
        if not has_arrays and (inner := sorted(group.group_keys())):
            raise UsageError(f"{shown!r} holds only groups, such as {inner[0]!r}; name one with path=")
        try:
            is_consolidated = not location.path and group.metadata.consolidated_metadata is not None
            return xarray.open_zarr(store, group=location.path or None, chunks=None, consolidated=is_consolidated)
        except KeyError as error:  # an array has no names for its dimensions
            raise UsageError(f"xarray cannot open {shown!r}; name an array with path=: {one_line(error)}") from None


def _why_xarray_decodes(variable: Any, array: Any) -> str | None:
    if variable.dtype.kind not in GPU_KINDS or array.dtype.kind not in GPU_KINDS:
        return f"xarray gives it as {variable.dtype}, which stays on the host"
    if "_Unsigned" in variable.encoding:
        return "xarray changes its sign, and it stays on the host"
    if variable.dtype.kind not in "fc" and markers_in(variable.encoding):
        return "xarray masks it as integers, and it stays on the host"
    return None


def markers_in(settings: Mapping[str, Any]) -> list[Any]:
    """Return the stored values that stand for none, other than NaN."""
    given = (np.ravel(settings.get(key, [])) for key in MARKERS)
    return [marker for markers in given for marker in markers if marker is not None and marker == marker]


def _unpacked(stored: Any, variable: Any) -> Any:
    """Mask and scale as the CF conventions say. xarray's own steps would pull a CuPy block to the host."""
    markers = markers_in(variable.encoding)
    scale, offset = (_number(variable.encoding.get(key)) for key in ("scale_factor", "add_offset"))
    if stored.dtype == variable.dtype and not markers and scale is None and offset is None:
        return stored
    unpack = partial(_unpack_block, variable.dtype, markers, scale, offset)
    meta = meta_from_array(stored, dtype=variable.dtype)
    return stored.map_blocks(unpack, dtype=variable.dtype, meta=meta, token="unpack")


def _number(attribute: Any) -> Any:
    return np.asarray(attribute).item() if np.ndim(attribute) else attribute


def _unpack_block(dtype: np.dtype[Any], markers: list[Any], scale: Any, offset: Any, block: Array) -> Array:
    values = block.astype(dtype)
    for marker in markers:
        values[values == marker] = np.nan
    if scale is not None:
        values *= scale
    if offset is not None:
        values += offset
    return values
