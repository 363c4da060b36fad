"""The worker's plugin: it runs bundles of tasks on its lanes, and the steps of jobs that touch storage."""

import asyncio
import logging
import os
import threading
import time
from collections import deque
from functools import partial
from typing import Any, cast

import distributed
from distributed import Worker, WorkerPlugin

from shardpress.cluster import NAME, dask_internals
from shardpress.cluster.messages import HANDLER, PackedTasks, Payload, Profile, Reply, answer
from shardpress.cluster.shared_files import file_system_view
from shardpress.cluster.threads import in_thread
from shardpress.cluster.worker.steps import Step
from shardpress.cuda.discovery import gpu_is_present
from shardpress.display import one_line
from shardpress.engine.context import JobContext, Notes
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.progress import Counts, add_counts
from shardpress.engine.sizing import cores_per_gpu, gpu_lanes
from shardpress.errors import CancelledError, ClusterError, ShardpressError
from shardpress.jobs.array_plan import GroupMaker, run_blocks

logger = logging.getLogger(__name__)

REMEMBERED_STOPS = 1024
STOP_POLL_SECONDS = 0.02


class LanesPlugin(WorkerPlugin):
    """The part of a Dask worker that runs our tasks on its lanes.

    `setup` starts no CUDA: Dask would hand tasks to the worker even if that failed. The first task does.
    """

    name = NAME

    def setup(self, worker: Worker) -> None:
        EXECUTORS.set_worker_threads(str(id(self)), dask_internals.thread_count(worker))
        self._worker = worker
        self._devices: set[str] = set()  # those that have been used
        self._lock = threading.Lock()
        self._running: dict[JobContext, str] = {}  # with the names of bundles
        self._finished: Counts = {}
        self._stopped_jobs: deque[str] = deque(maxlen=REMEMBERED_STOPS)
        dask_internals.add_handler(worker, HANDLER, partial(answer, self))
        dask_internals.add_to_heartbeats(worker, self._heartbeat)
        dask_internals.close_quietly(worker)

    def teardown(self, worker: Worker) -> None:
        for context in self._contexts():
            context.tracker.stop()
        EXECUTORS.set_worker_threads(str(id(self)), 0)

    def was_stopped(self, job_id: str) -> bool:
        return job_id in self._stopped_jobs

    def run(self, work: Step, context: JobContext, bundle: str = "") -> Reply:
        """Do some of a job's work in this thread, where `stop` and the heartbeats can reach it."""
        with self._lock:
            self._running[context] = bundle
        value, failure, known = None, None, set(context.notes.devices)  # a step is told those of other workers
        try:
            if self.was_stopped(context.job_id):
                context.tracker.stop()
            value = work(context)
        except ShardpressError as error:
            failure = error.with_traceback(None)
            failure.__cause__ = failure.__context__ = None  # a library's error may hold secrets, or not pickle
        except Exception as error:
            logger.exception("job %s failed unexpectedly", context.job_id)
            failure = ClusterError(f"{type(error).__name__} on a worker, whose log has more: {one_line(error)}")
        finally:
            with self._lock:
                del self._running[context]
                self._devices |= context.notes.devices - known
                add_counts(self._finished, context.tracker.gross_counts())
        return Reply(value, failure, context.notes, context.tracker.counts())

    async def step(self, work: Step, job_id: str, seconds: float, notes: Notes, is_durable: bool = False) -> Reply:
        context = JobContext(job_id, seconds=seconds, logs=False)
        context.adopt(notes)
        if is_durable:
            context.save_checkpoint = partial(self._save_checkpoint, job_id, context.notes)
        return await in_thread(self.run, work, context)

    async def warm_up(self, device: str) -> Reply:
        return await self.step(lambda context: EXECUTORS.for_job(context, device).device.label, "", 0.0, Notes())

    async def stop(self, job_id: str) -> None:
        """Stop the job's work here, and wait until it has ended. Dask cannot interrupt a running task."""
        if job_id not in self._stopped_jobs:
            self._stopped_jobs.append(job_id)
        while contexts := [context for context in self._contexts() if context.job_id == job_id]:
            for context in contexts:
                context.tracker.stop()
            await asyncio.sleep(STOP_POLL_SECONDS)

    async def first_missing(self, paths: list[str]) -> str | None:
        return await in_thread(lambda: next((path for path in paths if not os.path.lexists(path)), None))

    def _save_checkpoint(self, job_id: str, notes: Notes) -> None:
        message = Payload.of(("save_checkpoint", job_id, notes.checkpoint)).data
        call = dask_internals.call_scheduler(self._worker, HANDLER, message)
        try:
            error = Payload[Any](dask_internals.run_on_loop(self._worker, call).result() or b"").open()
        except OSError:
            raise CancelledError("the scheduler is gone") from None
        if error:
            raise error

    def _contexts(self) -> list[JobContext]:
        with self._lock:
            return list(self._running)

    def _heartbeat(self) -> dict[str, Any]:
        with self._lock:
            devices = sorted(
                self._devices.union(*(context.notes.devices.copy() for context, name in self._running.items() if name))
            )
            running = {bundle: context.tracker.counts() for context, bundle in self._running.items()}
            totals = dict(self._finished)
            for context in self._running:
                add_counts(totals, context.tracker.gross_counts())
        return {"clock": time.monotonic(), "totals": totals, "bundles": running, "devices": devices}


async def register(dask_worker: Worker) -> Profile:
    """Give the worker our plugin, and return what it can do.

    The plugin is not registered with the whole cluster, where it would keep a worker without shardpress from joining.
    """
    if not dask_internals.plugin_of(dask_worker, NAME):
        await dask_internals.add_plugin(dask_worker, NAME, LanesPlugin())
    lanes = gpu_lanes(cores_per_gpu()) if gpu_is_present() else 0
    return Profile(file_system_view(), dask_internals.thread_count(dask_worker), lanes)


def run_bundle(number: int, tasks: Payload[PackedTasks], job_id: str, device: str) -> None:
    """The Dask task for a bundle. It sends its reply to the scheduler's plugin, and leaves Dask no result."""
    plugin = _own_plugin()
    distributed.secede()  # the lanes decide what runs next
    reply = plugin.run(partial(_run_tasks, tasks.open(), device), JobContext(job_id, logs=False), str(number))
    dask_internals.send_to_scheduler(distributed.get_worker(), NAME, Payload.of((number, reply)).data)


def _run_tasks(tasks: PackedTasks, device: str, context: JobContext) -> Payload[list[Any]]:
    return Payload.of(EXECUTORS.for_job(context, device).run(tasks, context))


def run_part(maker: Payload[GroupMaker], job_id: str, device: str, part: object, *blocks: object) -> Payload[Reply]:
    """The Dask task for a part of an array. It keeps its thread until it has lanes, so that blocks cannot pile up."""
    plugin = _own_plugin()
    work = partial(run_blocks, maker.open(), part, blocks, device, secede=distributed.secede)
    reply = plugin.run(work, JobContext(job_id, logs=False))
    if isinstance(reply.error, CancelledError) and not plugin.was_stopped(job_id):  # the worker is closing
        raise distributed.Reschedule
    return Payload.of(reply)


def _own_plugin() -> LanesPlugin:
    worker = distributed.get_worker()
    if not dask_internals.plugin_of(worker, NAME):  # it has only just joined
        dask_internals.run_on_loop(worker, register(worker)).result()
    return cast(LanesPlugin, dask_internals.plugin_of(worker, NAME))
