"""What is done to the sums before they are stored, in the form that cuSPARSELt takes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.arrays.interchange import is_array, view_of
from shardpress.arrays.view import Shape
from shardpress.errors import UsageError
from shardpress.integrations.cusparselt.rules import GELU, Product


class Epilogue(NamedTuple):
    """The terms, on the host. A factor has no axes, or an item for each row."""

    alpha: NDArray[np.float32]
    beta: NDArray[np.float32]
    bias: NDArray[Any] | None
    gelu_scale: float


def epilogue_of(product: Product, alpha: object, beta: object, bias: object, scale: object) -> Epilogue:
    *batch, rows, _ = product.shape
    float32 = np.dtype(np.float32)
    whole_scale = float(_narrowed(_numbers(scale, "scale", [()]), float32, "scale"))
    if whole_scale <= 0:
        raise UsageError(f"scale must be positive, not {whole_scale}")
    # The library scales only GELU's result. A positive factor passes through ReLU, so there it goes into each term.
    inner_scale, gelu_scale = (1.0, whole_scale) if product.activation == GELU else (whole_scale, 1.0)

    def term(value: object, name: str, shapes: list[Shape], dtype: np.dtype[Any]) -> NDArray[Any]:
        return _narrowed(inner_scale * _numbers(value, name, shapes), dtype, name)

    alphas, betas = term(alpha, "alpha", [(), (rows,)], float32), term(beta, "beta", [(), (rows,)], float32)
    if (alphas.ndim or betas.ndim) and product.dtype.kind != "i":
        raise UsageError(f"cuSPARSELt takes an alpha or beta for each row only with int8, not {product.dtype}")
    if not betas.any():
        betas = np.zeros((), float32)
    elif alphas.ndim or betas.ndim:  # the library does not mix a vector with a number, unless beta is zero
        alphas, betas = np.full(rows, alphas), np.full(rows, betas)
    biases = None if bias is None else term(bias, "bias", [(rows,), (*batch, rows)], product.bias_dtype)
    return Epilogue(alphas, betas, biases, gelu_scale)


def _numbers(value: Any, name: str, shapes: list[Shape]) -> NDArray[np.float64]:
    """Fetch numbers of any real dtype from the host or a GPU, and check their shape."""
    if is_array(value):
        view = view_of(value, name)
        with view.device.activate():
            value = view.device.to_host(view.flat_bytes()).view(view.dtype).reshape(view.shape)
    try:
        numbers = np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise UsageError(f"{name} must hold real numbers") from None
    if numbers.shape not in shapes:
        choices = " or ".join(f"of shape {shape}" if shape else "a number" for shape in dict.fromkeys(shapes))
        raise UsageError(f"{name} must be {choices}, not of shape {numbers.shape}")
    return numbers


def _narrowed(numbers: NDArray[np.float64], dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        narrow = np.array(numbers, dtype, order="C")
    if not np.isfinite(narrow).all():
        raise UsageError(f"{name} must be finite as {dtype}")
    return narrow
