"""`to_zarr`: a task for each run of whole shards, and then the metadata."""

import logging
import secrets
import sys
import time
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.delayed import delayed

from shardpress.arrays.blocks import checked_chunks, view_of_block
from shardpress.arrays.interchange import is_dask_array
from shardpress.arrays.layout import Block, Layout
from shardpress.arrays.view import Box, whole
from shardpress.coordinator.options import checked_flag
from shardpress.cuda.device import HOST
from shardpress.engine.engine import check_device_choice
from shardpress.errors import UsageError
from shardpress.integrations.zarr.drafts import drafting
from shardpress.integrations.zarr.grid import Placed, cut
from shardpress.integrations.zarr.hierarchy import METADATA, check_parents, update_parents
from shardpress.integrations.zarr.locations import Location
from shardpress.integrations.zarr.objects import Objects
from shardpress.integrations.zarr.reports import ZarrWriteReport
from shardpress.integrations.zarr.shapes import task_shape
from shardpress.integrations.zarr.shard_writer import ShardWriter, Written
from shardpress.integrations.zarr.sources import Contents, Options, Source, array_contents, block_of
from shardpress.service.clients import find_client

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("shardpress")


def write(
    array: Any, location: Location, options: Options, overwrite: bool, device: str, client: "Client | None"
) -> ZarrWriteReport:
    started = time.perf_counter()
    check_device_choice(device)
    overwrite = checked_flag(overwrite, "overwrite")
    client, xarray = find_client(client), sys.modules.get("xarray")
    if is_dataset := xarray is not None and isinstance(array, xarray.Dataset | xarray.DataArray):
        from shardpress.integrations.zarr.xarray_writing import dataset_contents

        contents = dataset_contents(array, options)
    else:
        contents = array_contents(array, options)
    if client and location.is_private and any(is_dask_array(source.data) for source in contents.sources):
        raise UsageError(f"{location.root.shown()!r} is this process's own, so no worker can write it")

    check_parents(location)
    with drafting(location.objects, overwrite) as draft:
        results = _write_shards(contents.sources, draft.objects, device, client)
        warnings = draft.commit(contents.documents(), sum(result.shards for result in results))
    update_parents(location, is_dataset)
    return _report(location, options, contents, results, warnings, time.perf_counter() - started)


def _write_shards(sources: list[Source], objects: Objects, device: str, client: "Client | None") -> list[Written]:
    """Arrays in memory are written by this process, and all Dask arrays in one computation."""
    results, tasks = [], []
    for source in sources:
        writer, shape = ShardWriter(objects.under(source.path), source.layout, device), source.layout.shape
        if 0 in shape:
            continue
        if is_dask_array(source.data):
            tasks += _tasks(writer, source.data, source.what)
        else:
            results.append(writer.write(whole(shape), [Placed.over(whole(shape), source.data)]))
    if tasks:
        results += delayed(list)(tasks).compute(scheduler=client)
    return results


def _tasks(writer: ShardWriter, array: Any, what: str) -> list[Any]:
    """Each takes the blocks that touch its shards as they are, so no shard has two writers and nothing is rechunked."""
    layout, blocks, token = writer.layout, array.to_delayed(), secrets.token_hex(16)
    grid = Layout(array.dtype, layout.shape, blocks=checked_chunks(array, what))
    cell = task_shape(layout.shape, block_of(array), layout.shard_shape, layout.dtype.itemsize)
    tasks = []
    for number, box in enumerate(cut(whole(layout.shape), cell, cell)):
        touched = list(grid.blocks_touched(box))
        call = delayed(partial(_write_blocks, writer, box, touched, array.dtype, what), f"write-{token}-{number}")
        tasks.append(call(*(blocks[block.place] for block in touched), dask_key_name=f"to-zarr-{token}-{number}"))
    return tasks


def _write_blocks(
    writer: ShardWriter, box: Box, blocks: list[Block], dtype: np.dtype[Any], what: str, *values: object
) -> Written:
    parts = [
        Placed.over(block.box, view_of_block(value, block.shape, dtype, what))
        for block, value in zip(blocks, values, strict=True)
    ]
    return writer.write(box, parts)


def _report(
    location: Location, options: Options, contents: Contents, results: list[Written], others: list[str], seconds: float
) -> ZarrWriteReport:
    warnings = sorted({result.warning for result in results if result.warning}) + others
    for warning in warnings:
        logger.warning("%s", warning)
    warnings += [
        f"stock zarr wrote {name!r} on the CPU, since its items have no fixed size" for name in contents.stock_sizes
    ]
    by_stock = [len(value) for key, value in contents.values.items() if key.rpartition("/")[2] != METADATA]
    size = sum(source.layout.nbytes for source in contents.sources) + sum(contents.stock_sizes.values())
    stored_size = sum(result.stored_size for result in results) + sum(map(len, contents.documents().values()))
    return ZarrWriteReport(
        store=location.objects.shown(),
        codec=options.codec.name,
        shards=sum(result.shards for result in results) + len(by_stock),
        size=size,
        stored_size=stored_size,
        ratio=size / stored_size,
        seconds=seconds,
        devices=sorted({result.device for result in results} | ({HOST.label} if by_stock else set())),
        warnings=warnings,
    )
