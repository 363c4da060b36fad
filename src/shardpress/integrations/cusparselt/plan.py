"""A sparse matrix made ready for one kind of product."""

import threading
import weakref
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shardpress.api.stored_array import StoredArray, load_of
from shardpress.arrays.interchange import view_of, view_to_fill
from shardpress.arrays.libraries import NUMPY, Blank, allocate
from shardpress.arrays.view import Shape, View, copy
from shardpress.cuda.device import HOST, Device
from shardpress.cuda.discovery import open_gpu
from shardpress.errors import UsageError
from shardpress.integrations.cusparselt import operands
from shardpress.integrations.cusparselt.epilogue import epilogue_of
from shardpress.integrations.cusparselt.library import Algorithm, LibraryPlan
from shardpress.integrations.cusparselt.operands import swapped, swapped_shape
from shardpress.integrations.cusparselt.pattern import enforce_pattern
from shardpress.integrations.cusparselt.rules import check_gpu, product_of

if TYPE_CHECKING:
    from shardpress.cuda.context import DeviceContext


class Plan:
    """Computes `scale * activation(alpha * sparse @ dense + beta * c + bias)` for dense matrices like the one given.

    `sparse` is `dataset[name]` or an array on the GPU of `dense`. Only its compressed form is kept, and nothing of
    `dense`. `bias` has an item for each row of `sparse`, and with int8 so may `alpha` and `beta`. `activation` is
    "relu" or "gelu". With `search`, cuSPARSELt times its algorithms and split-K settings on `dense`.

    With `transpose_sparse`, the matrix must be sparse down its columns, as after `prune(array, "tiles")`. Threads may
    share a plan.
    """

    shape: Shape
    """The shape of a result, of `c` and of `out`."""
    dtype: np.dtype[Any]
    """The dtype of a result."""
    algorithm: Algorithm

    def __init__(
        self,
        sparse: Any,
        dense: Any,
        *,
        alpha: Any = 1.0,
        beta: Any = 0.0,
        bias: Any = None,
        activation: str | None = None,
        scale: float = 1.0,
        out_dtype: Any = None,
        transpose_sparse: bool = False,
        transpose_dense: bool = False,
        transpose_out: bool = False,
        search: bool = False,
    ) -> None:
        source = sparse if isinstance(sparse, StoredArray) else view_of(sparse, "the sparse matrix")
        given = view_of(dense, "the dense matrix")
        shapes = swapped_shape(source.shape, transpose_sparse), swapped_shape(given.shape, transpose_dense)
        self._product = product = product_of(*shapes, (source.dtype, given.dtype), out_dtype, activation)
        epilogue = epilogue_of(product, alpha, beta, bias, scale)
        self._device = device = _gpu_of(source, given)
        check_gpu(product, bias is not None, int(device.architecture.removeprefix("sm_")))

        self.shape, self.dtype = swapped_shape(product.shape, transpose_out), product.out_dtype
        self._dense_shape, self._takes_c = given.shape, bool(epilogue.beta.any())
        dense_is_swapped = not (product.takes_any_dense_order and swapped(given, transpose_dense).is_packed("C"))
        self._swaps_dense = dense_is_swapped != bool(transpose_dense)
        self._lock = threading.Lock()  # calls share one workspace
        with device.activate():
            self._library = LibraryPlan(device, product, epilogue, dense_is_swapped, transpose_out)
            self._release = weakref.finalize(self, _release, device, self._library)
            try:
                self.algorithm = self._prepare(source, transpose_sparse, given if search else None)
            except BaseException:
                self._release()
                raise

    def __call__(self, dense: Any, *, c: Any = None, out: Any = None) -> Any:
        """The result, complete, in the library of `dense`; or `out`, which may be `c`."""
        if (c is not None) != self._takes_c:
            raise UsageError("c and a beta other than zero go together; give both or neither")
        given = self._operand(dense, "the dense matrix", self._dense_shape, self._product.dtype)
        addend = None if c is None else self._operand(c, "c", self.shape, self._product.c_dtype)
        with self._lock, self._device.activate():
            if not self._release.alive:
                raise UsageError("the plan is closed")
            if out is None:
                blank = allocate(self._device, self.shape, self.dtype, "C", given.library or NUMPY)
            else:
                blank = Blank(view_to_fill(out, self.shape, self.dtype, "out"), lambda: out)
                _check_place(blank.view, "out", self._device)
            self._multiply(self._as_planned(given), addend and operands.ready(addend), blank.view)
            return blank.finish()

    def close(self) -> None:
        """Free the compressed matrix and the library's objects now, and not when the plan is collected."""
        with self._lock:
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _prepare(self, source: StoredArray | View, transposes: bool, trial_dense: View | None) -> Algorithm:
        product, device = self._product, self._device
        matrix = operands.empty(device, product.sparse_shape, product.dtype)
        if isinstance(source, View):
            copy(swapped(matrix, transposes), source)
        else:
            load_of(source._reader, {source.name: (source, swapped(matrix, transposes))}, None, None).run()
        enforce_pattern(matrix, transposes)
        trial = None
        if trial_dense is not None:
            dense, scratch = self._as_planned(trial_dense), operands.empty(device, product.shape, product.c_dtype)
            trial = dense.address, scratch.address
        algorithm = self._library.prepare(matrix.address, trial)
        device.wait()
        return algorithm

    def _operand(self, array: Any, what: str, shape: Shape, dtype: np.dtype[Any]) -> View:
        view = view_of(array, what)
        if view.shape != shape or view.dtype != dtype:
            raise UsageError(f"the plan takes {what} as {dtype} of shape {shape}, not {view.dtype} of {view.shape}")
        _check_place(view, what, self._device)
        return view

    def _as_planned(self, dense: View) -> View:
        return operands.ready(swapped(dense, self._swaps_dense))

    def _multiply(self, dense: View, c: View | None, out: View) -> None:
        is_direct = operands.is_ready(out) and not operands.overlap(out, dense)
        if is_direct and c is not None and operands.overlap(out, c):
            is_direct = (out.address, out.dtype) == (c.address, c.dtype)
        result = out if is_direct else operands.empty(self._device, out.shape, out.dtype)
        self._library.multiply(dense.address, (c or result).address, result.address)
        if not is_direct:
            copy(out, result)
        self._device.wait_awake()


def matmul(sparse: Any, dense: Any, *, c: Any = None, out: Any = None, **options: Any) -> Any:
    """One product, with the options of `Plan`. Each call checks and compresses `sparse` again."""
    with Plan(sparse, dense, **options) as plan:
        return plan(dense, c=c, out=out)


def _gpu_of(sparse: StoredArray | View, dense: View) -> "DeviceContext":
    if dense.device is HOST:
        raise UsageError("the dense matrix is on the host, but sparse products run only on a GPU; move it there")
    if isinstance(sparse, View):
        _check_place(sparse, "the sparse matrix", dense.device)
    return open_gpu(dense.device.ordinal)


def _check_place(view: View, what: str, device: Device) -> None:
    if view.device is not device:
        raise UsageError(f"{what} is on {view.device.label}, but the product is computed on {device.label}")


def _release(device: Device, library: LibraryPlan) -> None:
    with device.activate():
        library.close()
