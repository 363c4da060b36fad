"""The lives of the scheduler's jobs: how they begin, end, and come back after a restart."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from distributed import Scheduler

from shardpress.cluster.messages import Request
from shardpress.cluster.scheduler.client_job import ClientJob
from shardpress.cluster.scheduler.driver import Driver
from shardpress.cluster.scheduler.event_log import EventLog, logger
from shardpress.cluster.scheduler.job_state import JobState
from shardpress.cluster.scheduler.job_store import NO_LIMIT, JobStore
from shardpress.cluster.scheduler.restarts import RestartState, after_restart
from shardpress.cluster.scheduler.turns import Turns
from shardpress.cluster.scheduler.worker_pool import WorkerPool
from shardpress.errors import CancelledError, StorageError
from shardpress.jobs.query import Query
from shardpress.jobs.record import JobRecord

TICK_SECONDS = 1.0
DRAIN_SECONDS = 10.0
LINGER_SECONDS = 30.0  # an ended job is kept so long for the client that watches it, however short the history is
RECENT_JOBS = 20


class Found(NamedTuple):
    active: list[JobRecord]
    """The running ones first."""
    ended: dict[int, JobRecord]
    """As `JobStore.search` returns them."""


class HeldJobs:
    """The jobs that are active, and the way into the history of those that have ended."""

    def _hold_jobs(self, scheduler: Scheduler, most_running: int, store: JobStore) -> None:
        """This stands in for a constructor, since Dask pickles a plugin before it starts it."""
        self.event_log, self.store, self.turns = EventLog(), store, Turns(most_running)
        self.pool = WorkerPool(scheduler, self.event_log)
        self.recent: deque[JobRecord] = deque(maxlen=RECENT_JOBS)
        """The jobs that have ended last, without their reports."""
        self._active: dict[str, Driver | ClientJob] = {}
        self._lives: dict[str, asyncio.Task[None]] = {}  # of the active jobs, until they end or are suspended
        self._ends: dict[str, asyncio.Future[JobRecord]] = {}  # of the jobs that are active or linger
        self._unsaved: dict[str, JobRecord] = {}  # ended jobs that the store could not take yet
        self._is_closing = False

    async def resume_jobs(self) -> None:
        """Queue the jobs that the service had when it stopped or died, and end those that cannot go on."""
        jobs = list(map(after_restart, await self.store.unfinished()))
        lost = [job.record.failed(job.refusal) for job, state in jobs if state.obstacle and job.refusal]
        jobs = [(request, state) for request, state in jobs if not state.obstacle]
        await self.store.update([(request.record, vars(state)) for request, state in jobs], sync=True)
        await self.store.end(*lost)
        self.recent.extend(reversed((await self.store.search(Query(), RECENT_JOBS)).values()))
        for record in (await self.store.search(Query(("failed",)), 1)).values():
            self.event_log.last_failure_time = record.end_time or 0.0
        for record in lost:
            self.event_log.note_status(record)
        for request, state in jobs:
            self.event_log.note_resumption(request.record, state.deaths)
            self._begin(request, state)

    def active_records(self, *, only_running: bool = False) -> list[JobRecord]:
        return [job.record for job in self._active.values() if job.status == "running" or not only_running]

    async def find(self, job_ids: list[str]) -> list[JobRecord]:
        """Return those of the jobs that are active or remembered."""
        ends = {job_id: self._ends[job_id] for job_id in job_ids if job_id in self._ends}
        found = [end.result() if end.done() else self._active[job_id].record for job_id, end in ends.items()]
        return found + (await self.store.find(rest) if (rest := list(set(job_ids) - ends.keys())) else [])

    async def search(self, query: Query, limit: int, before: int = NO_LIMIT) -> Found:
        """Return the matching jobs, with at most `limit` of those that have ended."""
        active = sorted(
            filter(query.matches, [*self.active_records(), *self._unsaved.values()]),
            key=lambda record: record.status != "running",
        )
        ended = await self.store.search(query, limit, before)
        meanwhile = {record.id for record in ended.values()}
        return Found([record for record in active if record.id not in meanwhile], ended)

    async def drain(self) -> None:
        """Take no more jobs. Suspend those that a restart will bring back, and end the others."""
        if self._is_closing:
            return
        self._is_closing = True
        logger.info("the service is stopping")
        for job in self._active.values():
            self._interrupt(job)
        if self.store.path:
            await self._try_to_save(self._drivers(), sync=True)
        if lives := [self._lives[key] for key, job in self._active.items() if job.needs_workers and key in self._lives]:
            await asyncio.wait(lives, timeout=DRAIN_SECONDS)

    def _begin(self, request: Request, state: RestartState) -> None:
        job, job_id = JobState(request, state, self.pool, self.event_log, self.store), request.record.id
        self._active[job_id] = Driver(job, self.turns) if request.planner or request.record.restarts else ClientJob(job)
        self._ends[job_id] = asyncio.get_running_loop().create_future()
        self._lives[job_id] = asyncio.ensure_future(self._await_end(job_id))
        self._lives[job_id].add_done_callback(lambda _: self._lives.pop(job_id))
        if self._is_closing:  # since it was submitted
            self._interrupt(self._active[job_id])

    def _interrupt(self, job: Driver | ClientJob) -> None:
        if job.job.state.is_cancelled or not job.needs_workers:
            return
        if not self.store.path:
            job.cancel(CancelledError("the cluster was stopped; run the job again to resume it"))
        elif isinstance(job, Driver) and not job.job.state.obstacle:
            job.suspend()
        else:
            job.cancel(job.job.state.verdict(job.record.id))

    def _drivers(self) -> list[Driver]:
        return [job for job in self._active.values() if isinstance(job, Driver)]

    async def _try_to_save(self, jobs: list[Driver], *, sync: bool) -> None:
        """A store that cannot be written must not keep a job from running or stopping. Its end will say so."""
        with suppress(StorageError):
            await self.store.update([(job.record, dict(vars(job.job.state))) for job in jobs], sync=sync)

    async def _await_end(self, job_id: str) -> None:
        job = self._active[job_id]
        if (record := await job.wait()) is None:
            self.event_log.note_suspension(job.record)
            return
        try:
            await self.store.end(record)  # first, so that nobody hears of an end that a restart could undo
        except StorageError as error:
            self.event_log.note_error(f"job {job_id}", warning := f"a restart may run this job again, since {error}")
            self._unsaved[job_id] = replace(record, ending=None)
            self.pool.in_background(self._keep_trying_to_end(record))
            record = replace(record, warnings=(*record.warnings, warning))
        else:
            asyncio.get_running_loop().call_later(LINGER_SECONDS, self._ends.pop, job_id)
        del self._active[job_id]
        self._ends[job_id].set_result(record)
        self.recent.append(replace(record, ending=None))
        self.event_log.note_status(record)

    async def _keep_trying_to_end(self, record: JobRecord) -> None:
        while record.id in self._unsaved:
            await asyncio.sleep(TICK_SECONDS)
            with suppress(StorageError):
                await self.store.end(record)
                del self._unsaved[record.id], self._ends[record.id]
