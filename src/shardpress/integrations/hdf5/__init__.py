"""The arrays of HDF5 and netCDF-4 files. Importing this package imports neither h5py nor Dask."""

from collections.abc import Mapping
from typing import Any

from shardpress.cuda.discovery import is_installed
from shardpress.errors import UsageError
from shardpress.storage.paths import PathLike


def from_hdf5(
    path_or_url: PathLike,
    name: str,
    *,
    device: str = "cpu",
    decoder: str = "auto",
    chunks: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """The dataset or variable `name` as a lazy Dask array, with the values that h5py gives.

    The options are those of `from_zarr`, and so are the array's `direct` and its `report`, which says if h5py decodes
    the array, and why.

    Each process first lists the places of all the chunks, which from a URL may take many requests. A file that another
    process is writing, also as SWMR, is refused.
    """
    require_h5py()
    from shardpress.formats.hdf5.file import Hdf5File
    from shardpress.integrations.chunked.placement import Placement
    from shardpress.integrations.hdf5.lazy_arrays import lazy_array

    placement = Placement.checked(device, decoder)
    return lazy_array(Hdf5File.at(path_or_url, storage_options), name, placement, chunks)


def require_h5py() -> None:
    if not is_installed("h5py"):
        raise UsageError("HDF5 and netCDF-4 files need the package h5py; install shardpress with the hdf5 extra")
