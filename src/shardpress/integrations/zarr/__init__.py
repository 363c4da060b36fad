"""Ordinary Zarr v3 stores. Importing this package imports none of zarr, xarray and Dask."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from shardpress.api.job import Job, starting_call, waiting_call
from shardpress.api.runner import Runner
from shardpress.codecs.codec import Codec
from shardpress.cuda.discovery import is_installed
from shardpress.errors import UsageError, checked_flag

if TYPE_CHECKING:
    from distributed import Client

    from shardpress.sources.xarray.bounds import ByVariable


def prepare_zarr(
    array: Any,
    store: Any,
    *,
    path: str | None = None,
    codec: str | Codec | None = None,
    level: int | None = None,
    error_bound: "ByVariable" = None,
    range_error: "ByVariable" = None,
    relative_error: "ByVariable" = None,
    fill_value: "ByVariable" = None,
    allow_second_loss: bool = False,
    chunks: Sequence[int] | Mapping[str, int] | None = None,
    shards: Sequence[int] | Mapping[str, int] | bool | None = None,
    attrs: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    append_dim: Hashable | None = None,
    region: Mapping[str, slice | str] | Sequence[slice] | slice | str | None = None,
    safe_chunks: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    device: str = "auto",
    client: "Client | None" = None,
) -> Job[Any]:
    """Start writing a Dask array, an array in memory or an xarray dataset as a store that stock zarr opens.

    `store` is a path, a URL or one of zarr's stores, and `path` a place within it. `codec` is zstd or gzip, or one of
    our codecs for numbers, which zarr reads wherever shardpress is installed.
    `chunks` and `shards` are shapes, or for xarray a length for each dimension's name. `shards` may also be a bool; by
    default an array has them and a dataset has none.
    Nothing appears in the store, and nothing in it is replaced, until all the data is written. The call returns once
    the arrays in this process may be changed again, and the job's result is its report.

    `error_bound`, `range_error` and `relative_error` let floats move by that much, and `fill_value` is kept exactly.
    For xarray each may also map variables' names to numbers. The bound is recorded in the array's attributes, and data
    that has one is refused another, unless `allow_second_loss`. Appends and regions keep the stored bound.

    `append_dim` extends a stored dataset along a dimension, or an array along an axis. `region` writes into one, shard
    by shard: it is "auto" or a slice for each dimension's name, or for an array a tuple of slices. A region that cuts
    through shards is refused where another writer could undo it, unless `safe_chunks` is False.

    An append casts its items to the stored dtype: floats are rounded, and any other change of a value is refused. It
    replaces stored variables that lack the dimension, and adds new ones. Outside a folder, appends take turns by a
    lease that expires 30 seconds after a kill. Stock zarr encodes what we cannot, such as v2 and Blosc, with a warning.
    """
    require_zarr()
    from shardpress.api.array_job import OWN_ARRAYS, ArrayJob
    from shardpress.formats.zarr.contents import Options
    from shardpress.formats.zarr.locations import Location
    from shardpress.formats.zarr.numbers.choice import checked_codec
    from shardpress.integrations.zarr.lossy_arrays import Tolerance
    from shardpress.integrations.zarr.writing import Mode, planner_for
    from shardpress.sources.xarray.bounds import VariableBounds

    options = Options(checked_codec(codec, level), chunks, shards, attrs)
    mode = Mode(checked_flag(overwrite, "overwrite"), append_dim, region, checked_flag(safe_chunks, "safe_chunks"))
    location, runner = Location.of(store, path, storage_options, writes=True), Runner.choose(device, client, None)
    bounds = {"error_bound": error_bound, "range_error": range_error, "relative_error": relative_error}
    given = VariableBounds(**bounds, fill_value=fill_value, allow_second_loss=allow_second_loss)
    tolerance = Tolerance.checked(given, options.codec, runner.client)
    planner, are_lazy = planner_for(
        array, location, options, mode, tolerance, has_codec=codec is not None or bool(level)
    )
    if runner.client and location.is_private and any(are_lazy):
        raise UsageError(f"{location.root.shown()!r} is this process's own, so no worker can write it")
    shown = location.objects.shown()
    job = ArrayJob("to_zarr", shown, planner, runner, not all(are_lazy), "" if append_dim is None else shown)
    settings = {"codec": options.codec.name, "level": level, "chunks": chunks, "shards": shards, "overwrite": overwrite}
    lossy = {name: str(value) for name, value in bounds.items() if value is not None}
    job.describe(
        [OWN_ARRAYS], settings | ({"codec": None} if lossy and codec is None else {}) | lossy | mode.described()
    )
    return Job(job)


submit_zarr = starting_call(prepare_zarr, "submit_zarr")
to_zarr = waiting_call(prepare_zarr, "to_zarr", "`submit_zarr`, then wait for its report.")


def from_zarr(
    store: Any,
    *,
    path: str | None = None,
    device: str = "cpu",
    decoder: str = "auto",
    chunks: Any = None,
    allow_missing: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """A lazy Dask array, or an xarray dataset if `path` names a group. With `device="gpu"` its blocks are CuPy's.

    Those are decoded on the GPU, except that the CPU is sooner done with a read of up to 2 MiB, which is then uploaded.
    A `decoder` of "gpu" or "cpu" takes all the reads there.

    `chunks` are Dask's, or for a group a length for each dimension's name. The array's `report`, or the dataset's
    `encoding["report"]`, says what decodes each array, and why if that is stock zarr.
    An array's `direct` is indexed like it, but reads at once in this thread, without Dask.
    A shard that is missing from what `to_zarr` wrote is damage, unless `allow_missing` reads it as the fill value.

    Groups inside a group are left out, with a warning. A block raises `StorageError` if its array has been deleted,
    shrunk or recoded since it was opened.
    """
    require_zarr()
    from shardpress.formats.zarr.locations import Location
    from shardpress.integrations.chunked.placement import Placement
    from shardpress.integrations.zarr.reading import read

    placement = Placement.checked(device, decoder)
    return read(Location.of(store, path, storage_options, writes=False), placement, chunks, allow_missing)


def require_zarr() -> None:
    if not is_installed("zarr"):
        raise UsageError("Zarr stores need the package zarr; install shardpress with the zarr extra")
    import zarr

    if not hasattr(zarr, "dtype"):
        raise UsageError(f"zarr {zarr.__version__} is older than 3.1; install shardpress with the zarr extra")
