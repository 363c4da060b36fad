"""An xarray dataset as a group. xarray encodes each variable and makes its metadata, and hands us the values."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray
from xarray.coding.times import infer_datetime_units
from xarray.core.common import contains_cftime_datetimes
from zarr.storage import MemoryStore

from shardpress.arrays.blocks import checked_chunks
from shardpress.arrays.interchange import is_dask_array
from shardpress.engine.bounds import Bound
from shardpress.errors import UsageError
from shardpress.formats.zarr.contents import Contents, Options, checked_data, refusals, storage_settings
from shardpress.formats.zarr.dtypes import stored_dtype
from shardpress.formats.zarr.hierarchy import METADATA, consolidate
from shardpress.formats.zarr.numbers.choice import Coding, coding_among_others
from shardpress.formats.zarr.shapes import check_dimensions
from shardpress.integrations.zarr.lossy_arrays import Tolerance
from shardpress.integrations.zarr.narrow_encodings import checked
from shardpress.sources.xarray.objects import XarrayGroups

OF_THE_OLD_STORE = ("filters", "serializer", "chunk_key_encoding")


class _CheckingStore(xarray.backends.ZarrStore):  # type: ignore[misc]
    def encode(self, variables: dict[str, Any], attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        encoded, attributes = super().encode(variables, attributes)
        return {name: checked(name, variables[name], encoded[name]) for name in encoded}, attributes


class _Collector:
    """Takes the place of the writer to which xarray gives each encoded variable and its new Zarr array."""

    def __init__(self, contents: Contents, codings: Mapping[str, Coding]) -> None:
        self._contents, self._codings = contents, codings

    def add(self, source: Any, target: Any, region: object = None) -> None:
        what = f"the variable {target.path!r}"
        if target.dtype.hasobject:
            target[...] = values = np.asarray(source)
            self._contents.stock_sizes[target.path] = sum(len(_as_bytes(value)) for value in values.flat)
            self._contents.mark_as_whole(target)
        elif stored_dtype(source.dtype, what).newbyteorder("<") != target.dtype.newbyteorder("<"):
            raise UsageError(f"xarray would store {what}, of {source.dtype}, as {target.dtype}; write it as an array")
        else:
            self._contents.add(target, what, checked_data(source, what), self._codings[target.path])


def dataset_contents(given: Any, options: Options, tolerance: Tolerance) -> Contents:
    dataset = as_dataset(given, options)
    bounds = tolerance.for_new_variables(dataset, tolerance.options.lossy_in(dataset))
    codings = {name: choose_storage(name, own, options, bounds) for name, own in dataset.variables.items()}
    contents = Contents()
    store = MemoryStore(contents.values)
    with refusals("xarray"):
        group = _CheckingStore.open_group(store, mode="w", zarr_format=3, safe_chunks=False)
        dataset.dump_to_store(group, writer=_Collector(contents, codings))
    consolidate(store, "")
    return contents


def as_dataset(given: Any, options: Options) -> Any:
    """Return a shallow copy whose names and options have been checked."""
    dataset = XarrayGroups.of(given).datasets[""].copy().assign_attrs(options.attrs or {})
    check_dimensions(options.chunks, dataset.dims, "chunks")
    check_dimensions(None if isinstance(options.shards, bool) else options.shards, dataset.dims, "shards")
    for name in dataset.variables:
        if not isinstance(name, str) or name in ("", ".", "..", METADATA) or set(name) & set("/\\\0"):
            raise UsageError(f"{name!r} cannot be the name of an array in a store")
    return dataset


def choose_storage(name: str, variable: Any, options: Options, bounds: Mapping[str, Bound]) -> Coding:
    """Put our chunks and codecs into the encoding of a variable that the store does not have yet."""
    with refusals("xarray"):
        dtype = np.dtype(variable.encoding.get("dtype", variable.dtype))
    dtype = dtype if dtype.itemsize else np.dtype(object)
    coding = coding_among_others(options.codec, dtype, bounds.get(name, Bound()))
    kept = {key: value for key, value in variable.encoding.items() if key not in OF_THE_OLD_STORE}
    variable.encoding = kept | _settings(name, variable, dtype, coding, options) | _first_units(variable)
    variable.encoding["write_empty_chunks"] = True
    return coding


def _first_units(variable: Any) -> dict[str, str]:
    """Count a lone time in seconds. xarray sees no step in it and takes days, which refuse an append an hour later."""
    if not variable.ndim or variable.size > 1 or variable.chunks or variable.encoding.keys() & {"units", "dtype"}:
        return {}
    if variable.dtype.kind != "M" and not contains_cftime_datetimes(variable):
        return {}
    return {"units": "seconds since " + infer_datetime_units(variable.values).partition(" since ")[2]}


def lengths_for(dimensions: Sequence[Hashable], options: Options) -> tuple[Any, Any]:
    """Return the chunks and the shards that are asked for a variable. Those that are no mapping stay as they are."""
    chunks, shards = (
        [lengths.get(dimension) for dimension in dimensions] if isinstance(lengths, Mapping) else lengths
        for lengths in (options.chunks, options.shards)
    )
    return chunks, shards


def _settings(name: str, variable: Any, dtype: np.dtype[Any], coding: Coding, options: Options) -> dict[str, Any]:
    data = variable.data
    if is_dask_array(data) and not data.dtype.hasobject:
        checked_chunks(data, f"the variable {name!r}")
    chunks, shards = lengths_for(variable.dims, options)
    # xarray reads a block for each chunk, and refuses to write such blocks to the shards that it keeps in the encoding.
    shards = False if shards is None else shards
    return storage_settings(data, dtype, coding, chunks, shards)


def _as_bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()
