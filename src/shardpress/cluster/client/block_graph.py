"""A Dask graph that ends in a task for each part of its arrays, and running it in this process."""

import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dask
import dask.threaded
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from shardpress.cluster.messages import BLOCK_TASKS
from shardpress.cuda.discovery import gpu_follower
from shardpress.engine.context import JobContext
from shardpress.engine.sizing import usable_cores
from shardpress.jobs.array_plan import GroupMaker, LazyWork, run_blocks

SERIAL_SCHEDULERS = ("sync", "synchronous", "single-threaded")

RunPart = Callable[..., Any]
"""Runs the tasks of one part of an array. It takes what the `GroupMaker` is told of the part, and then its blocks."""


def block_graph(works: list[LazyWork], runner_for: Callable[[GroupMaker], RunPart]) -> tuple[Any, list[Any]]:
    """Return the graph and the keys of its last tasks. It is one graph, so what the arrays share is computed once."""
    name = f"{BLOCK_TASKS}-{secrets.token_hex(16)}"
    layer: dict[Any, Task] = {}
    arrays = _optimised_together([work.array for work in works])
    for number, (array, work) in enumerate(zip(arrays, works, strict=True)):
        run = runner_for(work.maker)
        for count, (part, places) in enumerate(work.parts):
            key = (name, number, count)
            layer[key] = Task(key, partial(run, part), *(TaskRef((array.name, *place)) for place in places))
    return HighLevelGraph.from_collections(name, layer, dependencies=arrays), list(layer)


def _optimised_together(arrays: list[Any]) -> list[Any]:
    """Optimise the arrays as one graph. `dask.optimize` would fuse a shared block into each, to be computed again."""
    graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    graph = arrays[0].__dask_optimize__(graph, [array.__dask_keys__() for array in arrays])
    return [rebuild(graph, *arguments) for rebuild, arguments in (array.__dask_postpersist__() for array in arrays)]


def run_graph_here(works: list[LazyWork], device: str, context: JobContext) -> list[Any]:
    """Compute the blocks on Dask's threads, each of which holds its blocks until their tasks have run."""

    def run(maker: GroupMaker, part: object, *blocks: object) -> list[Any]:
        return run_blocks(maker, part, blocks, device, context)

    graph, keys = block_graph(works, lambda maker: partial(run, maker))
    before_each_task = (None, None, lambda *_: context.raise_if_stopped(), None, None)
    count = dask.config.get("num_workers", None) or usable_cores()
    is_serial = dask.config.get("scheduler", None) in SERIAL_SCHEDULERS
    with ThreadPoolExecutor(1 if is_serial else count, "shardpress-dask", gpu_follower()) as threads:
        try:
            results = dask.threaded.get(graph, keys, pool=threads, callbacks=[before_each_task])
        except BaseException as error:
            context.tracker.stop(error)  # the tasks that still run are waited for
            raise
    return [item for result in results for item in result]
