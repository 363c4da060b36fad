"""The worker's side: a plugin that owns the engines, and the function that Dask runs for each bundle of tasks."""

import pickle
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, cast

import distributed
from distributed import Worker, WorkerPlugin

from shardpress.coordinator.local import run_task
from shardpress.coordinator.plan import Task
from shardpress.coordinator.progress import Progress, Tracker
from shardpress.cuda.discovery import gpu_is_present
from shardpress.engine.engine import Engine, Engines
from shardpress.engine.sizing import cores_per_gpu, gpu_lanes
from shardpress.errors import ShardpressError

PLUGIN_NAME = "shardpress"
REMEMBERED_STOPS = 1024


@dataclass(frozen=True)
class Outcome:
    results: list[Any]
    progress: Progress
    device: str
    warning: str | None


class ShardpressPlugin(WorkerPlugin):
    """`setup` starts no CUDA: Dask would hand tasks to the worker even if that failed. The first task does."""

    name = PLUGIN_NAME
    idempotent = True

    def setup(self, worker: Worker) -> None:
        self.engines = Engines(cpu_lanes=worker.state.nthreads)
        self.executors: dict[Engine, ThreadPoolExecutor] = {}
        self.running: dict[Tracker, str] = {}
        self.stopped_jobs: deque[str] = deque(maxlen=REMEMBERED_STOPS)

    def teardown(self, worker: Worker) -> None:
        for tracker in list(self.running):
            tracker.stop()
        for executor in self.executors.values():
            executor.shutdown(wait=False)
        self.engines, self.executors = Engines(), {}

    def run(self, tasks: list[Task], device: str, tracker: Tracker) -> Outcome:
        """The lanes have threads of their own: those of Dask are too few, and its profiler would slow them."""
        engine = self.engines.get(device)
        executor = self.executors.setdefault(engine, ThreadPoolExecutor(engine.lanes, "shardpress-worker"))
        all_started = threading.Event()

        def run_one(task: Task) -> Any:
            if task is tasks[-1]:
                all_started.set()
            return run_task(task, engine, tracker)

        futures = [executor.submit(run_one, task) for task in tasks]
        all_started.wait()
        distributed.secede()  # so that the next bundle is waiting when a lane comes free
        wait(futures)
        tracker.raise_if_stopped()
        return Outcome([future.result() for future in futures], tracker.snapshot(), engine.device.label, engine.warning)

    def trackers_of(self, job_id: str) -> list[Tracker]:
        return [tracker for tracker, owner in self.running.copy().items() if owner == job_id]


def run_bundle(pickled_tasks: bytes, job_id: str, device: str) -> Outcome | ShardpressError:
    """Our own errors travel as values, so that Dask does not log them as crashes."""
    plugin, tracker = _plugin(distributed.get_worker()), Tracker()
    plugin.running[tracker] = job_id
    try:
        if job_id in plugin.stopped_jobs:
            tracker.stop()
        return plugin.run(pickle.loads(pickled_tasks), device, tracker)  # from the client, as every Dask task is
    except ShardpressError as error:
        return error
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
