"""The figures that the page and the metrics both show."""

import time
from collections import deque
from typing import NamedTuple

from shardpress.cluster.dask_internals import Gpu
from shardpress.cluster.scheduler.event_log import EventLog
from shardpress.cluster.scheduler.pool_worker import PoolWorker
from shardpress.engine.progress import DONE, Counts
from shardpress.engine.stages import STAGES
from shardpress.jobs.record import JobRecord

KEPT_SAMPLES = 300
RATE_BEATS = 3
STAGE_BEATS = 30


class Sample(NamedTuple):
    time: float
    rate: float
    gpu: Gpu | None


class WorkerFigures:
    """The last minutes of a worker, from its heartbeats. It is sampled once a second."""

    def __init__(self, worker: PoolWorker) -> None:
        self.worker, self.name = worker, worker.name
        self.totals: Counts = {}
        self.rate = 0.0
        self.gpu: Gpu | None = None
        self.samples: deque[Sample] = deque(maxlen=KEPT_SAMPLES)
        self._beats: deque[tuple[float, Counts]] = deque(maxlen=STAGE_BEATS)  # its clock and its totals

    def sample(self) -> None:
        if heartbeat := self.worker.heartbeat:
            clock = heartbeat["clock"]
            if not self._beats:
                self._beats.append((clock - 1, {}))  # it had done nothing at the last sample
            if clock != self._beats[-1][0]:
                # A retry takes its bytes back, but a counter must not fall.
                self.totals = {name: max(n, self.totals.get(name, 0)) for name, n in heartbeat["totals"].items()}
                self._beats.append((clock, self.totals))
                since, before = self._beats[-min(RATE_BEATS, len(self._beats))]
                self.rate = (self.totals.get(DONE, 0) - before.get(DONE, 0)) / (clock - since)
        self.gpu = self.worker.gpu if self.worker.uses_gpu("auto") else None
        self.samples.append(Sample(time.time(), self.rate, self.gpu))

    def recent_stage_seconds(self) -> Counts:
        before = self._beats[0][1] if self._beats else {}
        return {stage: self.totals.get(stage, 0) - before.get(stage, 0) for stage in STAGES}


class Overview(NamedTuple):
    jobs: list[JobRecord]
    workers: list[WorkerFigures]
    event_log: EventLog
