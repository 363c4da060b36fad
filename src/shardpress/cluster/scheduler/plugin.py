"""The scheduler's plugin: it holds the jobs, so that they outlive their clients."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from shardpress.cluster import NAME, dask_internals
from shardpress.cluster.messages import BLOCK_TASKS, HANDLER, Request, answer
from shardpress.cluster.scheduler.client_job import ClientJob
from shardpress.cluster.scheduler.driver import Driver
from shardpress.cluster.scheduler.event_log import EventLog
from shardpress.cluster.scheduler.job_state import JobState
from shardpress.cluster.scheduler.worker_pool import WorkerPool
from shardpress.errors import ClusterError, JobNotFoundError
from shardpress.jobs.record import JobRecord

TICK_SECONDS = 1.0
DRAIN_SECONDS = 10.0
LINGER_SECONDS = 30.0  # an ended job is kept so long for the client that watches it, however short the history is


class JobsPlugin(SchedulerPlugin):
    """It runs and lists jobs. A subclass finds the limits, and calls `take_jobs` from Dask's `start`."""

    name = NAME
    idempotent = True

    def take_jobs(self, scheduler: Scheduler, most_running: int, history_length: int) -> None:
        self.event_log = EventLog()
        self.pool = WorkerPool(scheduler, self.event_log)
        self._turn, self._history_length = asyncio.Semaphore(most_running), history_length
        self._active: dict[str, Driver | ClientJob] = {}
        self._ends: dict[str, asyncio.Task[JobRecord]] = {}  # of the jobs that are active or linger
        self._history: dict[str, JobRecord] = {}
        self._is_closing = False
        self.pool.in_background(self._keep_ticking(scheduler))
        dask_internals.add_handler(scheduler, HANDLER, partial(answer, self))
        dask_internals.ask_for_workers(scheduler, self._workers_wanted)
        dask_internals.never_steal(BLOCK_TASKS)  # moving a block takes longer than compressing it where it is

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self.pool.add(worker)

    def remove_worker(self, scheduler: Scheduler, worker: str, **details: Any) -> None:
        self.pool.remove(worker)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic in self.pool.workers and dask_internals.is_retirement(msg):
            self.pool.workers[topic].was_retired = True

    async def before_close(self) -> None:
        await self.drain()
        await self.pool.close()

    def tick(self, scheduler: Scheduler) -> None:
        """Do the housekeeping of one second."""
        self.pool.submitter.span.trim()
        if self._active:  # a job that plans or commits has no Dask task
            dask_internals.postpone_idle_timeout(scheduler)

    # What clients call.

    def submit(self, request: Request) -> None:
        if self._is_closing:
            raise ClusterError("the service is stopping")
        job, job_id = JobState(request, self.pool, self.event_log), request.record.id
        self._active[job_id] = Driver(job, self._turn) if request.planner or request.plan else ClientJob(job)
        self._ends[job_id] = asyncio.ensure_future(self._await_end(job_id))

    async def report_client_job(self, record: JobRecord, seconds: float) -> bool:
        """As `ClientJob.report`. A job that the scheduler has given up on may go on unlisted."""
        job = self._active.get(record.id)
        return await job.report(record, seconds) if isinstance(job, ClientJob) else True

    async def end_client_job(self, record: JobRecord) -> None:
        """Return once the job is in the history, and no worker writes for it any more."""
        job = self._active.get(record.id)
        if record.status != "done" and (job is None or job.needs_workers):
            await self.pool.stop(record.id, self.pool.workers.values())
        if isinstance(job, ClientJob):
            job.end.set_result(record)
            await asyncio.wait([self._ends[record.id]])

    def records(self) -> list[JobRecord]:
        """Return the active and the remembered jobs, oldest first. Their reports are left out, as they may be long."""
        records = [replace(self.state(job_id), ending=None) for job_id in (*self._history, *self._active)]
        return sorted(records, key=lambda record: record.submitted)

    def state(self, job_id: str) -> JobRecord:
        if job_id in self._active:
            return self._active[job_id].record
        if job_id not in self._history:
            raise JobNotFoundError(f"the cluster has no job {job_id!r}; it remembers the last {self._history_length}")
        return self._history[job_id]

    async def watch(self, job_ids: list[str], seconds: float) -> dict[str, JobRecord]:
        """Return the jobs' states after `seconds`, or as soon as one has ended. Forgotten jobs are left out."""
        if all(job_id in self._active for job_id in job_ids):
            await asyncio.wait(map(self._ends.__getitem__, job_ids), timeout=seconds, return_when="FIRST_COMPLETED")
        known = {job_id: self.state(job_id) for job_id in job_ids if job_id in self._active or job_id in self._history}
        return known | {job_id: end.result() for job_id in job_ids if (end := self._ends.get(job_id)) and end.done()}

    def cancel(self, job_id: str) -> None:
        if job_id in self._active:
            self._active[job_id].cancel()

    async def drain(self) -> None:
        """Cancel every job, and take no more."""
        self._is_closing = True
        for job in self._active.values():
            job.cancel(is_cluster_stopping=True)
        if ends := [self._ends[job_id] for job_id, job in self._active.items() if job.needs_workers]:
            await asyncio.wait(ends, timeout=DRAIN_SECONDS)

    async def has_other_view(self, view: str) -> bool:
        """Whether some worker may have other mounts than the client."""
        return any(worker.profile and worker.profile.view != view for worker in await self.pool.registered())

    async def require_shared_files(self, paths: dict[str, str]) -> None:
        one_for_each_view = {worker.profile.view: worker for worker in self.pool.workers.values() if worker.profile}
        await self.pool.require_shared_files(list(one_for_each_view.values()), paths)

    async def warm_up(self, device: str) -> list[tuple[str, list[str]]]:
        """Run a self-test on each worker, and return its device and its warnings."""
        replies = await asyncio.gather(*(worker.ask("warm_up", device) for worker in await self.pool.registered()))
        return [(reply.result(), list(reply.notes.warnings.values())) for reply in replies]

    def _workers_wanted(self) -> int:
        """Return how many workers the jobs need. An adaptive cluster sees only the bundles in flight, not the rest."""
        if not any(job.needs_workers for job in self._active.values()):
            return 0
        has_backlog = any(job.has_backlog for job in self._active.values())
        return max(len(self.pool.workers) * (2 if has_backlog else 1), 1)

    async def _await_end(self, job_id: str) -> JobRecord:
        self._history[job_id] = record = await self._active[job_id].wait()
        del self._active[job_id]
        if len(self._history) > self._history_length:
            del self._history[next(iter(self._history))]
        self.event_log.note_status(record)
        asyncio.get_running_loop().call_later(LINGER_SECONDS, self._ends.pop, job_id)
        return record

    async def _keep_ticking(self, scheduler: Scheduler) -> None:
        while True:
            self.tick(scheduler)
            await asyncio.sleep(TICK_SECONDS)
