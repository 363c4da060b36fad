"""Formats that hold numbers among headers and offsets, which an error bound would destroy."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress

from shardpress.sources import npy

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
SMALLEST_USER_BLOCK_NBYTES = 512
CONTROL_CHARACTER = re.compile(r"[\0-\x06\x0e-\x19\x1c-\x1f\x7f]")  # but for those that terminals and editors write
BYTE_ORDER_MARKS = {
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
}
MAX_SHARE_OUTSIDE_ASCII = 0.25

# Each with its offset. None is so short that a file of floats is likely to have it by chance.
SIGNATURES: dict[str, tuple[int, tuple[bytes, ...]]] = {
    "HDF5": (0, (HDF5_MAGIC,)),
    "HDF4": (0, (b"\x0e\x03\x13\x01",)),
    "netCDF": (0, (b"CDF\x01", b"CDF\x02", b"CDF\x05")),
    "TIFF": (0, (b"II*\0", b"MM\0*")),
    "BigTIFF": (0, (b"II+\0", b"MM\0+")),
    "FITS": (0, (b"SIMPLE  =", b"XTENSION=")),
    "zip": (0, (b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")),
    ".npy": (0, (npy.MAGIC,)),
    "GRIB": (0, (b"GRIB",)),
    "Parquet": (0, (b"PAR1",)),
    "Arrow": (0, (b"ARROW1",)),
    "GGUF": (0, (b"GGUF",)),
    "PNG": (0, (b"\x89PNG",)),
    "Zstandard": (0, (b"\x28\xb5\x2f\xfd",)),
    "gzip": (0, (b"\x1f\x8b\x08\x00", b"\x1f\x8b\x08\x04", b"\x1f\x8b\x08\x08")),
    "safetensors": (4, (b'\0\0\0\0{"',)),
    "NRRD": (0, (b"NRRD",)),
    "VTK": (0, (b"# vtk ",)),
    "MATLAB": (0, (b"MATLAB ",)),
    "RIFF": (0, (b"RIFF", b"RF64")),
    "OpenEXR": (0, (b"\x76\x2f\x31\x01",)),
    "DICOM": (128, (b"DICM",)),
    "MRC": (208, (b"MAP ",)),
    "NIfTI": (344, (b"n+1\0",)),
    "tar": (257, (b"ustar",)),
}


def format_of(head: bytes, size: int, read: Callable[[int, int], bytes]) -> str | None:
    """Name the format of a file that starts with `head`. `read` takes an offset and a length."""
    for name, (offset, magics) in SIGNATURES.items():
        if head.startswith(magics, offset):
            return name
    offset, nbytes = SMALLEST_USER_BLOCK_NBYTES, len(HDF5_MAGIC)
    while offset + nbytes <= size:  # HDF5 may follow a block of the user's, whose size is a power of two
        if (head[offset : offset + nbytes] if offset + nbytes <= len(head) else read(offset, nbytes)) == HDF5_MAGIC:
            return "HDF5"
        offset *= 2
    return None


def is_text(head: bytes) -> bool:
    """Whether a file starts as text in a common encoding.

    Floats soon break the rules of every encoding. A constant may not, but keeping that exactly costs nothing.
    """
    encodings = ["utf-8", *(name for name, mark in BYTE_ORDER_MARKS.items() if head.startswith(mark))]
    for encoding in encodings:
        with suppress(UnicodeError):  # incrementally, since the head may end inside a character
            if not CONTROL_CHARACTER.search(codecs.getincrementaldecoder(encoding)().decode(head)):
                return True
    in_one_byte_each = head.decode("latin-1")
    outside_ascii = len(head) - len(head.decode("ascii", "ignore"))
    return not CONTROL_CHARACTER.search(in_one_byte_each) and outside_ascii < len(head) * MAX_SHARE_OUTSIDE_ASCII
