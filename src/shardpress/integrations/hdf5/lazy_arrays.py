"""A Dask array over an HDF5 dataset, by our route if there is one and else by h5py's."""

from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from shardpress.arrays.view import Box, shape_of, slices_of
from shardpress.cuda.device import Array
from shardpress.display import some_of
from shardpress.errors import EntryNotFoundError, UnsupportedError, UsageError
from shardpress.formats.chunked.coding import need
from shardpress.formats.hdf5.file import Hdf5File
from shardpress.formats.hdf5.layout import Layout, pipeline_of
from shardpress.formats.hdf5.reader import DatasetReader
from shardpress.integrations.chunked.placement import Placement
from shardpress.integrations.chunked.readers import OwnReader, Reader
from shardpress.integrations.chunked.reports import H5PY, ReadReport, Route


@dataclass(frozen=True, eq=False)
class H5pyReader(Reader):
    file: Hdf5File
    name: str

    def _read(self, box: Box) -> Array:
        block = np.empty(shape_of(box), self.dtype)
        if block.size:
            index: tuple[Any, ...] = slices_of(box)
            where = ", ".join(f"{axis.start}:{axis.stop}" for axis in box)
            with self.file.opened(f"[{where}] of {self.name!r} in ") as file:
                ndim = (dataset := file[self.name]).ndim  # items that are arrays add axes
                items: Any = np.asarray(dataset[(*index[:ndim], ...)])
                block[...] = items[(..., *index[ndim:])]
            self.file.check_is_unchanged()
        return self._placed(block)


def reader_of(file: Hdf5File, opened: Any, name: str, placement: Placement) -> tuple[Reader, Route]:
    """Choose how to read the dataset `name`. `opened` is h5py's `File` for `file`."""
    dataset, what = _dataset_in(opened, name, file.shown), f"{name!r} in {file.shown!r}"
    shape, dtype = (*dataset.shape, *dataset.dtype.shape), placement.dtype_for(dataset.dtype.base, what)
    try:
        need(file.version, "this process has the file open for writing")
        need(dataset.id.fileno == opened.id.fileno, "it lies in another file")
        layout = Layout.of(dataset)
    except UnsupportedError as error:
        for step in pipeline_of(dataset):
            if not h5py.h5z.filter_avail(step.id):
                lacking = f"{what} needs the filter {step.id}, {step.name[:80]!r}, which h5py lacks"
                raise UnsupportedError(f"{lacking}; the package hdf5plugin has most") from None
        return H5pyReader(shape, dtype, placement.place, file, name), Route(H5PY, str(error))
    route = placement.route_for(layout)
    return OwnReader(shape, dtype, placement.place, DatasetReader(file, name, layout), route), route


def lazy_array(file: Hdf5File, name: str, placement: Placement, chunks: Any) -> Any:
    from shardpress.integrations.chunked.dask_arrays import block_lengths, dask_array

    if not isinstance(name, str):
        raise UsageError(f"a dataset's name is a string, not {type(name).__name__}")
    with file.opened(f"{name!r} in ") as opened:
        reader, route = reader_of(file, opened, name, placement)
        stored = opened[name].chunks or ()
    chunk = (*stored, *[1] * (reader.ndim - len(stored)))
    lazy = dask_array(reader, block_lengths(reader.shape, reader.dtype.itemsize, chunk, chunk, chunks), "from-hdf5")
    lazy.report = ReadReport._logged(file.shown, {name: route}, [name] if placement.is_for_gpu else [])
    return lazy


def _dataset_in(opened: Any, name: str, shown: str) -> Any:
    if not name or name not in opened:
        raise EntryNotFoundError(
            f"{shown!r} has no dataset {name!r}; at its top it has {some_of(list(opened)) or 'nothing'}"
        )
    link = opened.get(name, getlink=True) if opened.get(name) is None else None
    if isinstance(link, h5py.SoftLink | h5py.ExternalLink):
        target = getattr(link, "filename", link.path)
        raise EntryNotFoundError(f"{name!r} in {shown!r} is a link to {target!r}, which cannot be opened")
    if isinstance(found := opened[name], h5py.Group):
        raise UsageError(
            f"{name!r} in {shown!r} is a group, which holds {some_of(list(found)) or 'nothing'}; name a dataset"
        )
    if not isinstance(found, h5py.Dataset) or found.shape is None:
        raise UsageError(f"{name!r} in {shown!r} holds no array")
    return found
