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
from numba.core import caching, codegen, compiler, serialize

from shardpress.cuda.cache import CubinCache, cache_key
from shardpress.cuda.device import HostBytes
from shardpress.errors import UsageError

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
    """Only compiled code may call it, and it is cached as a part of that. It cannot make arrays."""
    if numba.config.DISABLE_JIT:
        raise UsageError("the codecs for numbers cannot run on the CPU while NUMBA_DISABLE_JIT is set")
    dispatcher = numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False, pipeline_class=_InnerCompiler)(function)
    resolve = dispatcher.get_call_template
    # Numba would compile it again for each constant argument.
    dispatcher.get_call_template = lambda args, keywords: resolve([*map(numba.types.unliteral, args)], keywords)
    return cast(Function, dispatcher)


def read_only(array: HostBytes) -> HostBytes:
    """To Numba that is a type of its own, so inputs that were only sometimes writable would be compiled for twice."""
    view = array.view()
    view.flags.writeable = False
    return view


class _InnerLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Left for its callers to optimise. Numba would do that again at each level of calls, and take twice as long."""

    def _optimize_final_module(self) -> None:
        if hasattr(self, "_shared_module"):  # what callers link in
            for function in self._final_module.functions:
                if not function.is_declaration and function.linkage.name == "external":
                    function.linkage = "linkonce_odr"  # dropped where nothing calls it, as here
            self._shared_module = self._final_module.clone()
        super()._optimize_final_module()


class _InnerCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.library = _InnerLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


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

    def _entry(self, signature: Any, target: Any, build: Callable[[], bytes]) -> bytes:
        name = (self._function.__module__, self._function.__qualname__)
        versions = (sys.version, numba.__version__, np.__version__)
        settings = (*name, signature, *versions, target.magic_tuple(), bool(numba.config.BOUNDSCHECK), numba.config.OPT)
        key = cache_key([_SOURCES_KEY.encode(), _source(inspect.getfile(self._function))], map(str, settings))
        return CubinCache(CubinCache.default().folder / "numba", ".pickle").get(key, build)


@functools.cache
def _source(path: str | Path) -> bytes:
    return Path(path).read_bytes()


# Compiled code holds the functions that it calls and the constants that it reads, from whichever module.
_SOURCES_KEY = cache_key(map(_source, sorted(Path(__file__).parent.rglob("*.py"))), [])
