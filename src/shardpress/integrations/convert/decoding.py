"""Decoding single variables by the CF conventions, where their stored forms cannot be joined or compared."""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.conventions import decode_cf_variable
from xarray.core.indexing import LazilyIndexedArray

from shardpress.display import one_line, some_of
from shardpress.errors import UsageError
from shardpress.integrations.chunked.unpacking import Unpacking
from shardpress.sources.xarray import kinds
from shardpress.sources.xarray.objects import is_unread, with_data


def form_of(dataset: Any, name: Hashable) -> tuple[Any, ...]:
    """Return what gives a variable's stored values their meaning. Cell bounds take their coordinate's units."""
    variable = dataset.variables[name]
    attrs = {key: own for parent in _parents(dataset, [name]).values() for key, own in _time(parent).items()}
    attrs |= {key: variable.attrs[key] for key in kinds.PACKING if key in variable.attrs} | _time(variable)
    settings = {key: np.ravel(value).tolist() for key, value in attrs.items()}
    dtype = np.dtype(object) if variable.dtype.kind in "OTU" else variable.dtype.newbyteorder("=")
    return dtype, {key: own for key, own in settings.items() if all(item == item for item in own)}


def decoded(dataset: Any, names: Collection[Hashable], has_characters: bool) -> dict[Hashable, Any]:
    """Return those variables as xarray would give them. Numbers stay on their device, and lazy if they are."""
    variables = _parents(dataset, names) | {name: dataset.variables[name] for name in names}
    numbers = set(kinds.plain_numbers_in(dataset)) & set(names)
    blanks = {name: np.broadcast_to(np.zeros((), variables[name].dtype), variables[name].shape) for name in numbers}
    stand_in = xarray.Dataset(variables | {name: with_data(variables[name], blank) for name, blank in blanks.items()})
    try:
        stock = xarray.decode_cf(stand_in, concat_characters=has_characters, decode_coords=False).variables
    except (OverflowError, TypeError, ValueError) as error:
        raise UsageError(f"xarray cannot decode {some_of(list(map(str, names)))}: {one_line(error)}") from None
    return {name: _unpacked(variables[name], stock[name]) if name in numbers else stock[name] for name in names}


def _unpacked(stored: Any, like: Any) -> Any:
    unpacking = Unpacking.of(like, stored.dtype) if stored.attrs.keys() & kinds.PACKING else None
    if unpacking is None or like.dtype.kind != "f":
        return stored if unpacking is None else decode_cf_variable("", stored)
    if stored.chunks:
        return with_data(like, stored.data.map_blocks(unpacking, dtype=like.dtype))
    if not is_unread(stored):
        return with_data(like, unpacking(stored.data))
    return with_data(like, LazilyIndexedArray(_Unpacked(stored, unpacking)))


class _Unpacked(BackendArray):  # type: ignore[misc]
    """A packed variable, read as floats by slices. Unlike xarray's own lazy decoding, it leaves a block on its GPU."""

    def __init__(self, stored: Any, unpacking: Unpacking) -> None:
        self._stored, self._unpacking, self.shape, self.dtype = stored, unpacking, stored.shape, unpacking.dtype

    def __getitem__(self, key: Any) -> Any:
        return self._unpacking(self._stored[key.tuple].data)


def _parents(dataset: Any, names: Collection[Hashable]) -> dict[Hashable, Any]:
    """Return the coordinates that have any of those variables as their cell bounds."""
    variables = dataset.variables.items()
    return {
        name: own for name, own in variables if isinstance(cells := own.attrs.get("bounds"), str) and cells in names
    }


def _time(variable: Any) -> dict[str, Any]:
    is_time = " since " in str(variable.attrs.get("units")) or "dtype" in variable.attrs
    return {key: variable.attrs[key] for key in ("units", "calendar") if is_time and key in variable.attrs}
