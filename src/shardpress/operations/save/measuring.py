"""Finding the ranges of arrays whose bound is a share of theirs. Dask arrays take a round of tasks for that."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shardpress.arrays.blocks import view_of_block
from shardpress.arrays.view import Shape, View
from shardpress.codecs.numeric.item_types import ITEM_TYPES, ItemType
from shardpress.codecs.primitives.extremes import Extremes, extremes_of
from shardpress.engine.context import JobContext
from shardpress.engine.lane import Lane
from shardpress.engine.method import Method
from shardpress.jobs.array_plan import ArrayPlan, LazyWork, TaskGroup
from shardpress.sources.arrays import Arrays


@dataclass(frozen=True)
class Gauge:
    """Measures one array, or each of its blocks."""

    name: str
    dtype: np.dtype[Any]
    item: ItemType
    fill_value: float | None

    def measure(self, view: View) -> Extremes:
        with view.device.activate():
            return extremes_of(view, self.item, self.fill_value)

    def __call__(self, shape: Shape, block: object) -> TaskGroup:
        view = view_of_block(block, shape, self.dtype, repr(self.name))
        return TaskGroup(view.device, lambda _: [partial(self._task, view)])

    def _task(self, view: View, lane: Lane) -> tuple[str, Extremes]:
        found = self.measure(view)
        lane.tick(view.nbytes, 0)
        return self.name, found


def gauges_for(arrays: Arrays, method: Method) -> dict[str, Gauge]:
    """Make one for each array that needs measuring. Of tied ones, only the first does."""
    gauges = {}
    for name, bound in arrays.bounds.items():
        if bound.range_error and name not in arrays.ties:
            dtype = arrays.layouts[name].dtype
            gauges[name] = Gauge(name, dtype, ITEM_TYPES[str(method.dtype_of(dtype, repr(name)))], bound.fill_value)
    return gauges


class MeasurePlan(ArrayPlan):
    """One pass over all the Dask arrays that have a gauge. The plan that `then` makes of their ranges takes over."""

    may_read_again = True

    def __init__(
        self, arrays: Arrays, gauges: Mapping[str, Gauge], then: Callable[[dict[str, Extremes]], ArrayPlan]
    ) -> None:
        super().__init__()
        self._names, self._then = list(gauges), then
        self._successor: ArrayPlan | None = None
        self.nbytes = sum(arrays.layouts[name].nbytes for name in gauges)
        for name, array in arrays.lazy.items():  # the others have no parts, but may decide on the cluster
            blocks = arrays.layouts[name].filled_blocks() if name in gauges else ()
            parts = [(block.shape, [block.place]) for block in blocks]
            self.lazy.append(LazyWork(array, gauges.get(name) or gauges[self._names[0]], parts))

    def finish(self, results: list[Any], context: JobContext) -> ArrayPlan:
        found = defaultdict[str, list[Extremes]](list)
        for name, extremes in results:
            found[name].append(Extremes(*extremes))
        self._successor = plan = self._then({name: Extremes.joined(found[name]) for name in self._names})
        context.retry(plan.prepare)
        return plan

    def abandon(self) -> None:
        if self._successor:
            self._successor.abandon()
