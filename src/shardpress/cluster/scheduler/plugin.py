"""The scheduler's plugin: it holds the jobs, so that they outlive their clients."""

import asyncio
import json
import secrets
from dataclasses import replace
from functools import partial
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from shardpress.cluster import NAME, dask_internals
from shardpress.cluster.messages import BLOCK_TASKS, HANDLER, LASTING_HANDLER, Request, answer
from shardpress.cluster.scheduler.client_job import ClientJob
from shardpress.cluster.scheduler.driver import Driver
from shardpress.cluster.scheduler.event_log import logger
from shardpress.cluster.scheduler.held_jobs import TICK_SECONDS, HeldJobs
from shardpress.cluster.scheduler.job_store import JobStore
from shardpress.cluster.scheduler.restarts import RestartState
from shardpress.cluster.threads import in_thread
from shardpress.errors import CancelledError, ClusterError, ShardpressError
from shardpress.jobs.endings import dump_ending
from shardpress.jobs.record import JobRecord
from shardpress.operations.specs import IN_URL


class JobsPlugin(HeldJobs, SchedulerPlugin):
    """Dask's hooks, and the calls that clients and workers make. They may also call the methods of `HeldJobs`.

    A subclass finds the limits and the store, and calls `take_jobs` from Dask's `start`.
    """

    name = NAME
    idempotent = True
    scheduler_file: str | None = None
    """Where a service says at which address it is back."""
    has_started = False
    """Dask also closes the plugins of a scheduler that has failed before it started them."""

    def take_jobs(self, scheduler: Scheduler, most_running: int, store: JobStore) -> None:
        """No job runs before `open` is called."""
        self._hold_jobs(scheduler, most_running, store)
        self.has_started, self._start_id = True, secrets.token_hex(8)
        self.pool.in_background(self._keep_ticking(scheduler))
        dask_internals.add_handler(scheduler, HANDLER, partial(answer, self))
        dask_internals.add_handler(scheduler, LASTING_HANDLER, self._answer_any_release)
        dask_internals.ask_for_workers(scheduler, self._workers_wanted)
        dask_internals.never_steal(BLOCK_TASKS)  # moving a block takes longer than compressing it where it is

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self.pool.add(worker)

    def remove_worker(self, scheduler: Scheduler, worker: str, **details: Any) -> None:
        self.pool.remove(worker)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic in self.pool.workers and (departure := dask_internals.departure_in(msg)):
            self.pool.workers[topic].note_departure(departure)

    async def before_close(self) -> None:
        if self.has_started:
            await self.drain()
            await self.pool.close()

    async def close(self) -> None:
        if self.has_started:
            for life in list(self._lives.values()):
                life.cancel()
            await in_thread(self.store.close)

    def tick(self, scheduler: Scheduler) -> None:
        """Do the housekeeping of one second."""
        self.pool.submitter.span.trim()
        if self._active:  # a job that plans or commits has no Dask task
            dask_internals.postpone_idle_timeout(scheduler)
        if self.store.path and (gainers := [job for job in self._drivers() if job.note_progress()]):
            self.pool.in_background(self._try_to_save(gainers, sync=False))

    # What clients and workers of this build call.

    def open(self) -> None:
        logger.info("the service is ready")
        self.pool.is_open.set()

    async def submit(self, request: Request) -> None:
        """Return once the job is on disk."""
        if self._is_closing:
            raise ClusterError("the service is stopping")
        state = RestartState.of(request)
        spec = None if request.lacks == IN_URL else request.spec  # nothing could run it again
        await self.store.add(request.record, dict(vars(state)), spec, sync=request.spec is not None)
        self._begin(replace(request, spec=None), state)

    async def save_checkpoint(self, job_id: str, checkpoint: dict[str, Any]) -> None:
        if job_id not in self._lives:
            raise CancelledError("the job was cancelled")
        await self._active[job_id].job.save_checkpoint(checkpoint)

    async def report_client_job(self, record: JobRecord, seconds: float) -> bool:
        """As `ClientJob.report`. A job that the scheduler has given up on may go on unlisted."""
        job = self._active.get(record.id)
        return await job.report(record, seconds) if isinstance(job, ClientJob) else True

    async def end_client_job(self, record: JobRecord) -> None:
        """Return once the job is in the history, and no worker writes for it any more."""
        job = self._active.get(record.id)
        if record.status != "done" and (job is None or job.needs_workers):
            await self.pool.stop(record.id, self.pool.workers.values())
        if isinstance(job, ClientJob) and record.id in self._active:
            job.end.set_result(record)
            await asyncio.wait([self._ends[record.id]])

    async def retry_alone(self, key: Any, suspect: Any) -> None:
        await self.pool.retry_alone(key, suspect)

    async def spec_of(self, job_id: str) -> str | None:
        return await self.store.spec_of(job_id)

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

    # What clients of any release call, so that they can follow a job across an upgrade. These may only gain fields.

    async def _answer_any_release(self, message: bytes) -> bytes:
        method, *arguments = json.loads(message)
        methods: dict[str, Any] = {"about": self._about, "watch": self._watch, "cancel": self._cancel}
        try:
            return json.dumps({"value": await methods[method](*arguments)}).encode()
        except ShardpressError as error:
            return json.dumps({"ending": dump_ending(error)}).encode()

    async def _about(self) -> dict[str, Any]:
        if self._is_closing:  # so that no client takes it for its successor
            raise ClusterError("the service is stopping")
        return {"start_id": self._start_id, "scheduler_file": self.scheduler_file, "history": self.store.history}

    async def _watch(self, job_ids: list[str], seconds: float, queued: list[str]) -> list[dict[str, Any] | str]:
        """Return the jobs' states after `seconds`, or as soon as one has ended. Forgotten jobs are left out.

        The caller knows that the `queued` ones are, and gets only their ids as long as that is all there is to say.
        """
        if seconds and all(job_id in self._active for job_id in job_ids):
            await asyncio.wait(map(self._ends.__getitem__, job_ids), timeout=seconds, return_when="FIRST_COMPLETED")
        waiting = (job for job in map(self._active.get, queued) if job and job.status == "queued")
        unchanged = {job.job.id for job in waiting if not job.job.context.notes.warnings}
        return [*unchanged, *(record.dump() for record in await self.find(list(set(job_ids) - unchanged)))]

    async def _cancel(self, job_id: str) -> None:
        if job := self._active.get(job_id):
            job.job.state.is_cancelled = True
            job.cancel()
            if isinstance(job, Driver):
                await self._try_to_save([job], sync=True)

    def _workers_wanted(self) -> int:
        """Return how many workers the jobs need. An adaptive cluster sees only the bundles in flight, not the rest."""
        if not any(job.needs_workers for job in self._active.values()):
            return 0
        has_backlog = any(job.has_backlog for job in self._active.values())
        return max(len(self.pool.workers) * (2 if has_backlog else 1), 1)

    async def _keep_ticking(self, scheduler: Scheduler) -> None:
        while True:
            self.tick(scheduler)
            await asyncio.sleep(TICK_SECONDS)
