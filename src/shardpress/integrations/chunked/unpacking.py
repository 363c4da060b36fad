"""Masking and scaling as the CF conventions say. xarray's own steps would pull a CuPy block to the host."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shardpress.arrays.dtypes import is_cupys
from shardpress.cuda.device import Array

MARKERS = ("_FillValue", "missing_value")
OTHER_SIGNS = {("i", "true"): "u", ("u", "false"): "i"}  # by the stored kind and the attribute _Unsigned


def why_on_host(variable: Any, stored: np.dtype[Any]) -> str | None:
    """Say why only xarray can make its decoded `variable` from the stored items, if that is so."""
    if not (is_cupys(variable.dtype) and is_cupys(stored)):
        return f"xarray gives it as {variable.dtype}, which stays on the host"
    if variable.dtype.kind not in "fc" and markers_in(variable.encoding):
        return "xarray masks it as integers, and it stays on the host"
    return None


def markers_in(settings: Mapping[str, Any]) -> list[Any]:
    """Return the stored values that stand for none, other than NaN."""
    given = (np.ravel(settings.get(key, [])) for key in MARKERS)
    return [marker for markers in given for marker in markers if marker is not None and marker == marker]


@dataclass(frozen=True)
class Unpacking:
    """Turns a block of stored items into the values that xarray gives, on the block's own device."""

    meant: np.dtype[Any]
    """The stored type, with the sign that the attributes give it."""
    dtype: np.dtype[Any]
    markers: list[Any]
    scale: Any
    offset: Any

    @classmethod
    def of(cls, variable: Any, stored: np.dtype[Any]) -> Self | None:
        """Follow the encoding of xarray's decoded `variable`. Return None if the items need no change."""
        encoding, meant = dict(variable.encoding), stored
        if kind := OTHER_SIGNS.get((stored.kind, str(encoding.get("_Unsigned")))):
            meant = np.dtype(f"{kind}{stored.itemsize}")
            encoding["_FillValue"] = np.ravel(encoding.get("_FillValue", [])).astype(meant)
        markers = markers_in(encoding)
        scale, offset = (_number(encoding.get(key)) for key in ("scale_factor", "add_offset"))
        if stored == variable.dtype and not markers and scale is None and offset is None:
            return None
        return cls(meant, variable.dtype, markers, scale, offset)

    def __call__(self, block: Array) -> Array:
        values = block.astype(self.meant, copy=False).astype(self.dtype)
        for marker in self.markers:
            values[values == marker] = np.nan
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values


def _number(attribute: Any) -> Any:
    return np.asarray(attribute).item() if np.ndim(attribute) else attribute
