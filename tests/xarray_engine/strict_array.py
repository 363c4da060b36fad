"""A stand-in for CuPy's array where there is no GPU."""

import numpy as np
from dask import is_dask_collection
from dask.array import register_chunk_type
from numpy.lib.mixins import NDArrayOperatorsMixin


class StrictArray(NDArrayOperatorsMixin):
    """Like CuPy's, it never turns into NumPy's unasked, and takes none of NumPy's arrays as an operand."""

    def __init__(self, items):
        self._items = np.asarray(items)
        assert self.dtype.kind in "biufc" and self.dtype.isnative

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes"):
            return getattr(self._items, name)
        if name in ("astype", "reshape", "transpose", "copy", "all", "sum"):
            return lambda *given, **named: StrictArray(getattr(self._items, name)(*given, **named))
        raise AttributeError(name)

    def to_numpy(self):
        """xarray looks for this method, as it does for CuPy's `get`."""
        return self._items

    def __array__(self, *given, **named):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *given, **named):
        if any(map(is_dask_collection, given)):
            return NotImplemented
        return StrictArray(getattr(ufunc, method)(*_plain(given), **_plain(named)))

    def __array_function__(self, function, types, given, named):
        if function is np.take:  # CuPy takes indices from the host
            given = (given[0], StrictArray(given[1]), *given[2:])
        result = function(*_plain(given), **_plain(named))
        return StrictArray(result) if isinstance(result, np.ndarray | np.generic) else result

    def __getitem__(self, index):
        return StrictArray(self._items[index])

    def __setitem__(self, index, values):
        self._items[_plain(index) if isinstance(index, StrictArray) else index] = _plain(values)

    def __bool__(self):
        return bool(self._items)


register_chunk_type(StrictArray)


def _plain(value):
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type numpy.ndarray")
    return value._items if isinstance(value, StrictArray) else value
