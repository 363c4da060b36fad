"""The header of a `.npy` file. NumPy's own reader parses it as Python, raises in many ways, and knows no version 3."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from shardpress.arrays.dtypes import ML_DTYPES
from shardpress.arrays.layout import Layout

SUFFIX = ".npy"
MAGIC = b"\x93NUMPY"
PAYLOAD_ALIGNMENT = 64
MAX_HEADER_NBYTES = 4096
"""How many of a file's first bytes are enough. Only the headers of structured arrays are longer."""

_LENGTH_NBYTES = {b"\x01\x00": 2, b"\x02\x00": 4, b"\x03\x00": 4}
_VALUES = {
    "descr": r"""['"]([<>|=]?[biufcmMSUV][0-9]{1,9}(?:\[[0-9]{0,9}[A-Za-z]{1,2}\])?)['"]""",
    "fortran_order": r"(True|False)",
    "shape": r"\(((?:[0-9]{1,19}L?,)*(?:[0-9]{1,19}L?)?)\)",
}


class Header(NamedTuple):
    layout: Layout
    """The array that the header declares. The file may hold fewer bytes, or more."""
    offset: int
    """Where the payload starts."""


def parse_header(first_bytes: bytes) -> Header | None:
    """Parse a file's first bytes, if they hold the whole header of an array without fields or objects."""
    version_end = len(MAGIC) + 2
    length_nbytes = _LENGTH_NBYTES.get(first_bytes[len(MAGIC) : version_end])
    if not (first_bytes.startswith(MAGIC) and length_nbytes):
        return None
    start = version_end + length_nbytes
    end = start + int.from_bytes(first_bytes[version_end:start], "little")
    if end > min(len(first_bytes), MAX_HEADER_NBYTES):
        return None
    if values := _parse_values("".join(first_bytes[start:end].decode("latin-1").split())):
        shape = tuple(map(int, re.findall("[0-9]+", values["shape"])))
        order = "F" if values["fortran_order"] == "True" else "C"
        with suppress(TypeError, ValueError, OverflowError):
            return Header(Layout(np.dtype(values["descr"]), shape, order), end)
    return None


def header_for(layout: Layout) -> bytes:
    """Write the header for an array. NumPy's own writer knows no version 3, which names of fields may need."""
    description: object = np.lib.format.dtype_to_descr(layout.dtype)
    if layout.dtype.type.__module__ == ML_DTYPES:  # some of them claim a description that NumPy cannot read
        description = f"|V{layout.dtype.itemsize}"
    text = repr({"descr": description, "fortran_order": layout.order == "F", "shape": layout.shape}).encode()
    version = b"\x01\x00" if text.isascii() and len(text) < MAX_HEADER_NBYTES else b"\x03\x00"
    start, length_nbytes = MAGIC + version, _LENGTH_NBYTES[version]
    text += b" " * (-(len(start) + length_nbytes + len(text) + 1) % PAYLOAD_ALIGNMENT) + b"\n"
    return start + len(text).to_bytes(length_nbytes, "little") + text


def _parse_values(text: str) -> dict[str, str] | None:
    """Parse a header's text, less its spaces. It must be a dictionary of exactly the three keys, in any order."""
    values = {}
    for key, pattern in _VALUES.items():
        if not (match := re.search(rf"""['"]{key}['"]:{pattern},?""", text)):
            return None
        values[key], text = match[1], text[: match.start()] + text[match.end() :]
    return values if text == "{}" else None
