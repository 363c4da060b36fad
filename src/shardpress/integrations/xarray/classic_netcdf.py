"""A classic netCDF file has nothing to decompress, so a stock engine reads it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray

from shardpress.arrays.view import Box, slices_of
from shardpress.cuda.device import Array
from shardpress.cuda.discovery import is_installed
from shardpress.errors import EntryNotFoundError, UsageError
from shardpress.integrations.chunked.placement import Placement
from shardpress.integrations.chunked.readers import Reader
from shardpress.integrations.chunked.reports import XARRAY, Route
from shardpress.integrations.xarray.classic_header import require_whole
from shardpress.integrations.xarray.groups import Group, Request
from shardpress.storage.paths import protocol_of


@dataclass(frozen=True, eq=False)
class VariableReader(Reader):
    variable: Any

    def _read(self, box: Box) -> Array:
        block = self.variable[slices_of(box)]
        return self._placed(np.asarray(block.values, self.dtype))


def classic_group(source: str, request: Request) -> Group:
    if protocol_of(source):
        raise UsageError("a classic netCDF file opens only from a path; copy it to a file first")
    if request.path:
        raise EntryNotFoundError(f"{source!r} is a classic netCDF file, which has no groups")
    if not (is_installed("netCDF4") or is_installed("scipy")):
        raise UsageError(f"{source!r} is classic netCDF, which needs the package netCDF4 or scipy; install one of them")
    require_whole(source)
    stock = xarray.open_dataset(source, decode_cf=False, cache=False, create_default_indexes=False)

    def reader(name: str, placement: Placement) -> tuple[Reader, Route]:
        variable = stock.variables[name]
        dtype = placement.dtype_for(variable.dtype, name)
        return VariableReader(variable.shape, dtype, placement.place, variable), Route(XARRAY, "it is classic netCDF")

    readers = request.readers_for(stock.variables, reader)
    return Group(source, stock.variables, stock.attrs, stock.encoding, readers, stock.close)
