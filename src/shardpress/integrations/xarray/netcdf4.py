"""The groups of a netCDF-4 or HDF5 file. h5netcdf reads the metadata, and the file is then closed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import h5netcdf
import h5py
import numpy as np
from xarray.backends import H5NetCDFStore

from shardpress.arrays.view import Box, shape_of
from shardpress.cuda.device import Array
from shardpress.display import some_of
from shardpress.errors import EntryNotFoundError, UnsupportedError, UsageError
from shardpress.formats.hdf5.file import Hdf5File
from shardpress.integrations.chunked.placement import Placement
from shardpress.integrations.chunked.readers import Reader
from shardpress.integrations.chunked.reports import Route
from shardpress.integrations.hdf5.lazy_arrays import reader_of
from shardpress.integrations.xarray.groups import Group, Request
from shardpress.integrations.xarray.selections import read_box
from shardpress.storage.paths import joined

NOT_A_COORDINATE = "_nc4_non_coord_"  # starts the name of a variable whose own name is taken by a dimension


@dataclass(frozen=True, eq=False)
class PaddedReader(Reader):
    """A variable that is shorter than its unlimited dimension reads as the fill value from there on."""

    stored: Reader
    fill: Any

    def _read(self, box: Box) -> Array:
        block = read_box(self.stored, box)
        if block.shape == shape_of(box):
            return block
        padded = np.empty_like(block, shape=shape_of(box))
        padded[...] = self.fill
        padded[tuple(map(slice, block.shape))] = block
        return padded


@dataclass(frozen=True, eq=False)
class TextReader(Reader):
    """h5py gives strings of any length as bytes."""

    stored: Reader
    encoding: str

    def _read(self, box: Box) -> Array:
        block = read_box(self.stored, box)
        return np.array([item.decode(self.encoding) for item in block.flat], object).reshape(block.shape)


def netcdf4_groups(source: str, request: Request) -> dict[str, Group]:
    if (phony_dims := request.options.phony_dims) not in ("sort", "access"):
        raise UsageError(f"phony_dims must be 'sort' or 'access', not {phony_dims!r}")
    file = Hdf5File.at(source, request.options.storage_options)
    with file.opened() as opened, h5netcdf.File(opened, "r", phony_dims=phony_dims, backend="h5py") as root:
        top = root
        for name in filter(None, request.path.split("/")):
            if name not in top.groups:
                others = some_of(list(top.groups)) or "no groups"
                raise EntryNotFoundError(f"{file.shown!r} has no group {request.path!r}; {top.name!r} has {others}")
            top = top.groups[name]
        paths = _paths_below(top, "") if request.with_inner else [""]
        return {path: _group(file, opened, root, joined(request.path, path), request) for path in paths}


def _paths_below(group: Any, path: str) -> Iterator[str]:
    yield path
    for name, inner in group.groups.items():
        yield from _paths_below(inner, joined(path, name))


def _group(file: Hdf5File, opened: Any, root: Any, path: str, request: Request) -> Group:
    store = H5NetCDFStore(root, group=f"/{path}", mode="r")
    variables = store.get_variables()
    for variable in variables.values():
        variable.encoding["source"] = file.shown
    readers = request.readers_for(variables, partial(_reader, file, opened, path, variables))
    return Group(file.shown, variables, store.get_attrs(), store.get_encoding(), readers)


def _reader(
    file: Hdf5File, opened: Any, group: str, variables: Any, name: str, placement: Placement
) -> tuple[Reader, Route]:
    hidden, shape = joined(group, NOT_A_COORDINATE + name), variables[name].shape
    path = hidden if hidden in opened else joined(group, name)
    reader, route = reader_of(file, opened, path, placement)
    if reader.ndim != len(shape):
        raise UnsupportedError(
            f"the items of {path!r} in {file.shown!r} are arrays; name it in drop_variables, and read it with from_hdf5"
        )
    if reader.shape != shape:
        reader = PaddedReader(shape, reader.dtype, reader.place, reader, opened[path].fillvalue)
    if (text := h5py.check_string_dtype(reader.dtype)) and text.length is None:
        reader = TextReader(shape, reader.dtype, reader.place, reader, text.encoding)
    return reader, route
