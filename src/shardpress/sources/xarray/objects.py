"""A `Dataset`, a `DataArray` or a `DataTree` as groups of variables, whose data are arrays that a job can take."""

import secrets
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import xarray
from xarray.core.indexing import ExplicitlyIndexed

from shardpress.cuda.device import is_on_gpu
from shardpress.formats.xarray.description import DATA_ARRAY, DATA_TREE, DATASET, FORMER_NAME, UNNAMED
from shardpress.sizes import MIB
from shardpress.sources.xarray.blocks import Grid

ROOM_NBYTES = 256 * MIB  # of the host's memory, for reading variables whole
SMALL_NBYTES = MIB


@dataclass(frozen=True)
class XarrayGroups:
    kind: str
    datasets: dict[str, Any]
    """By their paths. The root's is empty."""
    has_characters: bool = False
    """Whether arrays of single bytes hold the characters of strings, as they do in a netCDF file."""

    @classmethod
    def of(cls, source: Any) -> Self:
        if isinstance(source, cls):
            return source
        if isinstance(source, xarray.DataTree):
            nodes = {node.relative_to(source): node.to_dataset(inherit=node is source) for node in source.subtree}
            return cls(DATA_TREE, {"" if path == "." else path: dataset for path, dataset in nodes.items()})
        if isinstance(source, xarray.Dataset):
            return cls(DATASET, {"": source})
        if source.name is None or source.name in source.coords or source.name in source.dims:
            attrs = {} if source.name is None else {FORMER_NAME: source.name}
            return cls(DATA_ARRAY, {"": source.to_dataset(name=UNNAMED).assign_attrs(attrs)})
        return cls(DATA_ARRAY, {"": source.to_dataset()})

    @property
    def variables(self) -> dict[tuple[str, Hashable], Any]:
        return {(path, name): own for path, group in self.datasets.items() for name, own in group.variables.items()}

    @property
    def nbytes(self) -> int:
        return sum(variable.nbytes for variable in self.variables.values())

    def with_variables(self, variables: Mapping[tuple[str, Hashable], Any]) -> Self:
        """Replace some variables. The others, and the order of all, stay."""
        changes: dict[str, dict[Hashable, Any]] = {path: {} for path in self.datasets}
        for (path, name), variable in variables.items():
            changes[path][name] = variable
        return replace(self, datasets={path: assigned(own, changes[path]) for path, own in self.datasets.items()})

    def readable(self, room: int) -> Self:
        """Read the variables that are still in their files if all of them fit the room, and else leave them to Dask."""
        unread = {place: own for place, own in self.variables.items() if is_unread(own)}
        fits, found = sum(variable.nbytes for variable in unread.values()) <= room, {}
        small_room = ROOM_NBYTES
        for place, variable in unread.items():
            is_for_host = type(variable) in (xarray.Variable, xarray.IndexVariable)  # a client may have no GPU
            is_small = is_for_host and variable.nbytes <= min(SMALL_NBYTES, small_room)
            if fits or is_small or variable.dtype.hasobject:
                small_room = max(small_room - variable.nbytes, 0)
                found[place] = with_data(variable, variable[...].data)  # the index keeps it out of the user's cache
            else:
                found[place] = in_blocks(variable)
        return self.with_variables(found)


def is_unread(variable: Any) -> bool:
    """Whether its values are still in a file, and not in memory, on a GPU or in a Dask graph."""
    return isinstance(variable._data, ExplicitlyIndexed) and not variable._in_memory


def assigned(dataset: Any, variables: Mapping[Hashable, Any]) -> Any:
    if not variables:
        return dataset
    coordinates = {name: own for name, own in variables.items() if name in dataset.coords}
    others = {name: own for name, own in variables.items() if name not in coordinates}
    return dataset.assign_coords(coordinates).assign(others)


def with_data(variable: Any, data: Any) -> Any:
    """Unlike xarray's `copy`, it makes a plain variable, and turns no array of objects into one of times."""
    return xarray.Variable(variable.dims, data, variable.attrs, variable.encoding, fastpath=True)


def in_blocks(variable: Any) -> Any:
    """Return a variable that is still in its file as a Dask array, whose blocks hold whole stored chunks."""
    return variable.chunk(Grid.of(variable).block, name=f"shardpress-source-{secrets.token_hex(16)}")


def on_host(block: Any) -> Any:
    return block.get() if is_on_gpu(block) else block
