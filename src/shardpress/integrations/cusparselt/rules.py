"""The dtypes and shapes that cuSPARSELt takes. Nothing here needs it, or a GPU."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardpress.arrays.dtypes import dtype_named
from shardpress.arrays.view import Shape
from shardpress.errors import DeviceError, UsageError

E4M3, E5M2 = FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
HALVES = ("float16", "bfloat16")
RELU, GELU = ACTIVATIONS = ("relu", "gelu")
AMPERE, HOPPER = 80, 90
LONGEST_RESULT_AXIS = 2_097_120
MOST_ITEMS = 2**32 - 1


class DtypeRule(NamedTuple):
    sparse_multiple: int
    """Both lengths of the sparse matrix are multiples of it. The result's columns need only half of it."""
    out_dtypes: tuple[str, ...]
    """The dtypes that a result may have. The first is the default."""
    gelu_out_dtypes: tuple[str, ...] = ()
    oldest_capability: int = AMPERE


DTYPE_RULES = {
    "float32": DtypeRule(8, ("float32",)),
    "float16": DtypeRule(16, ("float16",)),
    "bfloat16": DtypeRule(16, ("bfloat16",)),
    "int8": DtypeRule(32, ("int32", "int8", *HALVES), ("int8",)),
    E4M3: DtypeRule(32, ("float32", *HALVES, E4M3), ("bfloat16", E4M3), HOPPER),
    E5M2: DtypeRule(32, ("float32", *HALVES, E5M2), ("bfloat16", E5M2), HOPPER),
}


@dataclass(frozen=True)
class Product:
    """A sparse (rows, depth) matrix times a dense (depth, columns) one. Either shape may start with a batch."""

    sparse_shape: Shape
    dense_shape: Shape
    dtype: np.dtype[Any]
    out_dtype: np.dtype[Any]
    activation: str | None

    @property
    def shape(self) -> Shape:
        batch = np.broadcast_shapes(self.sparse_shape[:-2], self.dense_shape[:-2])
        return (*batch, self.sparse_shape[-2], self.dense_shape[-1])

    @property
    def c_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float16) if self.out_dtype.name in FLOAT8 else self.out_dtype

    @property
    def bias_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32) if self.out_dtype.kind == "i" else self.c_dtype

    @property
    def takes_any_dense_order(self) -> bool:
        """Whether the dense matrix may lie either way. Other dtypes need the depth as the fastest axis."""
        return self.dtype.name in HALVES

    def __str__(self) -> str:
        ending = f" with {self.activation}" if self.activation else ""
        return f"{self.dtype} {self.sparse_shape} times {self.dense_shape} into {self.out_dtype}{ending}"


def product_of(
    sparse_shape: Shape,
    dense_shape: Shape,
    dtypes: tuple[np.dtype[Any], np.dtype[Any]],
    out_dtype: object = None,
    activation: str | None = None,
) -> Product:
    """Describe a product, or refuse one that cuSPARSELt lacks. The shapes are those after any transposition."""
    dtype, dense_dtype = dtypes
    if not dtype.isnative or dtype.name not in DTYPE_RULES:
        raise UsageError(f"cuSPARSELt multiplies {_either(DTYPE_RULES)}, not {dtype}")
    if dense_dtype != dtype:
        raise UsageError(f"both matrices need one dtype, but the sparse one is {dtype} and the dense one {dense_dtype}")
    product = Product(sparse_shape, dense_shape, dtype, _out_dtype(dtype, out_dtype), activation)
    _check_activation(product)
    _check_shapes_agree(sparse_shape, dense_shape)
    _check_lengths(product)
    return product


def check_gpu(product: Product, has_bias: bool, capability: int) -> None:
    oldest = DTYPE_RULES[product.dtype.name].oldest_capability
    if capability < oldest:
        raise DeviceError(f"sparse products of {product.dtype} need a GPU of sm_{oldest} or later, not sm_{capability}")
    # Older kernels may read such a bias as another dtype, which the library could not notice.
    if has_bias and capability < HOPPER and product.dtype.kind == "i" and product.out_dtype.name in HALVES:
        raise DeviceError(f"a bias for int8 into {product.out_dtype} needs sm_{HOPPER} or later, not sm_{capability}")


def _either(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last


def _out_dtype(dtype: np.dtype[Any], wanted: Any) -> np.dtype[Any]:
    allowed = DTYPE_RULES[dtype.name].out_dtypes
    name = allowed[0] if wanted is None else _name_of(wanted)
    if name not in allowed or (found := dtype_named(name)) is None:
        raise UsageError(f"for {dtype}, out_dtype must be {_either(allowed)}, not {name}")
    return found


def _name_of(dtype: Any) -> str:
    try:
        return str(np.dtype(dtype))
    except (TypeError, ValueError):
        return str(dtype).removeprefix("torch.")


def _check_activation(product: Product) -> None:
    if product.activation not in (None, *ACTIVATIONS):
        raise UsageError(f"activation must be None, {RELU!r} or {GELU!r}, not {product.activation!r}")
    if product.activation == GELU and product.out_dtype.name not in DTYPE_RULES[product.dtype.name].gelu_out_dtypes:
        offers = ((name, rule.gelu_out_dtypes) for name, rule in DTYPE_RULES.items() if rule.gelu_out_dtypes)
        pairs = "; ".join(f"{name} into {_either(out_dtypes)}" for name, out_dtypes in offers)
        raise UsageError(f"cuSPARSELt has no GELU for {product.dtype} into {product.out_dtype}, only for {pairs}")


def _check_shapes_agree(sparse: Shape, dense: Shape) -> None:
    for kind, shape in (("sparse", sparse), ("dense", dense)):
        if len(shape) not in (2, 3) or 0 in shape:
            raise UsageError(f"the {kind} matrix needs 2 axes, or 3 for a batch, and none empty; its shape is {shape}")
    if sparse[-1] != dense[-2]:
        raise UsageError(f"the sparse matrix has {sparse[-1]} columns, but the dense one has {dense[-2]} rows")
    if len({*sparse[:-2], *dense[:-2]} - {1}) > 1:
        raise UsageError(f"a batch of {sparse[0]} sparse matrices does not match one of {dense[0]} dense matrices")


def _check_lengths(product: Product) -> None:
    multiple = DTYPE_RULES[product.dtype.name].sparse_multiple
    for what, length, step in (
        ("the sparse matrix's rows", product.sparse_shape[-2], multiple),
        ("the sparse matrix's columns", product.sparse_shape[-1], multiple),
        ("the dense matrix's columns", product.dense_shape[-1], multiple // 2),
    ):
        if length % step:
            advice = f"pad them with zeros to {length + -length % step}"
            raise UsageError(f"for {product.dtype}, {what} must be a multiple of {step}, not {length}; {advice}")
    if max(product.shape[-2:]) > LONGEST_RESULT_AXIS:
        raise UsageError(f"a result has at most {LONGEST_RESULT_AXIS:,} rows and columns, not {product.shape[-2:]}")
    for shape in (product.sparse_shape, product.dense_shape, product.shape):
        if math.prod(shape[-2:]) > MOST_ITEMS:
            raise UsageError(f"a matrix has at most {MOST_ITEMS:,} items, and one of shape {shape[-2:]} has more")
