"""Reading back every stored variable, and comparing it with its source block by block."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from shardpress.api.array_job import ArrayJob
from shardpress.api.job import Job
from shardpress.arrays.view import Box, shape_of, slices_of
from shardpress.cuda.device import HOST, Array
from shardpress.engine.context import JobContext
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.lane import Lane
from shardpress.engine.progress import DONE
from shardpress.engine.sizing import usable_cores
from shardpress.integrations.convert.comparing import Check, Finding
from shardpress.integrations.convert.decoding import decoded, form_of
from shardpress.integrations.convert.places import Workplace
from shardpress.jobs.array_plan import ArrayPlan, LazyWork, TaskGroup, in_threads
from shardpress.jobs.reports import Report
from shardpress.sources.xarray import kinds
from shardpress.sources.xarray.blocks import Grid
from shardpress.sources.xarray.bounds import Place
from shardpress.sources.xarray.losses import Loss
from shardpress.sources.xarray.objects import XarrayGroups

GPU_THREADS = 4  # enough to read the next blocks while one is compared


class Measured(NamedTuple):
    errors: dict[Place, float]
    problems: dict[Place, str]
    report: Report


def measured(
    source: XarrayGroups, stored: XarrayGroups, fill_values: Mapping[Place, float], location: str, where: Workplace
) -> Measured:
    """Compare each variable of the source, which is in memory or Dask's, with the lazy one of its name."""
    problems, pairs = dict[Place, str](), dict[Place, tuple[Any, Check]]()
    for path, dataset in source.datasets.items():
        if path not in stored.datasets:
            problems[path, ""] = "the group is not stored"
            continue
        names = [name for name in dataset.variables if name in stored.datasets[path].variables]
        problems |= {(path, name): "it is not stored" for name in dataset.variables if name not in names}
        for name, (original, check) in _pairs(source, stored, path, names).items():
            if problem := _mismatch(original, check):
                problems[path, name] = problem
            elif original.size:
                given = [fill_values[path, name]] if (path, name) in fill_values else []
                pairs[path, name] = original, replace(check, fill_values=(*check.fill_values, *given))
    plan = MeasuringPlan(pairs, location, where.place)
    report = where.wait(Job(ArrayJob("verify", location, lambda _: plan, where.runner)))
    problems |= {place: problem for place, finding in plan.findings.items() if (problem := finding.problem)}
    return Measured({place: finding.largest_error for place, finding in plan.findings.items()}, problems, report)


def _pairs(
    source: XarrayGroups, stored: XarrayGroups, path: str, names: Sequence[Hashable]
) -> dict[Hashable, tuple[Any, Check]]:
    """Pair the variables as they are stored where the forms agree, and else as xarray decodes both."""
    old, new = source.datasets[path], stored.datasets[path]
    differing = [name for name in names if form_of(old, name) != form_of(new, name)]
    before = dict(old.variables) | (decoded(old, differing, source.has_characters) if differing else {})
    after = dict(new.variables) | (decoded(new, differing, stored.has_characters) if differing else {})
    pairs = {}
    for name in names:
        total, earlier = (Loss.recorded_in(own[name].attrs) for own in (after, before))
        allowed = Loss(*(max(own - past, 0.0) for own, past in zip(total, earlier, strict=True)))
        fill_values = tuple(kinds.fill_values_in(before[name].attrs, before[name].dtype)) if allowed else ()
        pairs[name] = before[name], Check(after[name], allowed, fill_values, name in differing)
    return pairs


def _mismatch(original: Any, check: Check) -> str | None:
    if original.shape != check.stored.shape:
        return f"its shape is {original.shape} in the source, but {check.stored.shape} where it is stored"
    families = {
        next((own for own in ("biufc", "OTU") if kind in own), kind)
        for kind in (original.dtype.kind, check.stored.dtype.kind)
    }
    if len(families) > 1 or (check.allowed and families != {"biufc"}):
        return f"it holds {original.dtype} in the source, but {check.stored.dtype} where it is stored"
    return None


class MeasuringPlan(ArrayPlan):
    """Dask's blocks are compared where it computes them, and arrays in memory when the plan finishes."""

    can_finish_twice = False

    def __init__(self, pairs: Mapping[Place, tuple[Any, Check]], location: str, device: str) -> None:
        super().__init__()
        self._pairs, self._location, self._device = pairs, location, device
        self.findings: dict[Place, Finding] = {}
        self.nbytes = sum(original.nbytes for original, _ in pairs.values())
        for place, (original, check) in pairs.items():
            if original.chunks:
                numbers = itertools.product(*(range(len(lengths)) for lengths in original.chunks))
                parts = [(box, [number]) for box, number in zip(_boxes(original.chunks), numbers, strict=True)]
                self.lazy.append(LazyWork(original.data, partial(_compared, place, check), parts))

    def finish(self, results: list[Any], context: JobContext) -> Report:
        def compare(part: tuple[Place, Box]) -> list[Any]:
            (place, box), (original, check) = part, self._pairs[part[0]]
            block = original[slices_of(box)]
            finding = check.of_block(box, block.data if block.dtype.kind in "biufc" else block.values)
            context.tracker.add({DONE: block.nbytes})
            return [(place, finding)]

        in_memory = {place: check.stored for place, (own, check) in self._pairs.items() if not own.chunks}
        parts = [(place, box) for place, stored in in_memory.items() for box in _boxes(_lengths(stored))]
        threads = GPU_THREADS if self._device == "gpu" else usable_cores()
        context.notes.devices |= set() if results else {EXECUTORS.at(self._device).device.label}
        for place, finding in [*results, *in_threads(compare, parts, threads, context)]:
            self.findings[place] = Finding.joined([finding, self.findings.get(place, Finding())])
        return Report(dataset=self._location, entries=len(self._pairs), size=self.nbytes or 0, **context.summary())


def _compared(place: Place, check: Check, box: Box, block: Array) -> TaskGroup:
    """Compare before a lane is taken, since reading the stored block needs lanes. The task only reports it."""
    finding, nbytes = check.of_block(box, block), math.prod(shape_of(box)) * check.stored.dtype.itemsize

    def report(lane: Lane) -> tuple[Place, Finding]:
        lane.tick(nbytes, 0)
        return place, finding

    return TaskGroup(HOST, lambda _: [report])


def _lengths(variable: Any) -> list[list[int]]:
    sizes = zip(variable.shape, Grid.of(variable).block, strict=True)
    return [[min(size, length - at) for at in range(0, length, size)] for length, size in sizes]


def _boxes(lengths: Sequence[Sequence[int]]) -> Iterator[Box]:
    edges = (itertools.pairwise(itertools.accumulate(own, initial=0)) for own in lengths)
    return itertools.product(*(itertools.starmap(range, own) for own in edges))
