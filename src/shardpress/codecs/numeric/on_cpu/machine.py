"""Instructions that Numba has no words for. With NUMBA_BOUNDSCHECK=1, those that touch memory check their bounds."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from shardpress.cuda.device import HostBytes

if sys.byteorder != "little":
    raise ImportError("the codecs for numbers need a little-endian CPU")

Words: TypeAlias = NDArray[Any]
Record: TypeAlias = Any
"""An element of a structured array, which is Numba's cheapest mutable object."""
Records: TypeAlias = NDArray[np.void]
WORKING, INITIAL = 0, 1

u64 = cast(Callable[[Any], int], np.uint64)
i64 = cast(Callable[[Any], int], np.int64)
ZERO, ONE, ALL_ONES = u64(0), u64(1), u64(2**64 - 1)


def record_type(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


def new_states(dtype: np.dtype[np.void]) -> Records:
    """A record to work in, and the one that it is reset to for each chunk."""
    return np.zeros(2, dtype)


def _address(context: Any, builder: Any, array_type: Any, value: Any, offset: Any, nbytes: Any) -> Any:
    array = context.make_array(array_type)(context, builder, value)
    if context.enable_boundscheck:
        is_outside = builder.or_(
            builder.icmp_unsigned(">", offset, array.nitems),
            builder.icmp_unsigned(">", nbytes, builder.sub(array.nitems, offset)),
        )
        with cgutils.if_unlikely(builder, is_outside):
            context.call_conv.return_user_exc(builder, IndexError, ("bytes are out of bounds",))
    return builder.gep(array.data, [offset])


def _typed_address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    nbytes = context.get_constant(types.intp, kind.bitwidth // 8)
    address = _address(context, builder, signature.args[0], arguments[0], arguments[1], nbytes)
    return builder.bitcast(address, context.get_value_type(kind).as_pointer())


def _loader(kind: Any, result: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(_typed_address(context, builder, signature, arguments, kind), align=1)
        return context.cast(builder, value, kind, result)

    return intrinsic(lambda _, data, offset: (result(data, types.intp), generate))


def _storer(kind: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _typed_address(context, builder, signature, arguments, kind), align=1)

    return intrinsic(lambda _, data, offset, value: (types.void(data, types.intp, kind), generate))


def _generate_copy(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    target, target_offset, source, source_offset, nbytes = arguments
    target = _address(context, builder, signature.args[0], target, target_offset, nbytes)
    source = _address(context, builder, signature.args[2], source, source_offset, nbytes)
    cgutils.raw_memcpy(builder, target, source, nbytes, 1)


def _type_copy(_: Any, target: Any, to: Any, source: Any, start: Any, nbytes: Any) -> Any:
    return types.void(target, types.intp, source, types.intp, types.intp), _generate_copy


def _instruction(argument: Any, result: Any, emit: Callable[[Any, Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, arguments[0], context.get_value_type(result))

    return intrinsic(lambda _, value: (result(argument), generate))


def _reinterpreter(argument: Any, result: Any) -> Any:
    return _instruction(argument, result, lambda builder, value, to: builder.bitcast(value, to))


def _bit_counter(emit: Callable[[Any, Any, Any], Any]) -> Any:
    return _instruction(types.uint64, types.int64, emit)


# At any alignment. The narrow loads give signed integers, to go with sizes and positions.
load16: Callable[[HostBytes, int], int] = _loader(types.uint16, types.int64)
load32: Callable[[HostBytes, int], int] = _loader(types.uint32, types.int64)
load64: Callable[[HostBytes, int], int] = _loader(types.uint64, types.uint64)
store16: Callable[[HostBytes, int, int], None] = _storer(types.uint16)
store32: Callable[[HostBytes, int, int], None] = _storer(types.uint32)
store64: Callable[[HostBytes, int, int], None] = _storer(types.uint64)
copy_bytes: Callable[[HostBytes, int, HostBytes, int, int], None] = intrinsic(_type_copy)
"""Takes the target and its offset, the source and its offset, and the size."""

bit_length: Callable[[int], int] = _bit_counter(lambda b, x, to: b.sub(to(64), b.ctlz(x, cgutils.false_bit)))
trailing_zeros: Callable[[int], int] = _bit_counter(lambda b, x, _: b.cttz(x, cgutils.false_bit))
count_ones: Callable[[int], int] = _bit_counter(lambda b, x, _: b.ctpop(x))
swap_bytes: Callable[[int], int] = _instruction(types.uint64, types.uint64, lambda b, x, _: b.bswap(x))

bits_of_float32: Callable[[Any], int] = _reinterpreter(types.float32, types.uint32)
bits_of_float64: Callable[[Any], int] = _reinterpreter(types.float64, types.uint64)
float32_of_bits: Callable[[int], float] = _reinterpreter(types.uint32, types.float32)
float64_of_bits: Callable[[int], float] = _reinterpreter(types.uint64, types.float64)
