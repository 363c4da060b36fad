"""Numba, with its machine code kept in our cache folder. Only `on_cpu` modules import this.

Numba's own cache watches only a function's own file, trusts damaged entries, and lets racing writers mix up its index.
So it is used only in a temporary folder, and what it writes there is kept as one checksummed entry of ours.
"""

import functools
import inspect
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.extending import register_jitable

from shardpress.cuda.cache import cache_key, cached
from shardpress.cuda.device import HostBytes
from shardpress.errors import UsageError

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_SETTINGS = ("BOUNDSCHECK", "OPT", "CPU_NAME", "CPU_FEATURES", "ENABLE_AVX")  # those of Numba's that change the code
_lock = threading.Lock()


def jit(function: Function) -> Function:
    """Compile at the first call with each set of types and dtypes, once for all processes.

    An array must be writable at every call or at none: see `read_only`.
    """
    if function.__closure__:
        raise TypeError(f"{function.__qualname__} is a closure, so its name does not identify its code")
    compiled: dict[tuple[Any, ...], Any] = {}

    def call(*arguments: Any) -> Any:
        kinds = tuple([getattr(argument, "dtype", type(argument)) for argument in arguments])
        if kinds not in compiled:
            with _lock:
                if kinds not in compiled:
                    compiled[kinds] = _compile(function, tuple(map(numba.typeof, arguments)))
        return compiled[kinds](*arguments)

    return cast(Function, call)


def jit_inner(function: Function) -> Function:
    """Let compiled code call the function. It is cached as a part of that code.

    It cannot make arrays. In return it counts no references to them, which would cost the encoders up to 8%.
    """
    if numba.config.DISABLE_JIT:
        raise UsageError("the codecs for numbers cannot run on the CPU while NUMBA_DISABLE_JIT is set")
    return cast(Function, register_jitable(**_OPTIONS, _nrt=False)(function))


def jit_inline(function: Function) -> Function:
    """Like `jit_inner`, for a function with one caller and much code below it.

    Numba optimises all that code again at each level of calls. This function is copied into its caller instead.
    """
    return cast(Function, numba.njit(inline="always")(function))


def jit_around(loop: Callable[..., None], body: Callable[..., Any]) -> Callable[..., None]:
    """Like `jit`, for a copy of `loop` in which the global name `body` stands for that function.

    Numba's cache would never find code again that got the function as an argument or from a closure.
    """
    code = loop.__code__.replace(co_qualname=f"{body.__module__}.{body.__qualname__}")
    return jit(FunctionType(code, loop.__globals__ | {"body": jit_inline(body)}))


def read_only(array: HostBytes) -> HostBytes:
    """A view that cannot be written. To Numba that is a type of its own, which every input can take."""
    view = array.view()
    view.flags.writeable = False
    return view


def _compile(function: Any, signature: tuple[Any, ...]) -> Any:
    """Return the function compiled for one signature, from our cache if it is there."""
    njit = functools.partial(numba.njit, nogil=True, **_OPTIONS)
    key = _key_of(function, signature)
    with suppress(OSError, RuntimeError), tempfile.TemporaryDirectory(prefix="shardpress-") as temporary:
        moved = _moved(function, Path(temporary, f"{key}.py"))
        folder = Path(njit(cache=True)(moved).stats.cache_path)  # it is elsewhere if the user set NUMBA_CACHE_DIR
        compile_or_load = functools.cache(lambda: njit([signature], cache=True)(moved))

        def build() -> bytes:
            compile_or_load()
            return pickle.dumps({path.name: path.read_bytes() for path in folder.glob(f"{key}*")})

        try:
            for name, data in pickle.loads(cached(f"numba/{key}.pickle", build)).items():
                (folder / name).write_bytes(data)
            return compile_or_load()
        finally:
            with suppress(OSError):
                for path in folder.glob(f"{key}*"):
                    path.unlink()
                folder.rmdir()
    return njit([signature])(function)  # there is no room for temporary files, or Numba may not cache there


def _moved(function: Any, path: Path) -> Any:
    """The function as if it came from a copy of its file at `path`, beside which Numba then keeps its code."""
    path.write_bytes(_source(inspect.getfile(function)))
    os.utime(path, (0, 0))  # some releases of Numba tell a changed file by its time
    return FunctionType(function.__code__.replace(co_filename=str(path)), function.__globals__)


def _key_of(function: Any, signature: tuple[Any, ...]) -> str:
    versions = (sys.version, numba.__version__, llvm.llvm_version_info, np.__version__)
    machine = (llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    settings = (getattr(numba.config, name, None) for name in _SETTINGS)
    details = (function.__module__, function.__qualname__, signature, *versions, *machine, *settings)
    return cache_key([_SOURCES_KEY.encode(), _source(inspect.getfile(function))], map(str, details))


@functools.cache
def _source(path: str | Path) -> bytes:
    return Path(path).read_bytes()


# Compiled code holds the functions that it calls and the constants that it reads, from whichever module.
_SOURCES_KEY = cache_key(map(_source, sorted(Path(__file__).parent.rglob("*.py"))), [])
