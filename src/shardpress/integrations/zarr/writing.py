"""From the arguments of a write to its plan: a new store, an append or a region, of an array or a dataset."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shardpress.arrays.interchange import is_dask_array
from shardpress.cuda.device import is_instance
from shardpress.engine.context import JobContext
from shardpress.errors import UsageError
from shardpress.formats.zarr.contents import Options, array_contents, checked_data
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.numbers.settings import LOSSY_CODECS
from shardpress.formats.zarr.updates.changes import Update, array_update
from shardpress.integrations.zarr.lossy_arrays import Tolerance
from shardpress.jobs.array_plan import ArrayPlan
from shardpress.operations.update_zarr import AppendPlan, RegionPlan
from shardpress.operations.write_zarr import ZarrPlan
from shardpress.sources.marked_arrays import loss_of
from shardpress.sources.xarray.losses import Loss

Planned = tuple[Callable[[JobContext], ArrayPlan], list[bool]]
"""What makes the plan, and for each of the source's arrays whether it is Dask's."""


@dataclass(frozen=True)
class Mode:
    overwrite: bool
    append_dim: Any
    region: Any
    safe_chunks: bool

    def __post_init__(self) -> None:
        if len(given := ["overwrite"] * self.overwrite + list(self.described())) > 1:
            raise UsageError(f"{' and '.join(given)} cannot be given together")

    def described(self) -> dict[str, str]:
        given = {"append_dim": self.append_dim, "region": self.region}
        return {name: str(value) for name, value in given.items() if value is not None}


def planner_for(
    source: Any, location: Location, options: Options, mode: Mode, tolerance: Tolerance, *, has_codec: bool
) -> Planned:
    """Choose how to write `source`. `has_codec` says whether the user chose the codec or its level."""
    is_dataset = is_instance(source, "xarray", "Dataset") or is_instance(source, "xarray", "DataArray")
    if mode.append_dim is not None or mode.region is not None:
        return _updating(source, is_dataset, location, options, mode, tolerance)
    if is_dataset:
        from shardpress.integrations.zarr.xarray_writing import dataset_contents

        contents = dataset_contents(source, options, tolerance)
    else:
        data = checked_data(source, "the array")
        if tolerance.of_array(data) and has_codec and options.codec.name not in LOSSY_CODECS:
            raise UsageError(f"{options.codec.name} is always exact; a bound needs {' or '.join(LOSSY_CODECS)}")
        bound, attrs = tolerance.for_new_array(source, data, options.attrs)
        contents = array_contents(data, replace(options, attrs=attrs), bound)
    codecs = "+".join(sorted(contents.codecs)) or options.codec.name
    planner = partial(ZarrPlan, contents, location, codecs, mode.overwrite, is_dataset)
    return planner, [is_dask_array(own.data) for own in contents.sources]


def _updating(
    source: Any, is_dataset: bool, location: Location, options: Options, mode: Mode, tolerance: Tolerance
) -> Planned:
    if mode.region is not None and options.attrs:
        raise UsageError("the write of a region changes no metadata, so it takes no attrs")
    describe: Callable[..., Update]
    if is_dataset:
        from shardpress.integrations.zarr.xarray_updating import dataset_update, readable_dataset

        data, describe = readable_dataset(source, options), dataset_update
        members, are_lazy = list(data.variables), [variable.chunks is not None for variable in data.variables.values()]
    else:
        data, describe = checked_data(source, "the array"), partial(_array_update, loss_of(source))
        members, are_lazy = [], [is_dask_array(data)]
    update = partial(describe, data, options, tolerance, mode.append_dim, mode.region)
    if mode.region is None:
        return lambda _: AppendPlan(location, members, update), are_lazy
    return lambda _: RegionPlan(location, members, update, mode.safe_chunks), are_lazy


def _array_update(
    earlier: Loss, data: Any, options: Options, tolerance: Tolerance, append_dim: Any, region: Any, location: Location
) -> Update:
    update = array_update(data, options, append_dim, region, location)
    tolerance.check_change(update, update.changes[0], tolerance.of_array(data), earlier, region is not None)
    return update
