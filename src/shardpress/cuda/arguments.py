"""Python values as the parameters of a kernel."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardpress.cuda.device import is_on_gpu
from shardpress.display import type_name
from shardpress.errors import UsageError

POINTER_NBYTES = 8
FLOAT_FORMATS = {2: "<e", 4: "<f", 8: "<d"}
LONGEST_GRID_AXIS = 2**31 - 1


def packed_arguments(kernel: str, values: Sequence[object], sizes: Sequence[int], ordinal: int) -> list[bytes]:
    """Pack each value into the size of its parameter, which is all that the driver knows of its type."""
    if not isinstance(values, tuple | list):
        raise UsageError(f"the arguments of {kernel} must be a tuple or a list, not {type_name(values)}")
    if len(values) != len(sizes):
        raise UsageError(f"{kernel} takes {len(sizes)} arguments, not {len(values)}")
    arguments = []
    for index, (value, nbytes) in enumerate(zip(values, sizes, strict=True)):
        what = f"argument {index} of {kernel}"
        arguments.append(_packed(value, nbytes, ordinal, what))
        if len(arguments[-1]) != nbytes:
            raise UsageError(f"{what} has {nbytes} bytes, but this {type_name(value)} has {len(arguments[-1])}")
    return arguments


def three_lengths(shape: object, what: str) -> tuple[int, ...]:
    lengths = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not 1 <= len(lengths) <= 3 or not all(_is_length(length) for length in lengths):
        raise UsageError(f"{what} must be a whole number under 2**31, or up to three of them, not {shape!r}")
    return (*map(int, lengths), 1, 1)[:3]


def _is_length(length: Any) -> bool:
    return isinstance(length, int | np.integer) and bool(0 <= length <= LONGEST_GRID_AXIS)


def _packed(value: Any, nbytes: int, ordinal: int, what: str) -> bytes:
    if isinstance(value, np.generic | bytes):
        return value if isinstance(value, bytes) else value.tobytes()
    if isinstance(value, int):
        if not -(1 << 8 * nbytes - 1) <= value < 1 << 8 * nbytes:
            raise UsageError(f"{what} has {nbytes} bytes, which cannot hold {value}")
        return value.to_bytes(nbytes, "little", signed=value < 0)
    if isinstance(value, float):
        try:
            return struct.pack(FLOAT_FORMATS.get(nbytes, "<d"), value)
        except OverflowError:
            raise UsageError(f"{what} has {nbytes} bytes, which cannot hold {value}") from None
    return (0 if value is None else _address_of(value, ordinal, what)).to_bytes(POINTER_NBYTES, "little")


def _address_of(array: Any, ordinal: int, what: str) -> int:
    if is_on_gpu(array):
        address, holder = array.data.ptr, array.device.id
    elif getattr(array, "is_cuda", False):  # PyTorch, which has no array interface for some dtypes
        address, holder = array.data_ptr(), array.device.index
    elif hasattr(array, "__cuda_array_interface__"):
        address, holder = array.__cuda_array_interface__["data"][0], ordinal
    else:
        raise UsageError(f"{what} must be an array on the GPU, a number, bytes or None, not {type_name(array)}")
    if holder != ordinal:
        raise UsageError(f"{what} is on GPU {holder}, but GPU {ordinal} is current")
    return int(address)
