"""The calls into cuSPARSELt, through nvmath-python's bindings."""

import functools
import importlib
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.arrays.view import Shape
from shardpress.cuda.device import Array, address_of
from shardpress.display import one_line
from shardpress.errors import DeviceError, DeviceMemoryError, UsageError
from shardpress.integrations.cusparselt.epilogue import Epilogue
from shardpress.integrations.cusparselt.operands import ALIGNMENT, swapped_shape
from shardpress.integrations.cusparselt.rules import E4M3, E5M2, GELU, RELU, Product

if TYPE_CHECKING:
    from shardpress.cuda.context import DeviceContext

BINDINGS = "nvmath.bindings.cusparseLt"
INSTALL_HINT = "install shardpress with the cusparselt-cu12 or cusparselt-cu13 extra, to match the driver"
OLDEST_VERSION = (0, 8)

# The enumerations of CUDA and cuSPARSE, which these bindings take as plain numbers.
DATA_TYPES = {"float32": 0, "float16": 2, "int8": 3, "int32": 10, "bfloat16": 14, E4M3: 28, E5M2: 29}
MAJOR_VERSION, MINOR_VERSION = 0, 1
COLUMN_MAJOR, ROW_MAJOR = 1, 2
AS_STORED, TRANSPOSED = 0, 1
ALLOC_FAILED, INVALID_VALUE, NOT_SUPPORTED = 2, 3, 10


class Algorithm(NamedTuple):
    """The attributes of cuSPARSELt's choice, in its own numbers."""

    config_id: int
    split_k: int
    split_k_mode: int
    split_k_buffers: int


@functools.cache
def bindings() -> Any:
    try:
        module = importlib.import_module(BINDINGS)
        version = (module.get_property(MAJOR_VERSION), module.get_property(MINOR_VERSION))  # this loads the library
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(f"cuSPARSELt cannot be loaded ({one_line(error)}): {INSTALL_HINT}") from error
    if version < OLDEST_VERSION:
        raise DeviceError(f"cuSPARSELt {version[0]}.{version[1]} is too old: {INSTALL_HINT}")
    return module


