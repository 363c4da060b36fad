"""Joining several inputs into one object. Whatever is ambiguous or conflicts is refused, and nothing is padded."""

import json
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray

from shardpress.display import one_line, some_of
from shardpress.errors import UsageError
from shardpress.formats.xarray.description import DATA_TREE, DATASET
from shardpress.formats.xarray.values import dump_value
from shardpress.integrations.convert.decoding import decoded, form_of
from shardpress.sources.xarray import kinds, losses
from shardpress.sources.xarray.objects import XarrayGroups, assigned

BY_INPUT = "shardpress_attrs_by_input"
OF_ONE_INPUT = (*kinds.PACKING, "units", "original_shape")
STRICTLY: dict[str, Any] = {"join": "exact", "compat": "equals", "combine_attrs": "override"}

Parts = Mapping[str, Any]
"""A group of each input that has it, by the inputs' names."""


def combined(inputs: Mapping[str, XarrayGroups], concat_dim: str | None) -> XarrayGroups:
    """Join the inputs by their coordinates, or else in their order along `concat_dim`."""
    all_datasets = [dataset for own in inputs.values() for dataset in own.datasets.values()]
    if concat_dim is not None and not any(concat_dim in (*own.dims, *own.variables) for own in all_datasets):
        raise UsageError(f"the inputs have no dimension or variable {concat_dim!r} to join them along")
    if len(inputs) == 1:
        return next(iter(inputs.values()))
    inputs = {name: own.readable(0) for name, own in inputs.items()}
    has_characters, datasets = any(own.has_characters for own in inputs.values()), {}
    for path in dict.fromkeys(path for own in inputs.values() for path in own.datasets):
        parts = {name: _with_inherited(own.datasets, path) for name, own in inputs.items() if path in own.datasets}
        own_names = {name for own in inputs.values() for name in getattr(own.datasets.get(path), "variables", ())}
        try:
            whole = _joined(_in_one_form(parts), concat_dim)
        except (TypeError, ValueError) as error:
            where = f" in the group {path!r}" if path else ""
            raise UsageError(f"cannot join {some_of(list(parts))}{where}: {_explained(error, parts)}") from None
        datasets[path] = whole.drop_vars(set(whole.variables) - own_names)
    return XarrayGroups(DATA_TREE if len(datasets) > 1 else DATASET, datasets, has_characters)


def _with_inherited(datasets: Mapping[str, Any], path: str) -> Any:
    """Return a group with indexes, also for the dimensions whose coordinates lie in a group above it."""
    dataset, variables = datasets[path], dict(datasets[path].variables)
    while path:
        above = datasets[path := path.rpartition("/")[0]].variables
        variables |= {name: above[name] for name in dataset.dims if name in above and name not in variables}
    return xarray.Dataset(variables, attrs=dataset.attrs).set_coords(list(dataset.coords))


def _in_one_form(parts: Parts) -> Parts:
    """Decode the variables that the inputs store differently, as with times from another day or another packing."""
    forms = {name: [form_of(own, name) for own in _having(parts, name).values()] for name in _names_in(parts)}
    differing = [name for name, own in forms.items() if any(form != own[0] for form in own)]

    def alike(dataset: Any) -> Any:
        variables = decoded(dataset, [name for name in differing if name in dataset.variables], False)
        for name, variable in variables.items():
            is_packed = kinds.is_packed(variable)
            variables[name] = own = kinds.as_floats(variable) if is_packed else variable.copy(deep=False)
            if kinds.why_exact(own) != kinds.INTEGERS:  # masked ones are known as integers only by their encoding
                own.encoding = {key: value for key, value in own.encoding.items() if key not in OF_ONE_INPUT}
            if own.dtype.kind in "mMO":
                own.load()
        return assigned(dataset, variables)

    parts = {source: alike(dataset) for source, dataset in parts.items()} if differing else parts
    for name in forms:
        variables = [own.variables[name] for own in _having(parts, name).values()]
        kinds_of_items = {"O" if own.dtype.kind in "TU" else own.dtype.kind for own in variables}
        units = {str(own.attrs.get("units")) for own in variables}
        for what, found in {"units": units, "dimensions": {str(own.dims) for own in variables}}.items():
            if len(found) > 1:
                raise ValueError(f"the {what} of {name!r} differ: {some_of(sorted(found))}")
        if len(kinds_of_items) > 1:
            raise ValueError(f"the types of {name!r} differ: {some_of(sorted({str(own.dtype) for own in variables}))}")
    return parts


