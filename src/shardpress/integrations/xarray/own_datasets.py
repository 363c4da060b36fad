"""The groups of the xarray object in one of our own datasets."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from xarray.core.indexing import LazilyIndexedArray

from shardpress.api.stored_array import StoredArray
from shardpress.api.xarray_objects import StoredXarray
from shardpress.arrays.libraries import NUMPY
from shardpress.arrays.view import Box, shape_of, slices_of
from shardpress.cuda.device import HOST, Array
from shardpress.cuda.discovery import device_named
from shardpress.display import some_of
from shardpress.errors import EntryNotFoundError
from shardpress.formats.chunked.boxes import count_of
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.formats.dataset.storage import Storage
from shardpress.integrations.chunked.placement import SHORT_READ_NBYTES, Placement
from shardpress.integrations.chunked.readers import Reader
from shardpress.integrations.chunked.reports import Route
from shardpress.integrations.xarray.groups import Group, Request
from shardpress.integrations.xarray.lazy_variables import LazyArray
from shardpress.integrations.xarray.selections import Selections


@dataclass(frozen=True, eq=False)
class StoredReader(Reader):
    array: StoredArray
    route: Route

    def _read(self, box: Box) -> Array:
        index, dtype = slices_of(box), self.array.dtype
        if self.route.decoder == "gpu" and count_of(box) * dtype.itemsize > self.route.cpu_up_to:
            return self.array._read(index, device_named(self.place), NUMPY, is_own_task=True)
        block = self.array._read(index, HOST, NUMPY, is_own_task=True).reshape(shape_of(box))
        return self._placed(block.astype(self.dtype, copy=False))


@dataclass(frozen=True, eq=False)
class ObjectReader(Reader):
    """Strings and other objects are one text, which is read when the dataset is opened."""

    values: Any

    def _read(self, box: Box) -> Array:
        return self.values[(*slices_of(box), ...)]


def own_groups(storage: Storage, request: Request) -> dict[str, Group]:
    stored = StoredXarray.of(DatasetReader(storage, "auto", request.options.at))
    paths, top = stored.description.groups, request.path
    if top not in paths:
        others = some_of([path for path in paths if path]) or "no groups"
        raise EntryNotFoundError(f"{storage.location!r} has no group {top!r}; it has {others}")
    below = [path for path in paths if path == top or (request.with_inner and (not top or path.startswith(f"{top}/")))]
    return {path[len(top) :].lstrip("/"): _group(stored, path, request) for path in below}


def _group(stored: StoredXarray, path: str, request: Request) -> Group:
    described, shown = stored.description.groups[path], stored.reader.location
    arrays, variables = stored.arrays(path), stored.variables(path, _lazy)
    for name, variable in variables.items():
        tile = None if described.variables[name].holds_objects else arrays[name]._layout.tile
        variable.encoding = {"source": shown} | ({"chunks": tile} if tile else {})

    def reader(name: str, placement: Placement) -> tuple[Reader, Route]:
        array, variable = arrays[name], variables[name]
        if described.variables[name].holds_objects:
            return ObjectReader(variable.shape, variable.dtype, placement.place, variable.values), Route("cpu")
        dtype, route = placement.dtype_for(array.dtype, array.name), Route("cpu")
        if placement.is_for_gpu and placement.decoder != "cpu" and array.dtype.isnative:
            route = Route("gpu", cpu_up_to=0 if placement.decoder == "gpu" else SHORT_READ_NBYTES)
        return StoredReader(array.shape, dtype, placement.place, array, route), route

    return Group(
        shown,
        variables,
        described.attrs,
        dict(described.encoding),
        request.readers_for(variables, reader),
        complete=partial(stored.completed, path),
        has_characters=stored.description.has_characters,
    )


def _lazy(array: StoredArray) -> Any:
    reader, whole = StoredReader(array.shape, array.dtype, "cpu", array, Route("cpu")), np.maximum(array.shape, 1)
    return LazilyIndexedArray(LazyArray(Selections(reader, tuple(whole), tuple(whole))))
