"""Where the blocks of a lazy array go, and which device decodes them."""

from typing import Any, NamedTuple, Self

import numpy as np

from shardpress.arrays.dtypes import is_cupys
from shardpress.arrays.view import whole
from shardpress.cuda.discovery import parse_place
from shardpress.engine.devices import DEVICE_CHOICES
from shardpress.errors import UsageError
from shardpress.formats.chunked.chunking import Chunking
from shardpress.formats.chunked.coding import why_not_on_gpu
from shardpress.integrations.chunked.reports import Route
from shardpress.sizes import MIB

SHORT_READ_NBYTES = 2 * MIB  # a core decodes this in about the time that a GPU takes for a lone chunk


class Placement(NamedTuple):
    place: str
    decoder: str

    @classmethod
    def checked(cls, device: object, decoder: str) -> Self:
        if decoder not in DEVICE_CHOICES:
            raise UsageError(f"decoder must be one of {', '.join(DEVICE_CHOICES)}, not {decoder!r}")
        if not parse_place(device)[0] and decoder == "gpu":
            raise UsageError("a GPU decodes only blocks that stay on it; give device='gpu' too")
        return cls(str(device), decoder)

    @property
    def is_for_gpu(self) -> bool:
        return parse_place(self.place)[0]

    def dtype_for(self, stored: np.dtype[Any], what: str) -> np.dtype[Any]:
        if self.is_for_gpu and not is_cupys(stored):
            raise UsageError(f"CuPy has no dtype {stored}; read {what} with device='cpu'")
        return np.dtype(stored.newbyteorder("=").str) if self.is_for_gpu else stored

    def route_for(self, layout: Chunking) -> Route:
        if self.is_for_gpu and self.decoder != "cpu" and (reason := why_not_on_gpu(layout.recipe)):
            return Route("cpu", reason)
        if not self.is_for_gpu or self.decoder != "auto":
            return Route("gpu" if self.decoder == "gpu" else "cpu")
        is_short = layout.decoded_nbytes(whole(layout.shape)) <= SHORT_READ_NBYTES
        return Route("cpu") if is_short else Route("gpu", cpu_up_to=SHORT_READ_NBYTES)
