"""From an xarray object to a dict of arrays with its description, and to each array's bound."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from shardpress.errors import UsageError
from shardpress.formats.dataset.tree.naming import names_of
from shardpress.formats.dataset.tree.nodes import XARRAY_KEY
from shardpress.formats.xarray.description import Description, GroupDescription, VariableDescription
from shardpress.formats.xarray.values import dump_objects, plain_dtype
from shardpress.sources.xarray.bounds import VariableBounds, options_for, path_of
from shardpress.sources.xarray.objects import ROOM_NBYTES, XarrayGroups
from shardpress.sources.xarray.packing import repacked


def captured(source: Any, bounds: VariableBounds) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what to give a job in the place of the source, and of its options for bounds."""
    groups = XarrayGroups.of(source)
    stacked = {path: _levels_in(dataset) for path, dataset in groups.datasets.items()}
    datasets = {
        path: own.reset_index(list(stacked[path])) if stacked[path] else own for path, own in groups.datasets.items()
    }
    lossy = bounds.lossy_among(datasets)
    groups = replace(groups, datasets=datasets).with_variables({place: own.variable for place, own in lossy.items()})
    variables = groups.readable(ROOM_NBYTES).variables
    _, *names = names_of([XARRAY_KEY, *(path_of(*place) for place in variables)], "")
    entries, arrays = dict(zip(variables, names, strict=True)), {}
    described = {path: GroupDescription({}, own.attrs, own.encoding, stacked[path]) for path, own in datasets.items()}
    for (path, name), given in variables.items():
        variable, entry = given if (path, name) in lossy else repacked(given), entries[path, name]
        arrays[entry] = _array_of(variable, f"the variable {path_of(path, name)!r}")
        flags = name in datasets[path].coords, variable.dtype.kind in "OT"
        described[path].variables[name] = VariableDescription(
            entry, variable.dims, variable.attrs, variable.encoding, *flags
        )
    description = Description(groups.kind, described, groups.has_characters)
    return {XARRAY_KEY: description.dump(), **arrays}, options_for(
        {entries[place]: own for place, own in lossy.items()}
    )


def _levels_in(dataset: Any) -> dict[Hashable, list[Hashable]]:
    indexes = dataset.xindexes
    return {
        name: [level for level in indexes.get_all_coords(name) if level != name]
        for name in dataset.dims
        if name in indexes and indexes.is_multi(name)
    }


def _array_of(variable: Any, what: str) -> Any:
    if not isinstance(dtype := variable.dtype, np.dtype):
        raise UsageError(f"cannot store {what}, of pandas' type {dtype}; turn it into numbers or text")
    if dtype.kind in "OT":
        try:
            return dump_objects(variable.values)
        except UsageError as error:
            raise UsageError(f"cannot store {what}: {error}") from None
    if hasattr(data := variable.data, "units"):
        raise UsageError(f"cannot store {what} with its units; move them into an attribute")
    data = np.asarray(data) if isinstance(data, np.generic) else data
    return data if plain_dtype(dtype) is dtype else data.astype(plain_dtype(dtype))
