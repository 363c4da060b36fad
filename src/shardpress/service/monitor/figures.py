"""The figures that the page and the metrics both show."""

import itertools
import time
from collections import deque
from typing import NamedTuple

from shardpress.cluster.dask_internals import Gpu
from shardpress.cluster.scheduler.event_log import EventLog
from shardpress.cluster.scheduler.plugin import JobsPlugin
from shardpress.cluster.scheduler.pool_worker import PoolWorker
from shardpress.engine.progress import DONE, Counts, add_counts
from shardpress.engine.stages import STAGES
from shardpress.jobs.record import JobRecord

KEPT_SAMPLES = 300
RATE_SAMPLES = 3
STAGE_BEATS = 30
SILENT_SECONDS, SILENT_SECONDS_PER_WORKER = 3.0, 0.03  # Dask spaces the heartbeats of many workers out


class Sample(NamedTuple):
    time: float
    rate: float
    gpu: Gpu | None


class WorkerFigures:
    """The last minutes of a worker, from its heartbeats. It is sampled once a second."""

    def __init__(self, worker: PoolWorker, number: int) -> None:
        self.worker, self.name, self.number = worker, worker.name, number
        self.totals: Counts = {}
        self.rate = self.silent_seconds = 0.0
        """`silent_seconds` is 0 unless its heartbeats have stopped."""
        self.gpu: Gpu | None = None
        self.samples: deque[Sample] = deque(maxlen=KEPT_SAMPLES)
        self._beats: deque[tuple[float, Counts]] = deque(maxlen=STAGE_BEATS)  # its clock and its totals
        self._heard = time.monotonic()

    @property
    def is_usable(self) -> bool:
        return not (self.worker.problem or self.silent_seconds)

    @property
    def public_name(self) -> str:
        """Dask names a worker after its address, unless it was given a name."""
        return self.name if self.name.isdigit() else f"worker-{self.number}"

    def sample(self, patience: float) -> None:
        heartbeat, now = self.worker.heartbeat, time.monotonic()
        if heartbeat and not self._beats:
            self._beats.append((heartbeat["clock"] - 1, {}))  # it had done nothing at the last sample
        if not heartbeat:
            self._heard = now
        elif (clock := heartbeat["clock"]) != self._beats[-1][0]:
            self.totals, self._heard = heartbeat["totals"], now
            self._beats.append((clock, self.totals))
            since, before = self._beats[-min(RATE_SAMPLES, len(self._beats))]
            self.rate = (self.totals.get(DONE, 0) - before.get(DONE, 0)) / (clock - since)
        self.silent_seconds = now - self._heard if now - self._heard > patience else 0.0
        self.rate *= not self.silent_seconds
        self.gpu = self.worker.gpu if self.worker.uses_gpu("auto") and not self.silent_seconds else None
        self.samples.append(Sample(time.time(), self.rate, self.gpu))

    def recent_stage_seconds(self) -> Counts:
        before = self._beats[0][1] if self._beats and not self.silent_seconds else self.totals
        return {stage: self.totals.get(stage, 0) - before.get(stage, 0) for stage in STAGES}


class JobFigures:
    """The last seconds of a running job. Its own rate is the average since its start."""

    def __init__(self) -> None:
        self.rate, self.stalled_seconds, self._moved = 0.0, 0.0, time.monotonic()
        self._samples: deque[tuple[float, int]] = deque(maxlen=2 * RATE_SAMPLES)

    def sample(self, done: int) -> None:
        now = time.monotonic()
        if self._samples:
            (since, before), (_, last) = self._samples[0], self._samples[-1]
            self.rate, self._moved = (done - before) / (now - since), self._moved if done == last else now
        self.stalled_seconds = now - self._moved
        self._samples.append((now, done))


class Overview(NamedTuple):
    active: list[JobRecord]
    recent: list[JobRecord]
    """The jobs that have ended last, in that order."""
    running: dict[str, JobFigures]
    workers: list[WorkerFigures]
    event_log: EventLog

    def recent_stage_seconds(self) -> Counts:
        seconds: Counts = {}
        for worker in self.workers:
            add_counts(seconds, worker.recent_stage_seconds())
        return seconds


class Monitor:
    def __init__(self, jobs: JobsPlugin) -> None:
        self.jobs = jobs
        self._workers: dict[PoolWorker, WorkerFigures] = {}
        self._running: dict[str, JobFigures] = {}

    def sample(self) -> None:
        workers = self._worker_figures()
        for figures in workers:
            figures.sample(SILENT_SECONDS + SILENT_SECONDS_PER_WORKER * len(workers))
        running = self.jobs.active_records(only_running=True)
        self._running = {job.id: self._running.get(job.id) or JobFigures() for job in running}
        for job in running:
            self._running[job.id].sample(job.progress.done)

    def overview(self) -> Overview:
        jobs = self.jobs
        return Overview(jobs.active_records(), list(jobs.recent), self._running, self._worker_figures(), jobs.event_log)

    def _worker_figures(self) -> list[WorkerFigures]:
        """A new worker gets the lowest free number, so that it takes the place of one that has left."""
        present = self.jobs.pool.workers.values()
        kept = {worker: self._workers[worker] for worker in present if worker in self._workers}
        taken = {figures.number for figures in kept.values()}
        free = (number for number in itertools.count() if number not in taken)
        self._workers = {worker: kept.get(worker) or WorkerFigures(worker, next(free)) for worker in present}
        return sorted(self._workers.values(), key=lambda figures: (len(figures.name), figures.name))
