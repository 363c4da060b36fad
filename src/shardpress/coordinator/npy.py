"""The header of a `.npy` file. NumPy's own reader parses it as Python, raises in many ways, and knows no version 3."""

import math
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

SUFFIX = ".npy"
MAGIC = b"\x93NUMPY"
MAX_HEADER_NBYTES = 4096
"""How many of a file's first bytes are enough. Only the headers of structured arrays are longer."""

_LENGTH_NBYTES = {b"\x01\x00": 2, b"\x02\x00": 4, b"\x03\x00": 4}
_VALUES = {
    "descr": r"""['"]([<>|=]?[biufcmMSUV][0-9]{1,9}(?:\[[0-9]{0,9}[A-Za-z]{1,2}\])?)['"]""",
    "fortran_order": r"(True|False)",
    "shape": r"\(((?:[0-9]{1,19}L?,)*(?:[0-9]{1,19}L?)?)\)",
}


class Header(NamedTuple):
    dtype: np.dtype[Any]
    offset: int
    """Where the payload starts."""
    nbytes: int
    """The payload's size by the header's word. The file may hold fewer bytes, or more."""


def parse_header(first_bytes: bytes) -> Header | None:
    """None unless they hold the whole header of an array without fields or objects."""
    version_end = len(MAGIC) + 2
    length_nbytes = _LENGTH_NBYTES.get(first_bytes[len(MAGIC) : version_end])
    if not (first_bytes.startswith(MAGIC) and length_nbytes):
        return None
    start = version_end + length_nbytes
    end = start + int.from_bytes(first_bytes[version_end:start], "little")
    if end > min(len(first_bytes), MAX_HEADER_NBYTES):
        return None
    if values := _parse_values("".join(first_bytes[start:end].decode("latin-1").split())):
        count = math.prod(map(int, re.findall("[0-9]+", values["shape"])))
        with suppress(TypeError, ValueError, OverflowError):
            dtype = np.dtype(values["descr"])
            return Header(dtype, end, count * dtype.itemsize)
    return None


def _parse_values(text: str) -> dict[str, str] | None:
    """The text has no spaces. It must be a dictionary of exactly the three keys, in any order."""
    values = {}
    for key, pattern in _VALUES.items():
        if not (match := re.search(rf"""['"]{key}['"]:{pattern},?""", text)):
            return None
        values[key], text = match[1], text[: match.start()] + text[match.end() :]
    return values if text == "{}" else None
