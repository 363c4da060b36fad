"""nvCOMP 6's batched C API, the fastest way to call it. It is a peer for benchmarks and interop tests only."""

import ctypes
import functools
import struct
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import cupy
import numpy as np

import shardpress as sp
from shardpress.codecs.numeric.item_types import ItemType

API_NAMES = {"lz4": "LZ4", "zstd": "Zstd", "snappy": "Snappy", "deflate": "Deflate", "gzip": "Gzip"}
API_NAMES |= {"ans": "ANS", "bitpack": "Bitcomp", "cascaded": "Cascaded"}  # peers, not the same formats
UNSIGNED_TYPES, FLOAT_TYPES = {1: 1, 2: 3, 4: 5, 8: 7}, {2: 10, 4: 11, 8: 12}  # nvcompType_t, by item size
SLOT_ALIGNMENT = 256
INSTALL_HINT = "pip install 'nvidia-libnvcomp-cu13==6.*' (or -cu12)"


class Options(ctypes.Structure):
    """Every option struct is 64 bytes, passed by value, and zeros are the defaults but for an encoder's algorithm."""

    _fields_ = (("words", ctypes.c_uint64 * 8),)

    @classmethod
    def packed(cls, layout: str, *fields: float) -> "Options":
        return cls.from_buffer_copy(struct.pack(f"<{layout}", *fields).ljust(ctypes.sizeof(cls), b"\0"))


@functools.cache
def library() -> ctypes.CDLL | None:
    spec = find_spec("nvidia") and find_spec("nvidia.libnvcomp")
    if not (spec and spec.origin):
        return None
    return ctypes.CDLL(str(Path(spec.origin).parent / "lib64" / "libnvcomp.so.6"))


class Nvcomp:
    """Prepares calls on the default stream, so that timing one includes no set-up."""

    def __init__(self, codec: str, algorithm: int = 0) -> None:
        self._api_name = API_NAMES[codec]
        self._options = {"Compress": Options((algorithm,)), "Decompress": Options()}
        self.scratch_nbytes = 0

    @classmethod
    def for_numbers(cls, codec: str, item: ItemType, error_bound: float | None = None) -> "Nvcomp | None":
        """None where nvCOMP has no mode for such items."""
        peer, is_float = cls(codec), item.is_float and item.nbytes > 1
        number_type = (FLOAT_TYPES if is_float else UNSIGNED_TYPES)[item.nbytes]
        if codec == "ans":
            options = Options.packed("ii", 0, number_type if is_float and item.nbytes < 8 else 0)
            peer._options = {"Compress": options, "Decompress": options}
        elif item.nbytes == 1 or (error_bound and item.name == "bfloat16") or (codec == "cascaded" and is_float):
            return None
        elif codec == "bitpack":
            peer._options["Compress"] = Options.packed(
                "iidi", 0, number_type, 2 * (error_bound or 0), bool(error_bound)
            )
        else:  # its defaults, for signed integers
            common = (number_type - 1, 1, 1, 0)
            peer._options["Compress"] = Options.packed("iiQQQB", *common, 7, 3)
            peer._options["Decompress"] = Options.packed("i4xiiQQ", 0, *common)
        return peer

    def max_encoded_size(self, size: int) -> int:
        bound = self._query("CompressGetMaxOutputChunkSize", size, self._options["Compress"])
        return bound + -bound % SLOT_ALIGNMENT

    def encoder(self, chunks: sp.Batch, out: sp.Output) -> Callable[[], None]:
        scratch = self._scratch("Compress", chunks.sizes)
        inputs = (_pointers(chunks), chunks.sizes, int(chunks.sizes.max()), len(chunks), scratch, scratch.size)
        outputs = (_pointers(out), out.sizes, self._options["Compress"], cupy.zeros(len(out), np.int32), None)
        return lambda: self._call("CompressAsync", *inputs, *outputs)

    def decoder(self, chunks: sp.Batch, out: sp.Output) -> Callable[[], None]:
        scratch = self._scratch("Decompress", out.capacities)
        inputs = (_pointers(chunks), chunks.sizes, out.capacities, out.sizes, len(chunks), scratch, scratch.size)
        outputs = (_pointers(out), self._options["Decompress"], cupy.zeros(len(out), np.int32), None)
        return lambda: self._call("DecompressAsync", *inputs, *outputs)

    def _scratch(self, direction: str, sizes: cupy.ndarray) -> cupy.ndarray:
        shape = (len(sizes), int(sizes.max()), self._options[direction])
        nbytes = self._query(f"{direction}GetTempSize", *shape, then=(int(sizes.sum()), None))
        self.scratch_nbytes = max(self.scratch_nbytes, nbytes)
        return cupy.empty(max(nbytes, SLOT_ALIGNMENT), np.uint8)

    def _query(self, function: str, *arguments: object, then: tuple[object, ...] = ()) -> int:
        answer = ctypes.c_size_t()
        self._call(function, *arguments, ctypes.byref(answer), *then)
        return answer.value

    def _call(self, function: str, *arguments: object) -> None:
        name = f"nvcompBatched{self._api_name}{function}"
        if status := getattr(library(), name)(*map(_as_c_value, arguments)):
            raise RuntimeError(f"{name} failed with status {status}")


def _pointers(batch: sp.Batch) -> cupy.ndarray:
    return batch.offsets + batch.data.data.ptr


def _as_c_value(value: object) -> object:
    if isinstance(value, cupy.ndarray):
        return ctypes.c_void_p(value.data.ptr)
    return ctypes.c_size_t(value) if isinstance(value, int) else value
