"""Running a step of the C library for every row of a batch."""

import ctypes
import sys
import threading
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.errors import ShardpressError, UnsupportedError
from shardpress.native.build import CODECS, STEPS, Library

Numbers = NDArray[np.int64]

_LOADING = threading.Lock()


@cache
def _load(library: Library) -> ctypes.CDLL:
    """An installed package has the library. A checkout whose C files are newer compiles it at first use."""
    path = library.path()
    try:
        with _LOADING:
            return ctypes.CDLL(str(path if path.exists() else library.build(path)))
    except Exception as error:
        raise ShardpressError(f"cannot load {path.name} ({error}); install shardpress again") from error


@cache
def _step(library: Library, name: str) -> int:
    return ctypes.cast(getattr(_load(library), name), ctypes.c_void_p).value or 0


@cache
def _for_each_with_gil() -> Any:
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(_step(STEPS, "for_each"))


@cache
def codecs_library() -> Library:
    """The fastest build of the codecs that this CPU can run."""
    if sys.byteorder != "little":
        raise UnsupportedError("the codecs for numbers need a little-endian CPU")
    return CODECS[int(for_each("find_cpu_level", 1)[0])]


def address_of(array: NDArray[Any]) -> int:
    return int(array.ctypes.data)


def for_each(
    step: str, count: int, *arguments: int | NDArray[Any], threads: int = 1, library: Library = STEPS
) -> Numbers:
    """Return the step's result for each row. An argument is a number, or a column with an item for each row.

    With no threads it keeps the GIL. Nothing is checked: the addresses in the columns must be of memory that the caller
    keeps alive.
    """
    results = np.empty(count, np.int64)
    columns = [value if isinstance(value, int) else np.ascontiguousarray(value) for value in arguments]
    fields = [value if isinstance(value, int) else address_of(value) for value in columns]
    loop = [_step(library, step), count, threads or 1, address_of(results), 0, *fields]  # mirrors Loop in for_each.c
    (_load(STEPS).for_each if threads else _for_each_with_gil())((ctypes.c_int64 * len(loop))(*loop))
    return results
