"""Running a step of the C library for every row of a batch."""

import ctypes
import sys
import threading
from array import array
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.cuda.device import address_of
from shardpress.errors import ShardpressError, UnsupportedError
from shardpress.native.build import CODECS, STEPS, Library

Numbers = NDArray[np.int64]

_LOADING = threading.Lock()


@cache
def _load(library: Library) -> ctypes.CDLL:
    """Load a library.

    An installed package has the library. A checkout whose C files are newer compiles it at first use.
    """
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
def _loop(keeps_gil: bool) -> Any:
    return (ctypes.PYFUNCTYPE if keeps_gil else ctypes.CFUNCTYPE)(None, ctypes.c_void_p)(_step(STEPS, "for_each"))


@cache
def codecs_library() -> Library:
    """The fastest build of the codecs that this CPU can run."""
    if sys.byteorder != "little":
        raise UnsupportedError("the codecs for numbers need a little-endian CPU")
    return CODECS[int(for_each("find_cpu_level", 1)[0])]


def for_each(
    step: str,
    count: int,
    *arguments: int | NDArray[Any],
    threads: int = 1,
    keeps_gil: bool = False,
    library: Library = STEPS,
) -> Numbers:
    """Return the step's result for each row. An argument is a number, or a column with an item for each row.

    Nothing is checked: the addresses in the columns must be of memory that the caller keeps alive.
    """
    results = np.empty(count, np.int64)
    if count:
        columns = [value if isinstance(value, int) else np.ascontiguousarray(value) for value in arguments]
        fields = [value if isinstance(value, int) else address_of(value) for value in columns]
        loop = array("q", [_step(library, step), count, threads, address_of(results), 0, *fields])  # see for_each.c
        _loop(keeps_gil)(loop.buffer_info()[0])
    return results
