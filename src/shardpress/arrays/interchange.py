"""Seeing another library's array where it lies, without a copy."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from shardpress.arrays import dlpack
from shardpress.arrays.dtypes import dtype_named
from shardpress.arrays.libraries import JAX, TORCH, library_of
from shardpress.arrays.view import Shape, View, packed_strides
from shardpress.cuda.device import HOST, address_of, is_instance, is_on_gpu
from shardpress.cuda.discovery import device_of, open_gpu
from shardpress.display import one_line, type_name
from shardpress.errors import UsageError

LEGACY_STREAM = 1  # how both protocols spell the stream that CUDA numbers 0
# A library that cannot export an array says so in any of these ways.
REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)


def is_array(value: object) -> bool:
    """Whether it is an array in this process's memory. Ask its type first, since a property may raise."""
    if isinstance(value, np.ndarray | np.generic | View) or hasattr(type(value), "__dlpack__"):
        return True
    return hasattr(type(value), "__cuda_array_interface__") or hasattr(value, "__cuda_array_interface__")


def is_dask_array(value: object) -> bool:
    return is_instance(value, "dask.array", "Array")


def view_of(array: Any, what: str = "the array", stream: object = None) -> View:
    """On a GPU, whatever its library has queued comes before what follows on `stream`, or on the current one."""
    if isinstance(array, View):
        return array
    try:
        return _export(array, stream)
    except REFUSALS as error:
        raise UsageError(f"cannot use {what}: {one_line(error)}") from error


def finished_view_of(array: Any, what: str) -> View:
    """Return a view that any stream may read, by waiting for the work that the array's library has queued."""
    view = view_of(array, what)
    with view.device.activate():
        view.device.wait()
    return view


def view_to_fill(array: object, shape: Shape, dtype: np.dtype[Any], what: str) -> View:
    if not is_array(array) or isinstance(array, np.generic):
        raise UsageError(f"{what} must be an array, not {type(array).__name__}")
    view = view_of(array, what)
    if (view.dtype, view.shape) != (dtype, shape):
        raise UsageError(f"{what} must be {dtype} of shape {shape}, not {view.dtype} of shape {view.shape}")
    if not view.is_writable or view.may_overlap_itself:
        raise UsageError(f"{what} must be writable, and have memory of its own for each item")
    return view


def _export(array: Any, stream: object) -> View:
    if isinstance(array, np.ndarray | np.generic):
        plain = _plain_ndarray(array)
        is_writable = plain.flags.writeable
        return View.borrowed(HOST, plain, address_of(plain), plain.shape, plain.strides, plain.dtype, is_writable)
    if is_on_gpu(array):
        return View.borrowed(device_of(array), array, address_of(array), array.shape, array.strides, array.dtype, True)
    if (library := library_of(array)) == TORCH:
        plain = _plain_tensor(array)
        return replace(_view_of_tensor(plain, stream), is_writable=plain.data_ptr() == array.data_ptr(), library=TORCH)
    if hasattr(array, "__dlpack__"):
        view = _through_dlpack(array, stream)
        return replace(view, is_writable=False, library=JAX) if library == JAX else view
    if hasattr(array, "__cuda_array_interface__"):
        return _through_cuda_interface(array, stream)
    raise UsageError(f"it is a {type_name(array)}, and not an array in memory")


def _plain_ndarray(array: Any) -> Any:
    if is_instance(array, "numpy.ma", "MaskedArray"):
        raise UsageError("it is a masked array, and there is no room for a mask; store its data and its mask apart")
    if array.dtype.hasobject:
        raise UsageError(f"its dtype {array.dtype} holds Python objects, which have no bytes to compress")
    return np.asarray(array)


def _plain_tensor(tensor: Any) -> Any:
    """A lazy conjugate or negation is no part of the memory."""
    torch = sys.modules[TORCH]
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
        raise UsageError("it is a sparse, quantised, nested or meta tensor; store the dense tensors that it is made of")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise UsageError(f"a {type(tensor).__name__} only wraps its data; store its local tensors")
    return tensor.detach().resolve_conj().resolve_neg()


def _view_of_tensor(tensor: Any, stream: object) -> View:
    """Floats of 8 and 4 bits go as bytes, since which of them PyTorch can export depends on its release."""
    if tensor.element_size() > 1 or not tensor.is_floating_point():
        return _through_dlpack(tensor, stream)
    if (dtype := dtype_named(str(tensor.dtype).removeprefix("torch."))) is None:
        raise UsageError(f"NumPy has no dtype for {tensor.dtype}; view it as integers first")
    return replace(_through_dlpack(tensor.view(sys.modules[TORCH].uint8), stream), dtype=dtype)


def _through_dlpack(array: Any, stream: object) -> View:
    kind, ordinal = array.__dlpack_device__()
    if kind in dlpack.HOST_KINDS:
        return dlpack.export(HOST, array, None)
    if kind not in dlpack.GPU_KINDS:
        raise UsageError(f"it lies on DLPack's device type {int(kind)}, which is neither the host nor a CUDA GPU")
    device = open_gpu(ordinal)
    with device.activate(stream):
        return dlpack.export(device, array, device.stream_handle() or LEGACY_STREAM)


def _through_cuda_interface(array: Any, stream: object) -> View:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise UsageError("it has a mask, for which there is no room; store its data and its mask apart")
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and "descr" in interface:
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    (address, is_read_only), shape = interface["data"], tuple(interface["shape"])
    strides = tuple(interface.get("strides") or packed_strides(shape, dtype.itemsize))
    device = open_gpu()
    if address:
        device = open_gpu(device.ordinal_holding(address))
    if producer := interface.get("stream"):
        with device.activate(stream):
            device.queue_after(producer)
    return View.borrowed(device, array, address, shape, strides, dtype, not is_read_only)
