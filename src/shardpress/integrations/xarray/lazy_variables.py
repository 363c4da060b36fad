"""What xarray indexes to get a variable's values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from shardpress.cuda.device import Array
from shardpress.cuda.discovery import parse_place
from shardpress.engine.devices import EXECUTORS
from shardpress.integrations.chunked.unpacking import Unpacking
from shardpress.integrations.xarray.selections import Selections


class LazyArray(BackendArray):  # type: ignore[misc]
    def __init__(self, selections: Selections, unpacking: Unpacking | None = None) -> None:
        reader = selections.reader
        self.shape, self.dtype, self.place = reader.shape, (unpacking or reader).dtype, reader.place
        self._selections, self._unpacking = selections, unpacking

    def __getitem__(self, key: Any) -> Array:
        if not parse_place(self.place)[0]:
            return self._values(key)
        device = EXECUTORS.at(self.place).device
        with device.activate():
            values = self._values(key)
            device.wait_awake()
        return values

    def _values(self, key: Any) -> Array:
        are_points = isinstance(key, indexing.VectorizedIndexer) and key.tuple
        values = self._selections.points(key.tuple) if are_points else self._selections.outer(key.tuple)
        return self._unpacking(values) if self._unpacking else values


class GpuVariable(xarray.Variable):  # type: ignore[misc]
    """A variable whose Dask blocks stay on the GPU.

    xarray gives Dask a lazy array in a wrapper that turns each block into NumPy's. An engine has no say in that, but
    `open_dataset` and `Dataset.chunk` both get there through the variable's `chunk`.
    """

    __slots__ = ()

    def to_base_variable(self) -> Any:
        """Keep the class, which `swap_dims` and others would drop."""
        return self.copy(deep=False)

    def chunk(self, *arguments: Any, **keywords: Any) -> Any:
        import dask.array

        from shardpress.api.dask_arrays import meta_for

        source = self._data
        while isinstance(source, indexing.ExplicitlyIndexed) and not isinstance(source, LazyArray):
            source = source.array
        if not isinstance(source, LazyArray):  # it has been read, or is derived from what was
            return xarray.Variable(self.dims, self.data, self.attrs, self.encoding).chunk(*arguments, **keywords)
        plain = super().to_base_variable()
        chunked = plain.chunk(*arguments, **keywords)
        chunked.data = dask.array.from_array(
            _Blocks(plain, self.shape, self.dtype, self.ndim),
            chunks=chunked.chunks,
            name=f"gpu-{chunked.data.name}",
            meta=meta_for(source.place, self.ndim, self.dtype),
            inline_array=True,
        )
        return chunked


@dataclass(frozen=True, eq=False)
class _Blocks:
    _variable: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    ndim: int

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        return self._variable[index].data
