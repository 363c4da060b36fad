"""The header of a `.safetensors` file: its length, then JSON that places each tensor in the bytes after it."""

import itertools
from collections.abc import Callable
from io import BufferedIOBase
from typing import Any, NamedTuple

from shardpress.arrays.dtypes import PACKED_FP4_NAME, describe_dtype, dtype_named
from shardpress.arrays.layout import Layout
from shardpress.arrays.libraries import JAX, TORCH
from shardpress.untrusted import count_column, field, list_field, parse_object, require

LENGTH_NBYTES = 8
MAX_HEADER_NBYTES = 100_000_000  # the format's own limit
METADATA = "__metadata__"
LIBRARIES = {"pt": TORCH, "flax": JAX}
FP4 = "F4"
DTYPES = {
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "BOOL": "bool",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    FP4: PACKED_FP4_NAME,
}


class Tensor(NamedTuple):
    name: str
    span: range
    """Where its bytes lie in the file."""
    type_name: str
    layout: Layout | None
    """It is None for a type that NumPy cannot hold, such as one of 6 bits."""


def tensors_in(file: BufferedIOBase, size: int) -> list[Tensor]:
    def read(offset: int, nbytes: int) -> bytes:
        file.seek(offset)
        return file.read(nbytes)

    return read_tensors(read, size)


def read_tensors(read: Callable[[int, int], bytes], size: int) -> list[Tensor]:
    """List the tensors in the order of their bytes, or raise a `DamageError`. `read` takes an offset and a length."""
    require(size >= LENGTH_NBYTES, "it is too short for a header")
    header_nbytes = int.from_bytes(read(0, LENGTH_NBYTES), "little")
    require(0 < header_nbytes <= min(size - LENGTH_NBYTES, MAX_HEADER_NBYTES), "its header's length is impossible")
    header = parse_object(read(LENGTH_NBYTES, header_nbytes))
    metadata = header.pop(METADATA, None)
    library = LIBRARIES.get(str(metadata.get("format"))) if isinstance(metadata, dict) else None
    payload = range(LENGTH_NBYTES + header_nbytes, size)
    tensors = [_tensor(name, field(header, name, dict), payload, library) for name in header]
    tensors.sort(key=lambda tensor: (tensor.span.start, tensor.span.stop))
    require(all(a.span.stop <= b.span.start for a, b in itertools.pairwise(tensors)), "its tensors overlap")
    return tensors


def _tensor(name: str, record: dict[str, Any], payload: range, library: str | None) -> Tensor:
    start, stop = count_column(record, "data_offsets", 2)
    require(start <= stop <= len(payload), f"the tensor {name[:80]!r} leaves the file")
    type_name, layout = field(record, "dtype", str), None
    shape = _in_pairs(list_field(record, "shape", int)) if type_name == FP4 else record.get("shape")
    if (dtype := dtype_named(DTYPES.get(type_name, ""))) is not None and (shape or type_name != FP4):
        described = describe_dtype(dtype) | {"shape": shape, "order": "C"}
        layout = Layout.from_dict(described | ({"library": library} if library else {}), stop - start)
    return Tensor(name, payload[start:stop], type_name, layout)


def _in_pairs(shape: list[int]) -> list[int] | None:
    """The header counts values of 4 bits, and PyTorch their pairs along the last axis. Rows must be whole bytes."""
    return [*shape[:-1], shape[-1] // 2] if shape and not shape[-1] % 2 else None
