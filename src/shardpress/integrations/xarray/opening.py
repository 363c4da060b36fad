"""Finding the format of what is opened, and making a dataset of each group."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from shardpress.api.file_or_dataset import has_root
from shardpress.cuda.discovery import is_installed
from shardpress.errors import StorageError, UsageError
from shardpress.formats.dataset.layout import COMMITS, ROOT
from shardpress.formats.dataset.storage import Storage, storage_at
from shardpress.integrations.chunked.placement import Placement
from shardpress.integrations.hdf5 import require_h5py
from shardpress.integrations.xarray.classic_netcdf import classic_group
from shardpress.integrations.xarray.datasets import dataset_of
from shardpress.integrations.xarray.groups import Group, Options, Request
from shardpress.integrations.zarr import require_zarr
from shardpress.storage.paths import local_path, protocol_of
from shardpress.storage.remote import filesystem_at
from shardpress.storage.remote.options import StorageOptions

CLASSIC_NETCDF, WEB_PAGE = b"CDF", b"<"


def datasets_in(source: Any, decoding: dict[str, Any], keywords: dict[str, Any], *, with_inner: bool) -> dict[str, Any]:
    """Return the datasets by their paths, which start at the root unless a group is named, as in the stock engines."""
    request = request_for(keywords, decoding.get("drop_variables"), with_inner=with_inner)
    return {
        (path or ".") if request.options.group else f"/{path}": dataset_of(
            group, request.placement, decoding | {"drop_variables": request.dropped}
        )
        for path, group in groups_in(source, request).items()
    }


def request_for(keywords: dict[str, Any], dropped: Any = None, *, with_inner: bool) -> Request:
    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := sorted(keywords.keys() - known):
        raise UsageError(f"the engine has no keyword {unknown[0]!r}; its own are {', '.join(known)}")
    options = Options(**keywords)
    if not isinstance(options.group, str | None):
        raise UsageError(f"group must be a string, not {type(options.group).__name__}")
    dropped = frozenset([dropped] if isinstance(dropped, str) else () if dropped is None else dropped)
    return Request(options, Placement.checked(options.device, options.decoder), dropped, with_inner)


def groups_in(source: Any, request: Request) -> dict[str, Group]:
    """Return the groups by their paths below the one that is asked for."""
    if isinstance(source, bytes | memoryview) or hasattr(source, "read"):
        raise UsageError(f"the engine takes a path, a URL or one of zarr's stores, not {type(source).__name__}")
    if isinstance(source, str | os.PathLike) and not protocol_of(source):
        source = local_path(source)
        if not os.path.exists(source):
            raise StorageError(f"{source!r} does not exist")
    start = _start_of_file(source, request.options)
    if start is None and (storage := dataset_at(source, request.options.storage_options)):
        from shardpress.integrations.xarray.own_datasets import own_groups

        return own_groups(storage, request)
    if request.options.at is not None:
        raise UsageError("at names a snapshot, which only a dataset of shardpress has")
    if start is None:
        require_zarr()
        from shardpress.integrations.xarray.zarr_stores import zarr_groups

        return zarr_groups(source, request)
    if start == CLASSIC_NETCDF:
        return {"": classic_group(source, request)}
    require_h5py()
    if not is_installed("h5netcdf"):
        raise UsageError("netCDF-4 files need the package h5netcdf; install shardpress with the hdf5 extra")
    from shardpress.integrations.xarray.netcdf4 import netcdf4_groups

    return netcdf4_groups(source, request)


def dataset_at(source: Any, storage_options: Mapping[str, Any] | None) -> Storage | None:
    """Return our own dataset at that place, if there is one. A URL that is named like a Zarr store costs no request."""
    if not isinstance(source, str) or (
        protocol_of(source) and ("::" in source or source.rstrip("/").endswith(".zarr"))
    ):
        return None
    storage = storage_at(source, StorageOptions(storage_options, source))
    if not protocol_of(source):
        return storage if any(os.path.exists(storage.path_of(name)) for name in (ROOT, COMMITS)) else None
    return storage if has_root(storage.filesystem) else None


def _start_of_file(source: Any, options: Options) -> bytes | None:
    """Return the first bytes of a file, or None for anything else. A web server may give a page for a folder."""
    if not isinstance(source, str):
        return None
    if protocol_of(source) and any(url.endswith(("/", ".zarr", ".sp")) for url in source.split("::")):
        return None
    filesystem = filesystem_at(source, StorageOptions(options.storage_options, source))
    if (stat := filesystem.stat(filesystem.root)) is None or stat.is_folder:
        return None
    start = b"" if stat.is_special else filesystem.read(filesystem.root, 0, len(CLASSIC_NETCDF)) or b""
    return None if start.startswith(WEB_PAGE) and source.startswith(("http:", "https:")) else start
