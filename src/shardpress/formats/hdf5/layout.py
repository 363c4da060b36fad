"""How one of h5py's datasets is stored."""

import ctypes
import math
from dataclasses import dataclass
from typing import Any, Self

import h5py
import numpy as np
from h5py import h5d

from shardpress.arrays.view import Shape
from shardpress.formats.chunked.chunking import Chunking
from shardpress.formats.chunked.coding import need
from shardpress.formats.hdf5.filters import Filter, recipe_of
from shardpress.sizes import MIB

RIGHT_ADDRESSES_SINCE = (1, 14, 4)  # earlier releases leave the user block out of them
SLAB_NBYTES = MIB
MAX_GRID_CHUNKS = 1 << 62
DONT_FILTER_PARTIAL_CHUNKS = 2


@dataclass(frozen=True, kw_only=True)
class Layout(Chunking):
    pipeline: tuple[Filter, ...] = ()
    has_plain_edges: bool = False
    """Chunks that reach past the shape skip all filters, though their masks do not say so."""
    start: int | None = None
    """Where contiguous data begins in the file. It is read as slabs, which stand for chunks."""

    @classmethod
    def of(cls, dataset: Any) -> Self:
        """If only h5py can read the dataset, an `UnsupportedError` says why."""
        settings, shape, dtype = dataset.id.get_create_plist(), tuple(dataset.shape), dataset.dtype
        need(
            not (dtype.hasobject or dtype.shape),
            "its items have no fixed size" if dtype.hasobject else "its items are arrays",
        )
        need(h5py.h5t.py_create(dtype, logical=True) == dataset.id.get_type(), "HDF5 must convert its type")
        need(shape and all(shape), "it is empty or a scalar")
        is_chunked, pipeline = settings.get_layout() == h5d.CHUNKED, pipeline_of(dataset)
        if is_chunked:
            need(h5py.version.hdf5_version_tuple >= RIGHT_ADDRESSES_SINCE, "h5py's HDF5 is older than 1.14.4")
            # In newer files such a dataset has an index of its own kind, for which HDF5 lists wrong places.
            need(dataset.maxshape.count(None) != 1 or dataset.maxshape[0] is None, "only an inner axis is unlimited")
        else:
            is_plain = settings.get_layout() == h5d.CONTIGUOUS and not settings.get_external_count()
            need(is_plain, "it is compact, virtual, or stored in other files")
            need(dataset.id.get_storage_size(), "it has never been written")
        chunk = tuple(dataset.chunks) if is_chunked else _slab_of(shape, dtype.itemsize)
        need(
            math.prod(-(-length // size) for length, size in zip(shape, chunk, strict=True)) < MAX_GRID_CHUNKS,
            "it is too large",
        )
        is_filled = (
            settings.get_fill_time() != h5d.FILL_TIME_NEVER
            and settings.fill_value_defined() != h5d.FILL_VALUE_UNDEFINED
        )
        return cls(
            shape=shape,
            dtype=dtype,
            fill_item=np.array(dataset.fillvalue, dtype).tobytes() if is_filled else bytes(dtype.itemsize),
            chunk=chunk,
            shard=(1,) * len(shape),
            recipe=recipe_of(pipeline, math.prod(chunk) * dtype.itemsize),
            pipeline=pipeline,
            has_plain_edges=is_chunked and bool(_chunk_options(settings) & DONT_FILTER_PARTIAL_CHUNKS),
            start=None if is_chunked else dataset.id.get_offset(),
        )

    @property
    def grid(self) -> Shape:
        return tuple(-(-length // size) for length, size in zip(self.shape, self.chunk, strict=True))

    @property
    def chunk_nbytes(self) -> int:
        return math.prod(self.chunk) * self.dtype.itemsize


def pipeline_of(dataset: Any) -> tuple[Filter, ...]:
    settings = dataset.id.get_create_plist()
    found = map(settings.get_filter, range(settings.get_nfilters()))
    return tuple(Filter(id, tuple(values), name.decode(errors="replace")) for id, _, values, name in found)


def _chunk_options(settings: Any) -> int:
    """h5py does not wrap this function, so it is taken from the HDF5 that h5py is linked with."""
    options = ctypes.c_uint()
    with h5py.h5p.phil:
        status = ctypes.PyDLL(h5py.h5p.__file__).H5Pget_chunk_opts(ctypes.c_int64(settings.id), ctypes.byref(options))
    need(status >= 0, "HDF5 does not give its chunks' options")
    return options.value


def _slab_of(shape: Shape, item_nbytes: int) -> Shape:
    """Return a shape of about `SLAB_NBYTES` whose items follow each other in C order."""
    room, slab = max(SLAB_NBYTES // item_nbytes, 1), []
    for length in reversed(shape):
        slab.append(-(-length // -(-length // room)))
        room = max(room // length, 1)
    return tuple(reversed(slab))
