"""Writing the converted groups as a dataset or a Zarr store, and finding what each variable takes there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardpress.api import calls
from shardpress.api.xarray_objects import StoredXarray
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.formats.dataset.storage import storage_at
from shardpress.integrations.convert.places import Workplace
from shardpress.sources.xarray.bounds import Lossy, Place, options_for, path_of
from shardpress.sources.xarray.objects import XarrayGroups
from shardpress.storage.remote.options import StorageOptions


@dataclass(frozen=True)
class DatasetOutput:
    location: str
    storage_options: Mapping[str, Any] | None
    settings: dict[str, Any]
    """The options that the writing call takes as they are."""

    format = "dataset"

    def write(self, groups: XarrayGroups, lossy: Mapping[Place, Lossy], where: Workplace) -> list[Any]:
        """Return the reports of the jobs."""
        bounds = options_for({f"/{path_of(*place)}": own for place, own in lossy.items()})
        options: dict[str, Any] = {**self._options(where), **bounds, "workers": where.runner.workers}
        return [where.wait(calls.prepare_compress(groups, self.location, format="dataset", **options))]

    def _options(self, where: Workplace) -> dict[str, Any]:
        placed = {"device": where.runner.device, "client": where.runner.client}
        return {**self.settings, **placed, "storage_options": self.storage_options}

    def stored_sizes(self, places: list[Place]) -> dict[Place, int]:
        """Arrays share shards, and two may share a chunk, which then counts for each by its part of it."""
        reader = DatasetReader(storage_at(self.location, StorageOptions(self.storage_options, self.location)), "cpu")
        manifest, groups = reader.manifest, StoredXarray.of(reader).description.groups
        ends, stored_ends = [0], [0]
        for shard in manifest.shards():
            decoded, stored = shard.read_index(manifest.storage).chunks.bounds
            ends += (shard.offset + decoded).tolist()
            stored_ends += (stored_ends[-1] + stored * (shard.stored_size / max(stored[-1], 1))).tolist()
        entries = [reader.entry(groups[path].variables[name].entry) for path, name in places]
        spans = np.interp([(own.offset, own.offset + own.size) for own in entries], ends, stored_ends).reshape(-1, 2)
        return {place: round(end - start) for place, (start, end) in zip(places, spans.tolist(), strict=True)}


@dataclass(frozen=True)
class ZarrOutput(DatasetOutput):
    format = "zarr"

    def write(self, groups: XarrayGroups, lossy: Mapping[Place, Lossy], where: Workplace) -> list[Any]:
        from shardpress.integrations.zarr import prepare_zarr

        reports = []
        for path, dataset in groups.datasets.items():
            bounds = options_for({name: own for (group, name), own in lossy.items() if group == path})
            options = self._options(where) | bounds
            reports.append(where.wait(prepare_zarr(dataset, self.location, path=path or None, **options)))
        return reports

    def stored_sizes(self, places: list[Place]) -> dict[Place, int]:
        import zarr

        from shardpress.formats.zarr.locations import Location

        root = Location.of(self.location, None, self.storage_options, writes=False)
        group = zarr.open_group(root.store, path=root.path, mode="r")
        return {place: int(group[path_of(*place)].nbytes_stored()) for place in places}
