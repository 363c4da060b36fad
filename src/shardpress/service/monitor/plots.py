"""The last minutes of each worker, as lines that the page draws in SVG."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from shardpress.display import format_rate
from shardpress.service.monitor.figures import KEPT_SAMPLES, Sample, WorkerFigures

PLOTTED_WORKERS = 20
SPANS_SECONDS = (30, 60, 120, KEPT_SAMPLES)
LEAST_TOP_RATE = 1e6


class Plot(NamedTuple):
    title: str
    ticks: list[str]
    """From the top down."""
    seconds: int
    lines: dict[int, str]
    """The points of each worker's line by its number, in a square of 100."""


def plots_of(workers: list[WorkerFigures]) -> Iterator[Plot]:
    workers = workers[:PLOTTED_WORKERS]
    highest = max([LEAST_TOP_RATE, *(sample.rate for worker in workers for sample in worker.samples)])
    power = 10 ** math.floor(math.log10(highest))
    top = next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= highest)
    yield _plot("Throughput of each worker", workers, lambda sample: sample.rate / top, lambda y: format_rate(y * top))
    if any(sample.gpu for worker in workers for sample in worker.samples):
        yield _plot("GPU use", workers, lambda sample: sample.gpu.use if sample.gpu else None, "{:.0%}".format)
        yield _plot("GPU memory", workers, _share_of_memory, "{:.0%}".format)


def _share_of_memory(sample: Sample) -> float | None:
    return sample.gpu.used_nbytes / sample.gpu.total_nbytes if sample.gpu else None


def _plot(
    title: str, workers: list[WorkerFigures], height: Callable[[Sample], float | None], tick: Callable[[float], str]
) -> Plot:
    now, longest = time.time(), max((len(worker.samples) for worker in workers), default=0)
    seconds = next(span for span in SPANS_SECONDS if span >= longest)

    def line(worker: WorkerFigures) -> str:
        points = ((1 - (now - sample.time) / seconds, height(sample)) for sample in worker.samples)
        return " ".join(f"{100 * x:.1f},{100 - 100 * y:.1f}" for x, y in points if y is not None and x >= 0)

    return Plot(title, [tick(1), tick(0.5), "0"], seconds, {worker.number: line(worker) for worker in workers})
