"""`from_zarr`: opening an array or a group, and saying how it will be read."""

from contextlib import suppress
from typing import Any

import zarr
from zarr.errors import ContainsArrayError

from shardpress.display import some_of
from shardpress.errors import StorageError, checked_flag
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.whole_arrays import whole_arrays
from shardpress.integrations.chunked.placement import Placement
from shardpress.integrations.chunked.reports import ReadReport
from shardpress.integrations.zarr.lazy_arrays import lazy_array
from shardpress.integrations.zarr.lossy_arrays import with_stored_loss
from shardpress.sources.marked_arrays import mark


def read(location: Location, placement: Placement, chunks: Any, allow_missing: bool) -> Any:
    is_for_gpu = placement.is_for_gpu
    allow_missing = checked_flag(allow_missing, "allow_missing")
    with location.stock_errors():
        node, members, is_consolidated = _node_at(location)
    arrays = {name: member for name, member in members.items() if isinstance(member, zarr.Array)}
    wholes = {} if allow_missing else whole_arrays(location.objects, arrays)
    if isinstance(node, zarr.Array):
        array, route = lazy_array(node, location, "", placement, chunks, wholes.get(""))
        mark(array, with_stored_loss(node.attrs.asdict(), node))
        array.report = ReadReport._logged(
            location.objects.shown(), {location.path: route}, [location.path] if is_for_gpu else [], []
        )
        return array

    from shardpress.integrations.zarr.xarray_reading import lazy_dataset

    dataset, routes = lazy_dataset(node, is_consolidated, arrays, location, placement, chunks, wholes)
    wanted_on_gpu = [name for name in routes if is_for_gpu and name not in dataset.xindexes]
    inner = sorted(members.keys() - arrays.keys())
    left_out = [f"the groups {some_of(inner)} are no part of the dataset; read each with path="] if inner else []
    dataset.encoding["report"] = ReadReport._logged(location.objects.shown(), routes, wanted_on_gpu, left_out)
    return dataset


def _node_at(location: Location) -> tuple[Any, dict[str, Any], bool]:
    """Return an array or a group, its members, and whether the root's consolidated metadata describes it.

    For an inner node that may be stale, so it counts only where nothing else is found, as on a server with no listings.
    """
    node = None
    with suppress(FileNotFoundError):
        node = zarr.open(location.store, path=location.path, mode="r")
    members = {} if node is None else _members_of(node)
    if location.path and not members:
        with suppress(FileNotFoundError, KeyError, ContainsArrayError):
            if (root := zarr.open_group(location.store, mode="r")).metadata.consolidated_metadata is not None:
                return (inner := root[location.path]), _members_of(inner), True
    if node is None:
        raise StorageError(f"there is no Zarr array or group at {location.objects.shown()!r}")
    return node, members, not location.path and getattr(node.metadata, "consolidated_metadata", None) is not None


def _members_of(node: Any) -> dict[str, Any]:
    """An array is its own only member, without a name."""
    return {"": node} if isinstance(node, zarr.Array) else dict(node.members())
