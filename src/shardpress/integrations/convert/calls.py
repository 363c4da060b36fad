"""The calls that read through xarray. Importing this module imports neither xarray nor Dask."""

import glob
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from shardpress.api import calls
from shardpress.api.calls import Options
from shardpress.api.dataset import Dataset
from shardpress.api.file_or_dataset import first_given
from shardpress.api.runner import Runner, Workers
from shardpress.cuda.discovery import is_installed
from shardpress.errors import ShardpressError, StorageError, UsageError, checked_flag
from shardpress.formats.dataset.faults import reporting_faults
from shardpress.formats.dataset.layout import COMMITS, ROOT
from shardpress.formats.dataset.storage import storage_at
from shardpress.integrations.convert.places import Wait, Workplace, wait_quietly
from shardpress.integrations.convert.reports import ConvertReport
from shardpress.integrations.zarr import require_zarr
from shardpress.jobs.reports import VerifyReport
from shardpress.sources.local.globbing import expand
from shardpress.sources.patterns import Globs, texts_of
from shardpress.sources.selection import Paths, is_xarray, list_sources
from shardpress.sources.xarray.bounds import ByVariable, VariableBounds
from shardpress.storage.paths import PathLike, local_path, protocol_of
from shardpress.storage.remote.options import StorageOptions

if TYPE_CHECKING:
    from distributed import Client

    from shardpress.integrations.convert.dataset_output import DatasetOutput

OF_OTHER_FORMATS = (".nc", ".nc4", ".h5", ".hdf5", ".he5", ".npy")
ZARR_ROOTS = ("zarr.json", ".zgroup")


def convert(
    sources: Paths,
    dest: PathLike,
    *,
    error_bound: ByVariable = None,
    range_error: ByVariable = None,
    relative_error: ByVariable = None,
    fill_value: ByVariable = None,
    allow_second_loss: bool = False,
    concat_dim: str | None = None,
    drop_variables: str | Iterable[str] | None = None,
    overwrite: bool = False,
    storage_options: Options = None,
    device: str = "auto",
    client: "Client | None" = None,
    workers: Workers = None,
    _wait: Wait = wait_quietly,
) -> ConvertReport:
    """Store netCDF, HDF5 or `.npy` files, Zarr stores or datasets as one dataset, or as Zarr if `dest` ends in `.zarr`.

    It is exact unless it is given bounds, which are as for `compress` with an xarray object. Several sources are joined
    by their coordinates, or in their order along `concat_dim`. All that was stored is then read back and compared, and
    the report has each variable's ratio and largest error.
    """
    since, paths, location = time.monotonic(), _paths_of(sources), _location_of(dest)
    if location.lower().endswith(OF_OTHER_FORMATS):
        raise UsageError("convert writes a dataset, or a Zarr store if the name ends in .zarr; xarray writes netCDF")
    if inside := [path for path in paths if _lies_in(path, location) or _lies_in(location, path)]:
        raise UsageError(f"the output would replace or change the input {inside[0]!r}; write it elsewhere")
    where = Workplace.for_files(paths, Runner.choose(device, client, workers), _wait)
    _require_xarray()
    from shardpress.integrations.convert.conversion import converted
    from shardpress.integrations.convert.inputs import Sources

    bounds = VariableBounds(
        error_bound=error_bound,
        range_error=range_error,
        relative_error=relative_error,
        fill_value=fill_value,
        allow_second_loss=allow_second_loss,
    )
    output = _output_for(location)(location, storage_options, checked_flag(overwrite, "overwrite"))
    inputs = Sources(paths, storage_options, concat_dim, tuple(texts_of(drop_variables)))
    return converted(inputs, output, bounds, where, since)


