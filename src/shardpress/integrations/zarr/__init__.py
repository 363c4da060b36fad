"""Ordinary Zarr v3 stores. Importing this package imports none of zarr, xarray and Dask."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from shardpress.codecs.codec import Codec
from shardpress.cuda.discovery import is_installed
from shardpress.errors import UsageError

if TYPE_CHECKING:
    from distributed import Client

    from shardpress.integrations.zarr.reports import ZarrWriteReport


def to_zarr(
    array: Any,
    store: Any,
    *,
    path: str | None = None,
    codec: str | Codec = "zstd",
    level: int | None = None,
    chunks: Sequence[int] | Mapping[str, int] | None = None,
    shards: Sequence[int] | Mapping[str, int] | None = None,
    attrs: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    device: str = "auto",
    client: "Client | None" = None,
) -> "ZarrWriteReport":
    """Write a Dask array, an array in memory or an xarray dataset as a sharded store that stock zarr opens.

    `store` is a path, a URL or one of zarr's stores, and `path` a place within it. `codec` is zstd or gzip.
    `chunks` and `shards` are shapes, or for xarray a length for each dimension's name.
    Nothing appears in the store, and nothing in it is replaced, until all the data is written.
    """
    _require_zarr()
    from shardpress.integrations.zarr.locations import Location
    from shardpress.integrations.zarr.sources import Options, checked_codec
    from shardpress.integrations.zarr.writing import write

    options = Options(checked_codec(codec, level), chunks, shards, attrs)
    return write(array, Location.of(store, path, storage_options, writes=True), options, overwrite, device, client)


def from_zarr(
    store: Any,
    *,
    path: str | None = None,
    device: str = "cpu",
    chunks: Any = None,
    allow_missing: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """A lazy Dask array, or an xarray dataset if `path` names a group. With `device="gpu"` its blocks are CuPy's.

    `chunks` are Dask's, or for a group a length for each dimension's name. The array's `report`, or the dataset's
    `encoding["report"]`, says what decodes each array, and why if that is stock zarr.
    A shard that is missing from what `to_zarr` wrote is damage, unless `allow_missing` reads it as the fill value.
    """
    _require_zarr()
    from shardpress.integrations.zarr.locations import Location
    from shardpress.integrations.zarr.reading import read

    return read(Location.of(store, path, storage_options, writes=False), device, chunks, allow_missing)


def _require_zarr() -> None:
    if not is_installed("zarr"):
        raise UsageError("Zarr stores need the package zarr; install shardpress with the zarr extra")
    import zarr

    if not hasattr(zarr, "dtype"):
        raise UsageError(f"zarr {zarr.__version__} is older than 3.1; install shardpress with the zarr extra")