class LibraryPlan:
    """The library's objects for one product, and the matrix in its compressed form.

    Each call needs the device to be active, and goes to its current stream. Matrices are given by their addresses.
    They are packed, and the sparse one is in C order.
    """

    def __init__(
        self, device: "DeviceContext", product: Product, epilogue: Epilogue, dense_is_swapped: bool, swaps_out: bool
    ) -> None:
        self._lt, self._device, self._product = bindings(), device, product
        self._cleanup = ExitStack()
        self._arrays: dict[str, Array] = {}  # the library holds only their addresses
        lt = self._lt
        try:
            with self._errors("plan"):
                self._handle = self._own(lt.init(), lt.destroy)
                self._operation = self._describe_operation(dense_is_swapped, swaps_out)
                self._describe_epilogue(epilogue)
        except BaseException:
            self.close()
            raise

    def prepare(self, sparse: int, trial: tuple[int, int] | None) -> Algorithm:
        """Choose an algorithm and compress for it. A `trial` of a dense matrix and scratch for C asks for a search."""
        lt, handle = self._lt, self._handle
        with self._errors("plan"):
            if trial:  # this lets the search try algorithms that compress in another way
                self._set_option("SPARSE_MAT_POINTER", sparse)
            selection = lt.matmul_alg_selection_init(handle, self._operation, lt.MatmulAlg.DEFAULT)
            self._selection = self._own(selection, lt.matmul_alg_selection_destroy)
            self._plan = self._own(lt.matmul_plan_init(handle, self._operation, selection), lt.matmul_plan_destroy)
        self._fit_algorithm(sparse)
        if trial:
            dense, scratch = trial
            self._device.wait()  # the search need not keep to our stream
            with self._errors("search for"):
                self._run(lt.matmul_search, dense, scratch, scratch)
            self._fit_algorithm(sparse)
        with self._errors("plan"):
            return Algorithm(*(self._algorithm_attribute(name.upper()) for name in Algorithm._fields))

    def compress(self, sparse: int) -> None:
        lt, stream = self._lt, self._device.stream_handle()
        with self._errors("compress for"):
            nbytes, scratch_nbytes = lt.sp_mma_compressed_size(self._handle, self._plan)
            compressed, scratch = self._reserve("compressed", nbytes), self._device.empty(scratch_nbytes)
            lt.sp_mma_compress(self._handle, self._plan, sparse, compressed, address_of(scratch), stream)

    def multiply(self, dense: int, c: int, out: int) -> None:
        with self._errors("compute"):
            self._run(self._lt.matmul, dense, c, out)

    def close(self) -> None:
        with self._errors("release the plan for"):
            self._cleanup.close()
        self._arrays.clear()

    def _own(self, pointer: int, destroy: Callable[[int], None]) -> int:
        self._cleanup.callback(destroy, pointer)
        return pointer

    def _reserve(self, name: str, nbytes: int) -> int:
        if name not in self._arrays or self._arrays[name].nbytes < nbytes:
            self._arrays[name] = self._device.empty(nbytes)
        return address_of(self._arrays[name])

    def _upload(self, name: str, values: NDArray[Any]) -> int:
        self._arrays[name] = self._device.from_host(values.view(np.uint8))
        return address_of(self._arrays[name])

    def _describe_operation(self, dense_is_swapped: bool, swaps_out: bool) -> int:
        lt, product = self._lt, self._product
        out_order = COLUMN_MAJOR if swaps_out else ROW_MAJOR
        operation = lt.matmul_descriptor_init(
            self._handle,
            AS_STORED,
            TRANSPOSED if dense_is_swapped else AS_STORED,
            self._describe_matrix(product.sparse_shape, product.dtype, ROW_MAJOR, is_sparse=True),
            self._describe_matrix(swapped_shape(product.dense_shape, dense_is_swapped), product.dtype, ROW_MAJOR),
            self._describe_matrix(product.shape, product.c_dtype, out_order),
            self._describe_matrix(product.shape, product.out_dtype, out_order),
            lt.ComputeType.COMPUTE_32I if product.dtype.kind == "i" else lt.ComputeType.COMPUTE_32F,
        )
        return self._own(operation, lt.matmul_descriptor_destroy)

    def _describe_matrix(self, shape: Shape, dtype: np.dtype[Any], order: int, is_sparse: bool = False) -> int:
        lt, (*batch, rows, columns) = self._lt, shape
        leading = columns if order == ROW_MAJOR else rows
        arguments = (self._handle, rows, columns, leading, ALIGNMENT, DATA_TYPES[dtype.name], order)
        if is_sparse:
            matrix = lt.structured_descriptor_init(*arguments, lt.Sparsity.SPARSITY_50_PERCENT)
        else:
            matrix = lt.dense_descriptor_init(*arguments)
        self._own(matrix, lt.mat_descriptor_destroy)
        if (count := math.prod(self._product.shape[:-2])) > 1:
            stride = rows * columns if math.prod(batch) > 1 else 0  # zero repeats a single matrix
            for name, value in (("NUM_BATCHES", count), ("BATCH_STRIDE", stride)):
                attribute = lt.MatDescAttribute[name]
                cell = np.array(value, lt.get_mat_desc_attribute_dtype(attribute))
                lt.mat_desc_set_attribute(self._handle, matrix, attribute, address_of(cell), cell.nbytes)
        return int(matrix)

    def _describe_epilogue(self, epilogue: Epilogue) -> None:
        self._alpha = self._factor("ALPHA", epilogue.alpha)
        self._beta = self._factor("BETA", epilogue.beta)
        if epilogue.bias is not None:
            self._set_option("BIAS_POINTER", self._upload("bias", epilogue.bias))
            if epilogue.bias.size > (rows := epilogue.bias.shape[-1]):
                self._set_option("BIAS_STRIDE", rows)
        if self._product.activation == RELU:
            self._set_option("ACTIVATION_RELU", 1)
        elif self._product.activation == GELU:
            self._set_option("ACTIVATION_GELU", 1)
            self._set_option("ACTIVATION_GELU_SCALING", epilogue.gelu_scale)

    def _factor(self, name: str, values: NDArray[np.float32]) -> int:
        """Return a factor's address. The library reads a number from the host, and a vector from the GPU."""
        if values.ndim:
            self._set_option(f"{name}_VECTOR_SCALING", 1)
            return self._upload(name, values)
        self._arrays[name] = values
        return address_of(values)

    def _set_option(self, name: str, value: float) -> None:
        attribute = self._lt.MatmulDescAttribute[name]
        cell = np.array(value, self._lt.get_matmul_desc_attribute_dtype(attribute))
        self._lt.matmul_desc_set_attribute(self._handle, self._operation, attribute, address_of(cell), cell.nbytes)

    def _algorithm_attribute(self, name: str) -> int:
        attribute = self._lt.MatmulAlgAttribute[name]
        cell = np.zeros((), self._lt.get_matmul_alg_attribute_dtype(attribute))
        self._lt.matmul_alg_get_attribute(self._handle, self._selection, attribute, address_of(cell), cell.nbytes)
        return int(cell)

    def _fit_algorithm(self, sparse: int) -> None:
        """Compress the matrix and reserve the workspace, both of which depend on the algorithm."""
        self.compress(sparse)
        with self._errors("plan"):
            self._workspace = self._reserve("workspace", self._lt.matmul_get_workspace(self._handle, self._plan))

    def _run(self, function: Any, dense: int, c: int, out: int) -> None:
        streams = np.array([self._device.stream_handle()], np.uintp)
        terms = (self._alpha, address_of(self._arrays["compressed"]), dense, self._beta, c)
        function(self._handle, self._plan, *terms, out, self._workspace, address_of(streams), len(streams))

    @contextmanager
    def _errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except self._lt.cuSPARSELtError as error:
            kinds = {ALLOC_FAILED: DeviceMemoryError, INVALID_VALUE: UsageError, NOT_SUPPORTED: UsageError}
            message = f"cuSPARSELt cannot {action} {self._product}: {self._lt.get_error_string(error.status)}"
            raise kinds.get(error.status, DeviceError)(message) from error
