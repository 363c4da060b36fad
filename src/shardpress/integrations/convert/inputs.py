"""Opening an input lazily and undecoded, so that its values can be copied as they are."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shardpress.display import one_line
from shardpress.errors import ShardpressError, StorageError, UsageError
from shardpress.formats.xarray.description import DATA_TREE, DATASET
from shardpress.integrations.convert.bare_arrays import bare_arrays_at
from shardpress.integrations.xarray.datasets import dataset_of
from shardpress.integrations.xarray.groups import ON_HOST, Group, Request
from shardpress.integrations.xarray.opening import groups_in, request_for
from shardpress.sources.xarray import kinds
from shardpress.sources.xarray.objects import XarrayGroups, assigned
from shardpress.storage.paths import protocol_of

STEPS = ("mask_and_scale", "decode_times", "decode_timedelta", "concat_characters", "decode_coords")


@dataclass(frozen=True)
class Opener:
    place: str
    storage_options: Mapping[str, Any] | None
    dropped: tuple[str, ...] = ()
    at: str | None = None
    seen: set[Any] = field(default_factory=set)
    """The names of the variables that it has met, the dropped ones too."""

    def opened(self, source: str) -> XarrayGroups:
        """Return all groups of a file or a store. Only data variables of plain numbers are read into a GPU."""
        keywords = {"device": self.place, "storage_options": self.storage_options, "at": self.at}
        request = request_for(keywords, self.dropped, with_inner=True)
        try:
            if (bare := bare_arrays_at(source, self.storage_options)) is not None:
                self.seen.update(bare.variables)
                return XarrayGroups(DATASET, {"": bare.drop_vars(self.dropped, errors="ignore")})
            groups = groups_in(source, request)
            self.seen.update(name for group in groups.values() for name in group.variables)
            datasets = {path: _undecoded(group, request) for path, group in groups.items()}
        except ShardpressError:
            raise
        except (OSError, EOFError, LookupError, TypeError, ValueError) as error:
            raise StorageError(f"xarray cannot open {shown(source)!r}: {one_line(error)}") from error
        return XarrayGroups(DATA_TREE if len(groups) > 1 else DATASET, datasets, groups[""].has_characters)


def shown(source: str) -> str:
    """Leave a URL's secrets out."""
    if not protocol_of(source):
        return source
    from shardpress.storage.remote import filesystem_at
    from shardpress.storage.remote.options import StorageOptions

    return filesystem_at(source, StorageOptions()).shown


def _undecoded(group: Group, request: Request) -> Any:
    decoding = dict.fromkeys(STEPS, False) | {"drop_variables": request.dropped}
    dataset = dataset_of(group, ON_HOST, decoding)
    if not request.placement.is_for_gpu:
        return dataset
    on_gpu = dataset_of(group, request.placement, decoding).variables
    result = assigned(dataset, {name: on_gpu[name] for name in kinds.plain_numbers_in(dataset)})
    result.set_close(group.close_file)
    return result


@dataclass(frozen=True)
class Sources:
    """The inputs of a call, and how they make one object."""

    paths: list[str]
    storage_options: Mapping[str, Any] | None
    concat_dim: str | None
    dropped: tuple[str, ...]

    @property
    def shown(self) -> list[str]:
        return list(map(shown, self.paths))

    def opened(self, place: str) -> XarrayGroups:
        opener, names = Opener(place, self.storage_options, self.dropped), self.shown
        folder = os.path.commonpath([os.path.dirname(name) for name in names]) if all(map(os.path.isabs, names)) else ""
        inputs = {
            os.path.relpath(name, folder) if folder else name: opener.opened(path)
            for name, path in zip(names, self.paths, strict=True)
        }
        if unknown := [name for name in self.dropped if name not in opener.seen]:
            raise UsageError(f"there is no variable {unknown[0]!r} to drop")
        if len(inputs) == 1 and self.concat_dim is None:
            return next(iter(inputs.values()))
        from shardpress.integrations.convert.combining import combined

        return combined(inputs, self.concat_dim)
