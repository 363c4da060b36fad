"""A group as an xarray dataset. xarray decides what each variable becomes, and we supply the numbers."""

from collections.abc import Mapping
from typing import Any

from dask.array.utils import meta_from_array

from shardpress.cuda.discovery import is_installed
from shardpress.display import one_line
from shardpress.errors import UsageError
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.shapes import check_dimensions
from shardpress.formats.zarr.whole_arrays import WholeArray, watched_store
from shardpress.integrations.chunked.placement import Placement
from shardpress.integrations.chunked.reports import ZARR, Route
from shardpress.integrations.chunked.unpacking import Unpacking, why_on_host
from shardpress.integrations.zarr.lazy_arrays import block_lengths, lazy_array
from shardpress.integrations.zarr.lossy_arrays import with_stored_loss


def lazy_dataset(
    group: Any,
    is_consolidated: bool,
    arrays: Mapping[str, Any],
    location: Location,
    placement: Placement,
    chunks: Any,
    wholes: Mapping[str, WholeArray],
) -> tuple[Any, dict[str, Route]]:
    dataset = _open(group, is_consolidated, bool(arrays), location, watched_store(location, wholes))
    check_dimensions(chunks, dataset.dims, "chunks")
    routes = {}
    for name, variable in dataset.variables.items():
        if name in dataset.xindexes:
            routes[name] = Route(ZARR, "xarray loads it as an index")
            continue
        with location.stock_errors(name):
            array = arrays[name]
        variable.attrs = with_stored_loss(variable.attrs, array)
        lengths = tuple((chunks or {}).get(dimension) for dimension in variable.dims)
        if reason := why_on_host(variable, array.dtype):
            blocks = block_lengths(array, lengths + (-1,) * (array.ndim - variable.ndim))
            variable.data = variable.chunk(dict(zip(variable.dims, blocks, strict=False))).data
            routes[name] = Route(ZARR, reason)
        else:
            stored, routes[name] = lazy_array(array, location, name, placement, lengths, wholes.get(name))
            variable.data = _unpacked(stored, variable)
    return dataset, routes


def _open(group: Any, is_consolidated: bool, has_arrays: bool, location: Location, store: Any) -> Any:
    shown = location.objects.shown()
    if not is_installed("xarray"):
        raise UsageError(f"{shown!r} is a group; install xarray, or name one of its arrays with path=")
    import xarray

    with location.stock_errors():
        if not has_arrays and (inner := sorted(group.group_keys())):
            raise UsageError(f"{shown!r} holds only groups, such as {inner[0]!r}; name one with path=")
        try:
            return xarray.open_zarr(store, group=location.path or None, chunks=None, consolidated=is_consolidated)
        except KeyError as error:  # an array has no names for its dimensions
            raise UsageError(f"xarray cannot open {shown!r}; name an array with path=: {one_line(error)}") from None


def _unpacked(stored: Any, variable: Any) -> Any:
    if not (unpacking := Unpacking.of(variable, stored.dtype)):
        return stored
    meta = meta_from_array(stored, dtype=variable.dtype)
    return stored.map_blocks(unpacking, dtype=variable.dtype, meta=meta, token="unpack")
