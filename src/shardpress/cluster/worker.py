"""The worker's side: a plugin that owns the engines, and the function that Dask runs for each task."""

import pickle
from collections import deque
from dataclasses import dataclass
from typing import Any, cast

import distributed
from distributed import Worker, WorkerPlugin

from shardpress.coordinator.plan import Task
from shardpress.coordinator.progress import Progress, Tracker
from shardpress.cuda.discovery import gpu_is_present
from shardpress.engine.engine import Engines
from shardpress.engine.sizing import cores_per_gpu, gpu_lanes
from shardpress.errors import ShardpressError

PLUGIN_NAME = "shardpress"
REMEMBERED_STOPS = 1024


@dataclass(frozen=True)
class Outcome:
    """Our own errors travel as values, so that Dask does not log them as crashes."""

    result: Any = None
    error: ShardpressError | None = None
    progress: Progress | None = None
    device: str = ""
    warning: str | None = None


class ShardpressPlugin(WorkerPlugin):
    """`setup` starts no CUDA: Dask would hand tasks to the worker even if that failed. The first task does."""

    name = PLUGIN_NAME
    idempotent = True

    def setup(self, worker: Worker) -> None:
        self.engines = Engines(cpu_lanes=worker.state.nthreads)
        self.running: dict[Tracker, str] = {}
        self.stopped_jobs: deque[str] = deque(maxlen=REMEMBERED_STOPS)

    def teardown(self, worker: Worker) -> None:
        for tracker in list(self.running):
            tracker.stop()
        self.engines = Engines()

    def trackers_of(self, job_id: str) -> list[Tracker]:
        return [tracker for tracker, owner in self.running.copy().items() if owner == job_id]


def run_task(pickled_task: bytes, job_id: str, device: str) -> Outcome:
    plugin, tracker = _plugin(distributed.get_worker()), Tracker()
    plugin.running[tracker] = job_id
    try:
        if job_id in plugin.stopped_jobs:
            tracker.stop()
        engine = plugin.engines.get(device)
        task: Task = pickle.loads(pickled_task)  # from the client, as every Dask task is
        with engine.lane() as lane:
            tracker.raise_if_stopped()
            if engine.device.runs_kernels:
                # dask-cuda gives a worker one thread. The lanes bound the work instead.
                distributed.secede()
            result = task.run(lane, tracker.tick)
        return Outcome(result, None, tracker.snapshot(), engine.device.label, engine.warning)
    except ShardpressError as error:
        return Outcome(error=error)
    finally:
        del plugin.running[tracker]


def progress_of(job_id: str, dask_worker: Worker) -> list[Progress]:
    return [tracker.snapshot() for tracker in _plugin(dask_worker).trackers_of(job_id)]


def stop_job(job_id: str, dask_worker: Worker) -> int:
    """Returns how many of the job's tasks have yet to notice."""
    plugin = _plugin(dask_worker)
    if job_id not in plugin.stopped_jobs:
        plugin.stopped_jobs.append(job_id)
    trackers = plugin.trackers_of(job_id)
    for tracker in trackers:
        tracker.stop()
    return len(trackers)


def count_lanes(device: str, dask_worker: Worker) -> int:
    """An estimate that starts no CUDA, for sizing the tasks."""
    if device != "cpu" and gpu_is_present():
        return gpu_lanes(cores_per_gpu())
    return int(dask_worker.state.nthreads)


def _plugin(worker: Worker) -> ShardpressPlugin:
    return cast(ShardpressPlugin, worker.plugins[PLUGIN_NAME])
