"""A conversion from start to end: open, join, write, and measure."""

import time
from collections.abc import Mapping
from typing import Any

from shardpress.engine.context import JobContext
from shardpress.errors import DamageError
from shardpress.integrations.convert.dataset_output import DatasetOutput
from shardpress.integrations.convert.decoding import decoded
from shardpress.integrations.convert.inputs import Opener, Sources
from shardpress.integrations.convert.measuring import measured
from shardpress.integrations.convert.places import Workplace
from shardpress.integrations.convert.reports import ConvertReport, VariableReport
from shardpress.retry import heard_by
from shardpress.sources.xarray import kinds
from shardpress.sources.xarray.bounds import Lossy, Place, VariableBounds, path_of
from shardpress.sources.xarray.losses import Loss
from shardpress.sources.xarray.objects import XarrayGroups, with_data


def converted(
    sources: Sources, output: DatasetOutput, bounds: VariableBounds, where: Workplace, since: float
) -> ConvertReport:
    output.refuse_if_taken()
    given = sources.opened(where.place)
    with heard_by(planning := JobContext("convert")):
        lossy = bounds.lossy_among(given.datasets)
    with where.for_size(given.nbytes) as where:
        source = _unpacked(in_memory_or_blocks(given, where.room), lossy)
        with heard_by(planning):
            job = output.prepare(source, lossy, where.runner)
        written = where.wait(job)
        location, stored = written.dataset, Opener(where.place, output.storage_options).opened(output.location)
        fill_values = {place: own.fill_value for place, own in lossy.items() if own.fill_value is not None}
        errors, problems, checked = measured(source, stored, fill_values, location, where)
    for place, problem in problems.items():
        raise DamageError(f"{location!r} was written, but must not be used: in {path_of(*place)!r}, {problem}")
    sizes, found = output.stored_sizes(list(given.variables)), stored.variables
    coordinates = kinds.coordinates_of(given.datasets.values())

    def describe(place: Place, variable: Any) -> VariableReport:
        loss = Loss.recorded_in(found[place].attrs)
        return VariableReport(
            name=path_of(*place),
            is_coordinate=place[1] in given.datasets[place[0]].coords or place[1] in coordinates,
            dtype=str(found[place].dtype),
            shape=list(variable.shape),
            size=variable.nbytes,
            stored_size=sizes[place],
            ratio=variable.nbytes / max(sizes[place], 1),
            error_bound=loss.error_bound or None,
            relative_error=loss.relative_error or None,
            largest_error=errors.get(place, 0.0),
        )

    variables = [describe(*item) for item in given.variables.items()]
    return ConvertReport(
        dataset=location,
        format=output.format,
        inputs=sources.shown,
        entries=len(variables),
        size=given.nbytes,
        stored_size=written.stored_size,
        ratio=given.nbytes / max(written.stored_size, 1),
        lossy=any(own.error_bound or own.relative_error for own in variables),
        variables=variables,
        seconds=time.monotonic() - since,
        devices=sorted({*written.devices, *checked.devices}),
        warnings=list(dict.fromkeys([*planning.summary()["warnings"], *written.warnings, *checked.warnings])),
    )


def in_memory_or_blocks(groups: XarrayGroups, room: int) -> XarrayGroups:
    """Read it once for all passes if it fits the room."""
    groups = groups.readable(room)
    lazy = {place: own for place, own in groups.variables.items() if own.chunks}
    if not lazy or groups.nbytes > room:
        return groups
    from dask.base import compute

    arrays = compute(*(own.data for own in lazy.values()), scheduler="threads")
    return groups.with_variables({place: with_data(lazy[place], own) for place, own in zip(lazy, arrays, strict=True)})


def _unpacked(groups: XarrayGroups, lossy: Mapping[Place, Lossy]) -> XarrayGroups:
    """Turn the packed integers that take a bound into floats, on their own device."""
    variables = groups.variables
    packed = [place for place in lossy if not variables[place].attrs.keys().isdisjoint(kinds.SCALING)]
    floats = {(path, name): decoded(groups.datasets[path], [name], False)[name] for path, name in packed}
    return groups.with_variables({place: kinds.as_floats(own) for place, own in floats.items()})
