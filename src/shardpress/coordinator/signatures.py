"""Formats that hold numbers among headers and offsets, which an error bound would destroy."""

from collections.abc import Callable

from shardpress.coordinator import npy

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
SMALLEST_USER_BLOCK_NBYTES = 512
TEXT_BYTES = bytes([*b"\t\n\r", *range(0x20, 0x7F)])
MAX_SHARE_OUTSIDE_ASCII = 0.25
WIDEST_ITEM_NBYTES = 8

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
    "tar": (257, (b"ustar",)),
}


def format_of(head: bytes, size: int, read: Callable[[int, int], bytes]) -> str | None:
    """Of a file that starts with `head`. `read` takes an offset and a length."""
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
    """Unless they are all the same, floats soon have a control character, or many bytes outside ASCII."""
    if len(head) > 2 * WIDEST_ITEM_NBYTES and head[WIDEST_ITEM_NBYTES:] == head[:-WIDEST_ITEM_NBYTES]:
        return False
    others = head.translate(None, TEXT_BYTES)
    return min(others, default=0x80) >= 0x80 and len(others) < len(head) * MAX_SHARE_OUTSIDE_ASCII
