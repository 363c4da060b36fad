"""Taking a whole batch of records through a C library, with one turn at the GIL, so that the CPU's lanes scale.

The libraries' Python bindings take one chunk at a time, so their C functions are called directly.
"""

import ctypes
from functools import cache
from importlib import import_module

from shardpress.codecs.batch import Batch, Output, Status
from shardpress.native.steps import for_each
from shardpress.sizes import GIB

# For each step of records.c: the extension module that holds the library, and the functions that the step calls.
FUNCTIONS = {
    "encode_lz4_record": ("lz4.block._block", "LZ4_compress_default"),
    "decode_lz4_record": ("lz4.block._block", "LZ4_decompress_safe"),
    "decode_gzip_record": (
        "deflate._deflate",
        *(f"libdeflate_{name}" for name in ("alloc_decompressor", "gzip_decompress_ex", "free_decompressor")),
    ),
}


@cache
def addresses_for(step: str) -> list[int]:
    """Find the functions that a step calls. There are none if this build of the module hides its library."""
    module, *names = FUNCTIONS[step]
    library = ctypes.CDLL(import_module(module).__file__)
    found = [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names if hasattr(library, name)]
    return found if len(found) == len(names) else []


def convert_together(step: str, sources: Batch, out: Output) -> bool:
    """Run the step. Return False if the batch must go record by record, which tells what is wrong with each."""
    are_inside = sources._are_inside(sources.sizes) & out._are_inside(out.capacities)
    if not (addresses_for(step) and (are_inside & (sources.sizes < GIB) & (out.capacities < GIB)).all()):
        return False
    columns = (sources._addresses(), sources.sizes, out._addresses(), out.capacities)
    if ((sizes := for_each(step, len(sources), *columns, *addresses_for(step))) < 0).any():
        return False
    out.sizes[:], out.statuses[:] = sizes, Status.OK
    return True
