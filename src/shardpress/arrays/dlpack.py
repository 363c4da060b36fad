"""Reading a DLPack capsule. NumPy's and CuPy's own readers refuse bfloat16 or the 8-bit floats."""

import ctypes
import functools
from typing import Any

import numpy as np

from shardpress.arrays.dtypes import dtype_named
from shardpress.arrays.view import View, packed_strides
from shardpress.cuda.device import Device
from shardpress.errors import UsageError

VERSION = (1, 0)
HOST_KINDS = (1, 3)  # plain and pinned
GPU_KINDS = (2, 13)  # CUDA's plain and managed
READ_ONLY, COPIED = 1, 2

_SIZED_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_FLOAT8_FORMS = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_BYTE_NAMES = {6: "bool"} | {code: f"float8_{form}" for code, form in enumerate(_FLOAT8_FORMS, 7)}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(device: Device, array: Any, stream: int | None) -> View:
    """The capsule is never marked as used, so it keeps the memory, and frees it when it goes."""
    try:
        capsule = array.__dlpack__(stream=stream, max_version=VERSION)
    except TypeError:  # a producer from before version 1
        capsule = array.__dlpack__(stream=stream)
    name = _name_of(capsule)
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(_address_in(capsule, name))
        tensor, flags = versioned.tensor, versioned.flags
    else:
        tensor, flags = _Tensor.from_address(_address_in(capsule, name)), 0
    dtype, shape = _dtype_of(tensor.type_code, tensor.bits, tensor.lanes), tuple(tensor.shape[: tensor.ndim])
    strides = packed_strides(shape, dtype.itemsize)
    if tensor.strides:
        strides = tuple(stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim])
    is_writable = not flags & (READ_ONLY | COPIED)
    return View.borrowed(device, capsule, tensor.data + tensor.byte_offset, shape, strides, dtype, is_writable)


@functools.cache
def _dtype_of(code: int, bits: int, lanes: int) -> np.dtype[Any]:
    name = f"{_SIZED_NAMES[code]}{bits}" if code in _SIZED_NAMES else _BYTE_NAMES.get(code, "")
    dtype = dtype_named(name)
    if dtype is None or lanes != 1 or 8 * dtype.itemsize != bits:
        raise UsageError(f"NumPy has no dtype for {name or f'items of {bits} bits'}; view them as integers first")
    return dtype
