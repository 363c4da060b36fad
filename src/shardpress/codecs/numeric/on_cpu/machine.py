"""Instructions that Numba has no words for. With NUMBA_BOUNDSCHECK=1, those that touch memory check their bounds."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from shardpress.codecs.jit import jit_inner
from shardpress.cuda.device import HostBytes

if sys.byteorder != "little":
    raise ImportError("the codecs for numbers need a little-endian CPU")

Words: TypeAlias = NDArray[Any]
Record: TypeAlias = Any
"""An element of a structured array, which is Numba's cheapest mutable object."""
Records: TypeAlias = NDArray[np.void]

u64 = cast(Callable[[Any], int], np.uint64)
i64 = cast(Callable[[Any], int], np.int64)
ZERO, ONE, ALL_ONES = u64(0), u64(1), u64(2**64 - 1)

_CHECKS_BOUNDS = bool(config.BOUNDSCHECK)
_POINTER = types.CPointer(types.uint8)
_WORD, _FALSE = ir.IntType(64), ir.IntType(1)(0)


def record_type(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


def _instruction(signature: Any, emit: Callable[..., Any]) -> Any:
    """A function of one argument for compiled code. `emit` gets LLVM's builder and the argument's value."""
    return intrinsic(lambda _, value: (signature, lambda _, builder, __, values: emit(builder, *values)))


def _reinterpreter(argument: Any, result: Any, to: Any) -> Any:
    return _instruction(result(argument), lambda builder, value: builder.bitcast(value, to))


def _address(builder: Any, data: Any, offset: Any, bits: int) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), ir.IntType(bits).as_pointer())


def _named(name: str, closure: Any) -> Any:
    """Numba names a symbol after its function, so closures that shared a name could be mixed up in cached code."""
    closure.__qualname__ = name
    return jit_inner(closure)


def _loader(bits: int, result: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        data, offset = values
        return builder.zext(builder.load(_address(builder, data, offset, bits), align=1), _WORD)

    load = intrinsic(lambda _, data, offset: (result(_POINTER, types.intp), generate))

    def checked_load(data: HostBytes, offset: int) -> Any:
        if _CHECKS_BOUNDS:
            _check_bounds(data, offset, bits // 8)
        return load(data.ctypes, offset)

    return _named(f"load{bits}", checked_load)


def _storer(bits: int) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        data, offset, value = values
        builder.store(builder.trunc(value, ir.IntType(bits)), _address(builder, data, offset, bits), align=1)

    store = intrinsic(lambda _, data, offset, value: (types.void(_POINTER, types.intp, types.uint64), generate))

    def checked_store(data: HostBytes, offset: int, value: int) -> None:
        if _CHECKS_BOUNDS:
            _check_bounds(data, offset, bits // 8)
        store(data.ctypes, offset, value)

    return _named(f"store{bits}", checked_store)


def _generate_copy(_: Any, builder: Any, __: Any, values: Any) -> None:
    target, to, source, start, nbytes = values
    memcpy = builder.module.declare_intrinsic("llvm.memcpy", [target.type, source.type, nbytes.type])
    builder.call(memcpy, [builder.gep(target, [to]), builder.gep(source, [start]), nbytes, _FALSE])


_COPY = types.void(_POINTER, types.intp, _POINTER, types.intp, types.intp)
_copy = intrinsic(lambda _, target, to, source, start, nbytes: (_COPY, _generate_copy))


@jit_inner
def copy_bytes(target: HostBytes, to: int, source: HostBytes, start: int, nbytes: int) -> None:
    if _CHECKS_BOUNDS:
        _check_bounds(target, to, nbytes)
        _check_bounds(source, start, nbytes)
    _copy(target.ctypes, to, source.ctypes, start, nbytes)


@jit_inner
def _check_bounds(data: HostBytes, offset: int, nbytes: int) -> None:
    if not (0 <= i64(offset) <= data.size and 0 <= i64(nbytes) <= data.size - i64(offset)):
        raise IndexError("bytes are out of bounds")


# These work at any alignment. The narrow loads give signed integers, to go with sizes and positions.
load16: Callable[[HostBytes, int], int] = _loader(16, types.int64)
load32: Callable[[HostBytes, int], int] = _loader(32, types.int64)
load64: Callable[[HostBytes, int], int] = _loader(64, types.uint64)
store16: Callable[[HostBytes, int, int], None] = _storer(16)
store32: Callable[[HostBytes, int, int], None] = _storer(32)
store64: Callable[[HostBytes, int, int], None] = _storer(64)

_COUNT = types.int64(types.uint64)
bit_length: Callable[[int], int] = _instruction(_COUNT, lambda b, x: b.sub(_WORD(64), b.ctlz(x, _FALSE)))
trailing_zeros: Callable[[int], int] = _instruction(_COUNT, lambda b, x: b.cttz(x, _FALSE))
count_ones: Callable[[int], int] = _instruction(_COUNT, lambda b, x: b.ctpop(x))
swap_bytes: Callable[[int], int] = _instruction(types.uint64(types.uint64), lambda b, x: b.bswap(x))

bits_of_float32: Callable[[Any], int] = _reinterpreter(types.float32, types.uint32, ir.IntType(32))
bits_of_float64: Callable[[Any], int] = _reinterpreter(types.float64, types.uint64, _WORD)
float32_of_bits: Callable[[int], float] = _reinterpreter(types.uint32, types.float32, ir.FloatType())
float64_of_bits: Callable[[int], float] = _reinterpreter(types.uint64, types.float64, ir.DoubleType())
