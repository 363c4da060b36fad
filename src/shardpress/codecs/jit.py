"""Numba, with its machine code kept in our cache folder. Only `on_cpu` modules import this."""

import functools
import inspect
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, compiler, serialize

from shardpress.cuda.cache import CubinCache, cache_key
from shardpress.cuda.device import HostBytes

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def jit(function: Function) -> Function:
    """Compiled at its first call with each set of types, once for all processes. It must not be a closure."""
    if function.__closure__:
        raise TypeError(f"{function.__qualname__} is a closure, so its name does not identify its code")
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = _DiskCache(function)
    return cast(Function, dispatcher)


def jit_inner(function: Function) -> Function:
    """For what only compiled code calls, and is cached as a part of it. It can neither make nor return arrays."""
    dispatcher = numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False)(function)
    resolve = dispatcher.get_call_template
    # Numba would compile it again for each constant argument.
    dispatcher.get_call_template = lambda args, keywords: resolve([*map(numba.types.unliteral, args)], keywords)
    return cast(Function, dispatcher)


def read_only(array: HostBytes) -> HostBytes:
    """To Numba that is a type of its own, so inputs that were only sometimes writable would be compiled for twice."""
    view = array.view()
    view.flags.writeable = False
    return view


class _NotCached(Exception):
    pass


class _DiskCache(caching.NullCache):  # type: ignore[misc]
    """Numba's own watches only one source file, trusts damaged entries, and lets racing writers mix up its index."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        def give_up() -> bytes:
            raise _NotCached

        context.refresh()
        try:
            entry = self._entry(signature, context.codegen(), give_up)
        except _NotCached:
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(entry))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:
            self._entry(signature, compiled.codegen, lambda: serialize.dumps(compiled._reduce()))

    def _entry(self, signature: Any, codegen: Any, build: Callable[[], bytes]) -> bytes:
        name = (self._function.__module__, self._function.__qualname__)
        versions = (sys.version, numba.__version__, np.__version__)
        settings = (*name, signature, *versions, codegen.magic_tuple(), numba.config.BOUNDSCHECK, numba.config.OPT)
        key = cache_key([_SOURCES_KEY.encode(), _source(inspect.getfile(self._function))], map(str, settings))
        return CubinCache(CubinCache.default().folder / "numba").get(key, build)


@functools.cache
def _source(path: str | Path) -> bytes:
    return Path(path).read_bytes()


# Compiled code holds the functions that it calls and the constants that it reads, from whichever module.
_SOURCES_KEY = cache_key(map(_source, sorted(Path(__file__).parent.rglob("*.py"))), [])