def _joined(parts: Parts, concat_dim: str | None) -> Any:
    datasets = [own for own in parts.values() if own.variables] or [xarray.Dataset()]
    if concat_dim is None and (ordered := _in_time_order(datasets)):
        datasets, concat_dim = ordered
    join = _by_coordinates if concat_dim is None else partial(_in_order, dimension=concat_dim)
    alike: dict[frozenset[Hashable], list[Any]] = {}
    for dataset in datasets:
        alike.setdefault(frozenset(dataset.variables), []).append(dataset)
    whole = xarray.merge([join(own) if len(own) > 1 else own[0] for own in alike.values()], **STRICTLY).copy()
    for name, index in whole.indexes.items():
        is_longer = any(len(index) > own.sizes.get(name, len(index)) for own in datasets)
        if is_longer and not index.is_unique and concat_dim is None:
            raise ValueError(f"they overlap in {name!r}, at {index[index.duplicated()][0]}")
    whole.attrs = _joined_attrs({source: own.attrs for source, own in parts.items()})
    for name, variable in whole.variables.items():
        having = {source: own.variables[name] for source, own in _having(parts, name).items()}
        variable.attrs = _joined_attrs({source: own.attrs for source, own in having.items()})
        variable.encoding = next(iter(having.values())).encoding
    return whole


def _in_time_order(datasets: Sequence[Any]) -> tuple[list[Any], str] | None:
    """Order inputs whose indexes do not tell them apart by another variable of times, and give its dimension.

    NEMO, for one, counts each file's time axis from 0, and has the real times beside it.
    """
    first = datasets[0]
    if len(datasets) < 2 or any(own.variables.keys() != first.variables.keys() for own in datasets):
        return None
    for name, variable in first.variables.items() if _have_same_indexes(datasets) else ():
        if variable.ndim == 1 and kinds.why_exact(variable) == kinds.TIMES and all(own[name].size for own in datasets):
            ordered = sorted(datasets, key=lambda own: own.variables[name].values[0])
            times = np.concatenate([own.variables[name].values for own in ordered])
            if (times[1:] > times[:-1]).all():
                return ordered, variable.dims[0]
    return None


def _have_same_indexes(datasets: Sequence[Any]) -> bool:
    return all(index.equals(own.indexes.get(name)) for own in datasets for name, index in datasets[0].indexes.items())


def _by_coordinates(datasets: Sequence[Any]) -> Any:
    if _have_same_indexes(datasets):
        return xarray.merge(datasets, **STRICTLY)
    return xarray.combine_by_coords(datasets, data_vars="minimal", coords="minimal", **STRICTLY)


def _in_order(datasets: Sequence[Any], dimension: str) -> Any:
    if dimension in datasets[0].dims:
        return xarray.concat(datasets, dimension, data_vars="minimal", coords="minimal", **STRICTLY)
    if dimension not in datasets[0].variables:
        return xarray.merge(datasets, **STRICTLY)
    named = [dimension, *(kinds.coordinates_of(datasets) & datasets[0].variables.keys())]
    labelled = [own.set_coords(named) for own in datasets]
    return xarray.concat(labelled, dimension, data_vars="all", coords="different", **STRICTLY)


def _joined_attrs(attrs: Mapping[str, Mapping[Any, Any]]) -> dict[Any, Any]:
    """Take each attribute from the first input that has it. Those that differ are also listed for every input."""
    joined, differing = dict[Any, Any](), dict[str, Any]()
    for key in dict.fromkeys(key for own in attrs.values() for key in own):
        values = {source: own[key] for source, own in attrs.items() if key in own}
        joined[key] = next(iter(values.values()))
        if key not in losses.ATTRIBUTES and len({json.dumps(dump_value(own)) for own in values.values()}) > 1:
            differing[str(key)] = {source: np.asarray(own).tolist() for source, own in values.items()}
    loosest = losses.Loss(*map(max, zip(*map(losses.Loss.recorded_in, attrs.values()), strict=True)))
    return joined | loosest.attrs | ({BY_INPUT: json.dumps(differing, default=str)} if differing else {})


def _explained(error: Exception, parts: Parts) -> str:
    """Say in our terms what xarray has found. Its advice is about keywords that would drop or pad values."""
    text = one_line(error)
    if "conflicting values for variable" in text or "not equal across datasets" in text:
        name = text.split("'")[1] if "'" in text else "a variable"
        return f"they have different values for {name!r} at the same coordinates; --concat-dim joins them in order"
    if "join='exact'" in text:
        return f"they lie on different grids, or lack a variable for a part of one: {text.rpartition(': ')[2]} differs"
    if "conflicting dimension sizes" in text:
        partly = [str(name) for name in _names_in(parts) if len(_having(parts, name)) < len(parts)]
        dimension = text.split("'")[1]
        if partly:
            return f"only some of them have {', '.join(map(repr, partly))}; --drop-variable leaves a variable out"
        return f"their lengths along {dimension!r} differ; --concat-dim {dimension} joins them in order"
    if "monotonic" in text:
        return f"their {text.split()[-1]!r} overlaps or is out of order"
    return text


def _names_in(parts: Parts) -> list[Hashable]:
    return list(dict.fromkeys(name for own in parts.values() for name in own.variables))


def _having(parts: Parts, name: Hashable) -> Parts:
    return {source: own for source, own in parts.items() if name in own.variables}
