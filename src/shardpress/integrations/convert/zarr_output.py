"""Writing the converted groups as a Zarr store, and finding what each variable takes there."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import zarr
from zarr.storage import MemoryStore

from shardpress.api.array_job import OWN_ARRAYS, ArrayJob
from shardpress.api.job import Job
from shardpress.api.runner import Runner
from shardpress.arrays.interchange import is_dask_array
from shardpress.display import some_of
from shardpress.formats.zarr.contents import Contents, Options
from shardpress.formats.zarr.hierarchy import consolidate
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.numbers.choice import checked_codec
from shardpress.integrations.convert.dataset_output import DatasetOutput
from shardpress.integrations.zarr.lossy_arrays import Tolerance
from shardpress.integrations.zarr.xarray_writing import dataset_contents
from shardpress.operations.write_zarr import ZarrPlan
from shardpress.retry import warn
from shardpress.sources.xarray.bounds import Lossy, Place, VariableBounds, options_for, path_of
from shardpress.sources.xarray.objects import XarrayGroups
from shardpress.storage.paths import joined


class ZarrOutput(DatasetOutput):
    format = "zarr"

    def prepare(self, groups: XarrayGroups, lossy: Mapping[Place, Lossy], runner: Runner) -> Job[Any]:
        """One job writes all groups, so that they appear together or not at all."""
        contents = _contents_of(groups, lossy, runner)
        if odd := [path_of(*place) for place, own in groups.variables.items() if own.dtype.kind in "SUV"]:
            warn(f"Zarr has no standard type for {some_of(odd)} yet, so only zarr-python may be able to read that")
        location = Location.of(self.location, None, self.storage_options, writes=True)
        planner = partial(ZarrPlan, contents, location, "+".join(sorted(contents.codecs)), self.overwrite, True)
        is_in_memory = not all(is_dask_array(own.data) for own in contents.sources)
        job = ArrayJob("to_zarr", location.objects.shown(), planner, runner, is_in_memory)
        job.describe([OWN_ARRAYS], {"overwrite": self.overwrite})
        return Job(job)

    def stored_sizes(self, places: list[Place]) -> dict[Place, int]:
        root = Location.of(self.location, None, self.storage_options, writes=False)
        group = zarr.open_group(root.store, path=root.path, mode="r")
        return {place: int(group[path_of(*place)].nbytes_stored()) for place in places}


def _contents_of(groups: XarrayGroups, lossy: Mapping[Place, Lossy], runner: Runner) -> Contents:
    whole, options = Contents(), Options(checked_codec(None, None), None, None, None)
    for path, dataset in groups.datasets.items():
        bounds = options_for({name: own for (group, name), own in lossy.items() if group == path})
        tolerance = Tolerance(VariableBounds(**bounds, allow_second_loss=True), runner.client)
        part = dataset_contents(dataset, options, tolerance)
        whole.sources += [replace(own, path=joined(path, own.path)) for own in part.sources]
        whole.values |= _under(path, part.values)
        whole.stock_sizes |= _under(path, part.stock_sizes)
        whole.marks |= _under(path, part.marks)
        whole.codecs |= part.codecs
    for parent in sorted({path.rpartition("/")[0] for path in groups.datasets if path}, key=len, reverse=True):
        consolidate(MemoryStore(whole.values), parent)  # from the inside out, since zarr trusts what a group lists
    return whole


def _under(path: str, by_key: Mapping[str, Any]) -> dict[str, Any]:
    return {joined(path, key): value for key, value in by_key.items()}
