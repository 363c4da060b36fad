"""Making an array of the library that the user works in."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shardpress.arrays.dtypes import name_of_dtype
from shardpress.arrays.view import Shape, View
from shardpress.cuda.device import HOST, Array, Device, is_instance
from shardpress.display import one_line
from shardpress.errors import DeviceError, UsageError
from shardpress.sizes import format_size

NUMPY, TORCH, JAX = LIBRARIES = ("numpy", "torch", "jax")
_ARRAY_TYPES = {TORCH: "Tensor", JAX: "Array"}


class Blank(NamedTuple):
    view: View
    finish: Callable[[], Any]
    """Gives the array, once the view is filled and the device has been waited for."""


def library_of(array: object) -> str | None:
    """None for NumPy, CuPy, and those that results are never given in."""
    for library, name in _ARRAY_TYPES.items():
        if is_instance(array, library, name):
            return library
    return None


def choose_library(wanted: str | None, stored: str | None) -> str:
    """Stored data never causes an import, so its own library counts only if the program uses it already."""
    if wanted is None:
        return stored if stored in _ARRAY_TYPES and sys.modules.get(stored) else NUMPY
    if not isinstance(wanted, str) or wanted not in LIBRARIES:
        raise UsageError(f"library must be one of {', '.join(LIBRARIES)}, not {wanted!r}; on a GPU, numpy gives CuPy")
    try:
        importlib.import_module(wanted)
    except ImportError as error:
        raise UsageError(f"the library {wanted} cannot be imported: {one_line(error)}") from None
    return wanted


def allocate(device: Device, shape: Shape, dtype: np.dtype[Any], order: str = "C", library: str = NUMPY) -> Blank:
    """On the current stream, for which other streams must wait before they fill it. The device must be active."""
    if library == TORCH:
        return _torch_tensor(device, shape, dtype, order)
    view = View.packed(device, None, shape, dtype, "C" if library == JAX else order)
    try:
        view = replace(view, memory=device.empty(view.nbytes))
    except MemoryError:
        raise _no_room(view) from None
    if library == JAX:
        _check_jax_has(dtype)
        return Blank(view, lambda: _jax_array(view))
    array = _native_array(view)
    return Blank(view, lambda: array)


def _no_room(view: View) -> DeviceError:
    return DeviceError(f"there is no room on {view.device.label} for an array of {format_size(view.nbytes)}")


def _native_array(view: View) -> Array:
    try:
        return view.as_array()
    except (TypeError, ValueError):
        raise UsageError(f"CuPy has no dtype {view.dtype}; load it on the CPU, or in another library") from None


def _torch_tensor(device: Device, shape: Shape, dtype: np.dtype[Any], order: str) -> Blank:
    """From PyTorch's own allocator, which can use the memory again."""
    torch = sys.modules[TORCH]
    torch_dtype = getattr(torch, name_of_dtype(dtype), None)
    if not (isinstance(torch_dtype, torch.dtype) and dtype.isnative):
        raise UsageError(f"PyTorch has no dtype {dtype}; give library='numpy'")
    view = View.packed(device, None, shape, dtype, order)
    strides = [stride // dtype.itemsize for stride in view.strides]
    place = "cpu" if device is HOST else f"cuda:{device.ordinal}"
    if device is not HOST and not torch.cuda.is_available():
        raise DeviceError("this build of PyTorch cannot use the GPU; give library='numpy' for CuPy arrays")
    try:
        tensor = torch.empty_strided(shape, strides, dtype=torch_dtype, device=place)
    except RuntimeError as error:
        raise _no_room(view) from error
    if device is not HOST:  # its allocator gives out memory that its own stream may still be using
        device.queue_after(torch.cuda.current_stream(place).cuda_stream)
    memory = device.borrow(tensor.data_ptr(), view.nbytes, tensor) if view.nbytes else device.empty(0)
    return Blank(replace(view, memory=memory), lambda: tensor)


def _check_jax_has(dtype: np.dtype[Any]) -> None:
    """Refuse a dtype that JAX lacks, since it would narrow 64-bit items silently."""
    jax = sys.modules[JAX]
    if not (dtype.isnative and (dtype.kind == "b" or jax.numpy.issubdtype(dtype, np.number))) or dtype.kind == "m":
        raise UsageError(f"JAX has no dtype {dtype}; give library='numpy'")
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise UsageError(f"JAX would narrow {dtype}; turn on jax_enable_x64, or give library='numpy'")


def _jax_array(view: View) -> Any:
    jax = sys.modules[JAX]
    if view.device is HOST or not view.nbytes:
        place = jax.devices("cpu")[0] if view.device is HOST else jax.local_devices(backend="gpu")[view.device.ordinal]
        return jax.device_put(_native_array(view) if view.nbytes else np.empty(view.shape, view.dtype), place)
    if view.dtype.isbuiltin == 1:
        return jax.numpy.from_dlpack(_native_array(view))
    words = replace(view, dtype=np.dtype(f"u{view.dtype.itemsize}"))  # CuPy exports none of the small floats
    return jax.lax.bitcast_convert_type(jax.numpy.from_dlpack(_native_array(words)), view.dtype)
