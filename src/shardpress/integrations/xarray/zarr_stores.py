"""The groups of a Zarr store. Stock zarr reads the metadata."""

from typing import Any

import zarr
from xarray.backends import ZarrStore
from zarr.errors import ContainsArrayError

from shardpress.display import one_line
from shardpress.errors import EntryNotFoundError, StorageError, UsageError, checked_flag
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.whole_arrays import whole_arrays
from shardpress.integrations.xarray.groups import Group, Request
from shardpress.integrations.zarr.lazy_arrays import reader_of
from shardpress.integrations.zarr.lossy_arrays import with_stored_loss
from shardpress.storage.paths import joined


def zarr_groups(source: Any, request: Request) -> dict[str, Group]:
    root = Location.of(source, None, request.options.storage_options, writes=False)
    with root.stock_errors():
        top = _opened(root, request)
        if request.path and not isinstance(top := top.get(request.path), zarr.Group):
            raise EntryNotFoundError(f"{root.objects.shown()!r} has no group {request.path!r}")
        members = top.members(max_depth=None) if request.with_inner else ()
        groups = {"": top} | {path: node for path, node in members if isinstance(node, zarr.Group)}
    return {
        path: _group(group, Location(root.store, root.root, joined(root.path, request.path, path)), request)
        for path, group in groups.items()
    }


def _opened(root: Location, request: Request) -> Any:
    """Open the root even for a group below it, since it holds the consolidated metadata."""
    options, shown = request.options, root.objects.shown()
    if options.zarr_format not in (None, 2, 3):
        raise UsageError(f"zarr_format must be 2 or 3, not {options.zarr_format!r}")
    consolidated = None if options.consolidated is None or checked_flag(options.consolidated, "consolidated") else False
    try:
        group = zarr.open_group(
            root.store, path=root.path, mode="r", zarr_format=options.zarr_format, use_consolidated=consolidated
        )
    except (FileNotFoundError, ContainsArrayError):
        raise StorageError(
            f"there is no netCDF file or Zarr group at {shown!r}; from_zarr reads a lone array"
        ) from None
    if options.consolidated and group.metadata.consolidated_metadata is None:
        raise UsageError(f"{shown!r} has no consolidated metadata")
    return group


def _group(group: Any, location: Location, request: Request) -> Group:
    shown = location.objects.shown()
    with location.stock_errors():
        store = ZarrStore(group, mode="r", use_zarr_fill_value_as_mask=group.metadata.zarr_format == 2)
        try:
            variables = store.get_variables()
        except KeyError as error:  # an array has no names for its dimensions
            raise UsageError(f"xarray cannot open {shown!r}; from_zarr reads its arrays: {one_line(error)}") from None
    arrays = dict(store.arrays())
    for name, variable in variables.items():
        variable.attrs = with_stored_loss(variable.attrs, arrays[name])
    allow_missing = checked_flag(request.options.allow_missing, "allow_missing")
    wholes = {} if allow_missing else whole_arrays(location.objects, arrays)
    readers = request.readers_for(
        variables, lambda name, placement: reader_of(arrays[name], location, name, placement, wholes.get(name))
    )
    return Group(shown, variables, store.get_attrs(), store.get_encoding(), readers)
