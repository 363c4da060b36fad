"""A group as a dataset. xarray decides what each variable becomes, and we supply the numbers."""

import dataclasses
from typing import Any

import xarray
from xarray.backends import StoreBackendEntrypoint
from xarray.core.indexing import LazilyIndexedArray

from shardpress.integrations.chunked.placement import Placement
from shardpress.integrations.chunked.readers import Reader
from shardpress.integrations.chunked.reports import ReadReport, Route
from shardpress.integrations.chunked.unpacking import Unpacking, why_on_host
from shardpress.integrations.xarray.groups import ON_HOST, Group
from shardpress.integrations.xarray.lazy_variables import GpuVariable, LazyArray
from shardpress.integrations.xarray.selections import Selections
from shardpress.sources.xarray.blocks import Grid, preferred_chunks


def dataset_of(group: Group, placement: Placement, decoding: dict[str, Any]) -> Any:
    store = dataclasses.replace(group, variables=_undecoded(group))
    decoding = decoding if group.has_characters else decoding | {"concat_characters": False}
    decoded = StoreBackendEntrypoint().open_dataset(store, **decoding)
    dataset = group.complete(decoded) if group.complete else decoded
    routes = {name: readers[ON_HOST].route for name, readers in group.readers.items()}
    on_gpu = {}
    for name in routes if placement.is_for_gpu else ():
        stored, variable = group.variables[name], decoded.variables[name]
        is_coordinate = name in dataset.coords
        if reason := "coordinates stay on the host" if is_coordinate else why_on_host(variable, stored.dtype):
            routes[name] = Route(routes[name].decoder, reason)
            continue
        reader, routes[name] = group.readers[name][placement]
        data = _lazy(stored, reader, Unpacking.of(variable, reader.dtype))
        on_gpu[name] = GpuVariable(variable.dims, data, variable.attrs, dataset.variables[name].encoding)
    dataset = xarray.Dataset({**dataset.data_vars.variables, **on_gpu}, dataset.coords, dataset.attrs)
    report = ReadReport._logged(group.shown, routes, [name for name, variable in on_gpu.items() if variable.ndim])
    dataset.encoding = group.encoding | {"source": group.shown, "report": report}  # else xarray puts a URL's secrets
    dataset.set_close(group.close_file)
    return dataset


def _undecoded(group: Group) -> dict[str, Any]:
    """Return xarray's variables over our readers for the host. Those that are dropped stay as they are."""
    variables = dict(group.variables)
    for name, block in preferred_chunks({name: variables[name] for name in group.readers}).items():
        stored = variables[name]
        data = _lazy(stored, group.readers[name][ON_HOST].reader)
        variables[name] = xarray.Variable(
            stored.dims, data, stored.attrs, stored.encoding | {"preferred_chunks": block}
        )
    return variables


def _lazy(stored: Any, reader: Reader, unpacking: Unpacking | None = None) -> Any:
    grid = Grid.of(stored)
    return LazilyIndexedArray(LazyArray(Selections(reader, grid.chunk, grid.block), unpacking))
