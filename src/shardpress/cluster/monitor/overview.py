"""The figures that the page and the metrics both show."""

from dataclasses import dataclass
from typing import NamedTuple

from shardpress.cluster.scheduler.event_log import EventLog
from shardpress.engine.progress import Counts
from shardpress.jobs.record import JobRecord


class Gpu(NamedTuple):
    use: float
    """From 0 to 1."""
    used_nbytes: int
    total_nbytes: int


class Sample(NamedTuple):
    time: float
    rate: float
    gpu: Gpu | None


@dataclass(frozen=True)
class WorkerFigures:
    name: str
    devices: list[str]
    problem: str | None
    totals: Counts
    recent_stage_seconds: Counts
    samples: list[Sample]
    """One a second, oldest first."""
    gpu: Gpu | None

    @property
    def rate(self) -> float:
        return self.samples[-1].rate if self.samples else 0.0


@dataclass(frozen=True)
class Overview:
    jobs: list[JobRecord]
    workers: list[WorkerFigures]
    event_log: EventLog
