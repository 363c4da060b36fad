"""What staging and loading need to know of a tensor."""

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch

from shardpress.arrays.libraries import TORCH, allocate
from shardpress.cuda.device import HOST
from shardpress.errors import UnsupportedError, UsageError


def is_plain(tensor: Any) -> bool:
    """Tell whether it is nothing but strided memory, on the host or on a CUDA GPU."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    is_odd = tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg()
    return bool(tensor.is_cuda or tensor.is_cpu) and not is_odd


def place_of(tensor: Any) -> Hashable:
    """Return a key that is equal for plain tensors that are tied."""
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


@functools.lru_cache(256)
def torch_dtype(stored: np.dtype[Any]) -> Any:
    try:
        return allocate(HOST, (0,), stored, library=TORCH).finish().dtype
    except UsageError:
        raise UnsupportedError(f"this release of PyTorch has no dtype {str(stored)[:80]}") from None
