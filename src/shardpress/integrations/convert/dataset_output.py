"""Writing the converted groups as a dataset, and finding what each variable takes there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardpress.api.compressing import prepare_compress
from shardpress.api.job import Job
from shardpress.api.runner import Runner
from shardpress.api.xarray_objects import StoredXarray
from shardpress.errors import StorageError
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.formats.dataset.storage import storage_at
from shardpress.integrations.convert.inputs import shown
from shardpress.integrations.xarray.opening import dataset_at
from shardpress.sources.xarray.bounds import Lossy, Place, options_for, path_of
from shardpress.sources.xarray.objects import XarrayGroups
from shardpress.storage.remote.options import StorageOptions


@dataclass(frozen=True)
class DatasetOutput:
    location: str
    storage_options: Mapping[str, Any] | None
    overwrite: bool

    format = "dataset"

    def refuse_if_taken(self) -> None:
        """Refuse before the inputs are read. The job looks again, but its advice is about the flags of `compress`."""
        if not self.overwrite and dataset_at(self.location, self.storage_options):
            raise StorageError(f"{shown(self.location)!r} already holds a dataset; use --overwrite to replace it")

    def prepare(self, groups: XarrayGroups, lossy: Mapping[Place, Lossy], runner: Runner) -> Job[Any]:
        """Return the job that writes all groups. Any second loss among `lossy` has been allowed."""
        return prepare_compress(
            groups,
            self.location,
            format="dataset",
            **options_for({f"/{path_of(*place)}": own for place, own in lossy.items()}),
            allow_second_loss=True,
            overwrite=self.overwrite,
            storage_options=self.storage_options,
            device=runner.device,
            client=runner.client,
            workers=runner.workers,
        )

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
