"""The scheduler's plugin: it holds the jobs, so that they outlive their clients."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from distributed import Scheduler, SchedulerPlugin, stealing

from shardpress.cluster.messages import BLOCK_TASKS, NAME, JobNews, Payload, Request
from shardpress.cluster.monitor.history import History
from shardpress.cluster.monitor.mount import mount
from shardpress.cluster.monitor.overview import Overview
from shardpress.cluster.scheduler.client_job import ClientJob, Verdict
from shardpress.cluster.scheduler.driver import Driver
from shardpress.cluster.scheduler.ended_jobs import EndedJobs
from shardpress.cluster.scheduler.event_log import EventLog
from shardpress.cluster.scheduler.job_state import JobState
from shardpress.cluster.scheduler.worker_pool import WorkerPool
from shardpress.errors import ClusterError, ShardpressError
from shardpress.jobs.record import Ending, JobRecord

TICK_SECONDS = 1.0
DRAIN_SECONDS = 10.0


class _Active(NamedTuple):
    job: Driver | ClientJob
    ending: asyncio.Task[None]


class JobBoard(SchedulerPlugin):
    name = NAME
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        """Not a coroutine, so that of two clients that register it at once only one starts it."""
        from shardpress.cluster.config import JobLimits

        self._scheduler, limits = scheduler, JobLimits.from_dask_config()
        self._event_log, self._worker_history = EventLog(), History()
        self._pool = WorkerPool(scheduler, self._event_log)
        self._turn = asyncio.Semaphore(limits.running)
        self._active: dict[str, _Active] = {}
        self._ended = EndedJobs(limits.history)
        self._is_closing = False
        self._unmount = mount(scheduler, self.overview)
        self._pool.in_background(self._tick())
        scheduler.handlers[NAME] = self._handle
        scheduler.handlers["adaptive_target"] = self._workers_wanted
        stealing.fast_tasks.add(BLOCK_TASKS)  # moving a block takes longer than compressing it where it is

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._pool.add(worker)

    def remove_worker(self, scheduler: Scheduler, worker: str, **details: Any) -> None:
        self._pool.remove(worker)

    def log_event(self, topic: str, msg: Any) -> None:
        """The only place where Dask tells a retirement from a death."""
        if topic in self._pool.members and isinstance(msg, dict) and msg.get("action") == "remove-worker":
            self._pool.members[topic].was_retired = bool(msg.get("expected"))

    async def before_close(self) -> None:
        await self.drain()
        self._unmount()
        await self._pool.close()

    def overview(self) -> Overview:
        return Overview(self._records(), self._worker_history.figures(self._pool.members.values()), self._event_log)

    # What clients call.

    async def submit(self, request: Request) -> JobRecord:
        return self._take_on(partial(Driver, request, self._pool, self._event_log, self._turn))

    async def admit(self, request: Request) -> JobRecord:
        check = JobState(request, self._pool, self._event_log).check_workers
        return self._take_on(partial(ClientJob, request.record, check, self._event_log))

    async def list_job(self, record: JobRecord) -> JobRecord:
        return self._take_on(partial(ClientJob, record, None, self._event_log))

    async def hear_of(self, record: JobRecord, ending: Ending | None = None) -> Verdict:
        client_job, _ = self._active.get(record.id, (None, None))
        return client_job.hear(record, ending) if isinstance(client_job, ClientJob) else True  # it may go on unlisted

    async def dismiss(self, record: JobRecord, ending: Ending) -> None:
        if isinstance(ending, BaseException):
            await self._pool.stop(record.id, {member for member in self._pool.members.values() if member.profile})
        await self.hear_of(record, ending)
        if record.id in self._active:
            await asyncio.wait([self._active[record.id].ending])

    async def records(self) -> list[JobRecord]:
        return self._records()

    async def state(self, job_id: str) -> JobNews:
        return self._active_state(job_id) or self._ended.state(job_id)

    async def watch(self, job_ids: list[str], seconds: float) -> dict[str, JobNews]:
        """Answers as soon as one of the jobs has ended. Those that are forgotten are left out."""
        if all(job_id in self._active for job_id in job_ids):
            endings = [self._active[job_id].ending for job_id in job_ids]
            await asyncio.wait(endings, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        states = {job_id: self._active_state(job_id) or self._ended.awaited_state(job_id) for job_id in job_ids}
        return {job_id: state for job_id, state in states.items() if state}

    async def cancel(self, job_id: str) -> None:
        if job_id in self._active:
            self._active[job_id].job.cancel()

    async def drain(self) -> None:
        """Cancel every job, and take no more."""
        self._is_closing = True
        for job, _ in self._active.values():
            job.cancel(is_cluster_stopping=True)
        if endings := [ending for job, ending in self._active.values() if job.needs_workers]:
            await asyncio.wait(endings, timeout=DRAIN_SECONDS)

    async def has_other_view(self, view: str) -> bool:
        return any(member.profile and member.profile.view != view for member in await self._pool.settled())

    async def require_shared_files(self, paths: dict[str, str]) -> None:
        views = {member.profile.view: member for member in self._pool.members.values() if member.profile}
        await self._pool.require_shared_files(list(views.values()), paths)

    async def warm_up(self, device: str) -> list[tuple[str, list[str]]]:
        """Each worker's device and warnings, after a self-test there."""
        replies = await asyncio.gather(*(member.ask("warm_up", device) for member in await self._pool.settled()))
        for reply in replies:
            if reply.error:
                raise reply.error
        return [(reply.value, list(reply.notes.warnings.values())) for reply in replies]

    async def _handle(self, message: bytes) -> bytes:
        method, *arguments = Payload[Any](message).open()
        try:
            return Payload.of(await getattr(self, method)(*arguments)).data
        except ShardpressError as error:
            return Payload.of(error).data

    def _workers_wanted(self, target_duration: float | None = None) -> int:
        """An adaptive cluster sees only the bundles that are out, and no planning, so it must be told."""
        has_backlog = any(job.has_backlog for job, _ in self._active.values())
        ours = (
            max(len(self._pool.members) * (2 if has_backlog else 1), 1)
            if any(job.needs_workers for job, _ in self._active.values())
            else 0
        )
        return max(ours, int(self._scheduler.adaptive_target(target_duration)))

    def _active_state(self, job_id: str) -> JobNews | None:
        return (self._active[job_id].job.record, None) if job_id in self._active else None

    def _records(self) -> list[JobRecord]:
        """Oldest first."""
        records = self._ended.records() + [job.record for job, _ in self._active.values()]
        return sorted(records, key=lambda record: record.submitted)

    def _take_on(self, start: Callable[[], Driver | ClientJob]) -> JobRecord:
        if self._is_closing:
            raise ClusterError("the service is stopping")
        job = start()
        self._active[job.record.id] = _Active(job, asyncio.ensure_future(self._see_through(job)))
        return job.record

    async def _see_through(self, job: Driver | ClientJob) -> None:
        record, ending = await job.wait()
        self._event_log.note_status(record)
        del self._active[record.id]
        self._ended.add(record, ending)

    async def _tick(self) -> None:
        while True:
            self._worker_history.sample(self._pool.members.values())
            self._pool.submitter.forget_old_tasks()
            self._ended.expire()
            if self._active:
                self._scheduler.idle_since = None  # a job that plans or commits has no Dask task
            await asyncio.sleep(TICK_SECONDS)
