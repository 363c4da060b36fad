"""Plans whose bytes lie in arrays, or go to them. The process that holds the arrays drives the job."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from shardpress.cuda.device import HOST, Device, HostBytes
from shardpress.engine.context import JobContext
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.executor import Executor, Task
from shardpress.jobs.plan import Plan
from shardpress.storage.requests import all_at_once

T = TypeVar("T")


class TaskGroup(NamedTuple):
    """Tasks on arrays that lie at one place. They are made once the executor is known."""

    place: Device
    tasks: Callable[[Executor], Sequence[Task]]


GroupMaker = Callable[..., TaskGroup]
"""Makes the tasks for a part of an array, given the part and its blocks. It is sent to where Dask computes them."""


class LazyWork(NamedTuple):
    array: Any
    maker: GroupMaker
    parts: list[tuple[Any, list[tuple[int, ...]]]]
    """What the maker is told of each part, and the places in the array's grid of the blocks that it needs."""


class Shipment(NamedTuple):
    """Bytes of this process that are sent to a worker as one block."""

    maker: GroupMaker
    part: Any
    block: Callable[[], HostBytes]


class ArrayPlan(Plan):
    may_read_again = False
    """Whether `finish` may return a further plan, which needs the arrays as they were."""

    def __init__(self) -> None:
        self.groups: list[TaskGroup] = []
        self.shipments: list[Shipment] = []
        self.lazy: list[LazyWork] = []

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        """Return no tasks, since those on arrays can run only where the arrays are."""
        return 0, iter(())

    def executor_for(self, place: Device, choice: str, context: JobContext) -> Executor:
        """Return the executor for arrays at `place`. Those on the host join any on a GPU, to use no further GPU."""
        gpus = (group.place for group in self.groups if group.place is not HOST)
        return EXECUTORS.for_job(context, choice, next(gpus, HOST) if place is HOST else place)

    def explaining_errors(self) -> AbstractContextManager[None]:
        """Return a context for the work on arrays in memory, which may replace an error with a better one."""
        return nullcontext()


def run_groups(plan: ArrayPlan, device: str, context: JobContext) -> list[Any]:
    """Run the plan's groups on all their devices at once."""
    executors = {place: plan.executor_for(place, device, context) for place in {group.place for group in plan.groups}}
    tasks: dict[Executor, list[Task]] = {executor: [] for executor in executors.values()}
    for group in plan.groups:
        tasks[executors[group.place]] += group.tasks(executors[group.place])
    return in_threads(lambda executor: executor.run(tasks[executor], context), tasks, len(tasks), context)


def run_blocks(
    maker: GroupMaker, part: Any, blocks: Sequence[object], device: str, context: JobContext, secede: Any = None
) -> list[Any]:
    """Run the tasks for one part of a Dask array. On a GPU, `secede` is called once each of them has a lane."""
    group = maker(part, *blocks)
    executor = EXECUTORS.for_job(context, device, group.place)
    return executor.run(group.tasks(executor), context, when_begun=secede if executor.device.runs_kernels else None)


def in_threads(run: Callable[[T], list[Any]], items: Iterable[T], threads: int, context: JobContext) -> list[Any]:
    """Join what `run` returns for each item. The first failure stops the job, and is raised once all have ended."""

    def run_unless_stopped(item: T) -> list[Any]:
        try:
            context.raise_if_stopped()
            return run(item)
        except BaseException as error:
            context.tracker.stop(error)
            return []

    results = all_at_once(run_unless_stopped, list(items), threads)
    context.raise_if_stopped()
    return list(chain.from_iterable(results))