def verify(
    dest: PathLike,
    *,
    at: str | None = None,
    against: Any = None,
    exclude: Globs = None,
    files_from: PathLike | None = None,
    links: str | None = None,
    allow_trailing: bool = False,
    concat_dim: str | None = None,
    drop_variables: str | Iterable[str] | None = None,
    storage_options: Options = None,
    device: str = "auto",
    client: "Client | None" = None,
    workers: Workers = None,
    _wait: Wait = wait_quietly,
) -> VerifyReport:
    """Check every stored byte, and compare with the sources, if they are given as they were to `compress` or `convert`.

    The sources are compared with the latest snapshot. With `at` that is another one, and only its bytes are checked.
    Damage and differences raise a `DamageError`, whose `report` lists them.

    A dataset that holds an xarray object, or a Zarr store, is compared variable by variable, each within its bound.
    `against` may then be an xarray object too.
    """
    common: dict[str, Any] = {"at": at, "storage_options": storage_options, "device": device}
    common |= {"client": client, "workers": workers}
    for_files: dict[str, Any] = {"exclude": exclude, "files_from": files_from, "links": links}
    for_files |= {"allow_trailing": allow_trailing}
    if against is None or not (holder := holder_of_variables(dest, at, storage_options)):
        if concat_dim is not None or drop_variables is not None:
            raise UsageError("concat_dim and drop_variables are for comparing what convert wrote with its sources")
        report: VerifyReport = _wait(calls.prepare_verify(dest, against=against, **for_files, **common))
        return report
    if name := first_given(for_files):
        raise UsageError(f"{name} is for comparing files, but variables are compared here")
    location, is_object = _location_of(dest), is_xarray(against)
    paths = [] if is_object else _paths_of(against)
    where = Workplace.for_files(paths, Runner.choose(device, client, workers), _wait)
    _require_xarray()
    from shardpress.integrations.convert.inputs import Opener, Sources, shown
    from shardpress.integrations.convert.verifying import verified

    whole = _wait(calls.prepare_verify(dest, **common)) if holder == "dataset" else None
    sources = against if is_object else Sources(paths, storage_options, concat_dim, tuple(texts_of(drop_variables)))
    return verified(
        lambda place: Opener(place, storage_options, at=at).opened(location), shown(location), sources, whole, where
    )


def holder_of_variables(dest: PathLike, at: str | None, storage_options: Options) -> str | None:
    """Return "zarr" for a Zarr store, and "dataset" for one that holds an xarray object."""
    with suppress(ShardpressError), reporting_faults():  # the check of its bytes says what is wrong
        location = _location_of(dest)
        if protocol_of(location):
            is_zarr = _is_named_like_zarr(location)
        elif not os.path.isdir(location):
            return None
        else:
            is_zarr = _holds_any(location, ZARR_ROOTS)
        if is_zarr or Dataset(storage_at(dest, StorageOptions(storage_options, dest)), at=at)._holds_xarray:
            return "zarr" if is_zarr else "dataset"
    return None


def _paths_of(sources: Paths) -> list[str]:
    """Expand the globs, each in the order of its names."""
    if is_xarray(sources):
        raise UsageError("convert takes paths; compress and to_zarr take xarray's objects")
    paths = []
    for path in map(_location_of, list_sources(sources)):
        if os.path.isdir(path) and not _holds_any(path, (*ZARR_ROOTS, ".zarray", ROOT, COMMITS)):
            raise UsageError(f"{path!r} is a folder, but no Zarr store or dataset; name its files, as with *.nc")
        if protocol_of(path) or os.path.exists(path):
            paths.append(path)
            continue
        base, matches = expand(path) if glob.has_magic(path) else ("", [])
        if not matches:
            raise StorageError(f"{path!r} {'matches nothing' if glob.has_magic(path) else 'does not exist'}")
        paths += [os.path.join(base, match) for match in matches]
    if not paths or len(set(paths)) < len(paths):
        raise UsageError("a source is given twice" if paths else "no sources were given")
    return paths


def _output_for(location: str) -> "type[DatasetOutput]":
    if _is_named_like_zarr(location):
        require_zarr()
        from shardpress.integrations.convert.zarr_output import ZarrOutput

        return ZarrOutput
    from shardpress.integrations.convert.dataset_output import DatasetOutput

    return DatasetOutput


def _holds_any(folder: str, names: Iterable[str]) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in names)


def _location_of(path: PathLike) -> str:
    return str(path) if protocol_of(path) else local_path(path)


def _lies_in(inner: str, outer: str) -> bool:
    inner, outer = (own.rstrip("/") if protocol_of(own) else os.path.realpath(own) for own in (inner, outer))
    return f"{inner}/".startswith(f"{outer}/")


def _is_named_like_zarr(location: str) -> bool:
    return location.partition("?")[0].rstrip("/").lower().endswith(".zarr")


def _require_xarray() -> None:
    if not is_installed("xarray"):
        raise UsageError("this needs the package xarray; install shardpress with the hdf5 or the zarr extra")
