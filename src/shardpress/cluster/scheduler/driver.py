"""A job's life on the scheduler. It never touches storage: planning and committing are steps that a worker takes."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import Any

from shardpress.cluster.messages import Payload, Reply, Request
from shardpress.cluster.scheduler.dispatch import Dispatch
from shardpress.cluster.scheduler.event_log import EventLog
from shardpress.cluster.scheduler.job_state import JobState
from shardpress.cluster.scheduler.pool_worker import CrashCount, Member, WorkerLostError
from shardpress.cluster.scheduler.worker_pool import STOP_SECONDS, WorkerPool
from shardpress.cluster.threads import in_thread
from shardpress.cluster.worker.steps import Step, abandon_plan, finish_plan, make_plan
from shardpress.display import one_line
from shardpress.engine.progress import add_counts
from shardpress.errors import CancelledError, ClusterError, ShardpressError
from shardpress.jobs.plan import Plan, explains_better
from shardpress.jobs.record import Ending, JobRecord, JobStatus
from shardpress.jobs.reports import Report

logger = logging.getLogger(__name__)


class Driver:
    needs_workers = True

    def __init__(self, request: Request, pool: WorkerPool, event_log: EventLog, turn: asyncio.Semaphore) -> None:
        self._request, self._event_log = request, event_log
        self._job = JobState(request, pool, event_log)
        self._dispatch = Dispatch(self._job)
        self._status: JobStatus = "queued"
        self._plan = request.plan
        self._is_finishing = self._may_have_committed = False
        self._cancellation = CancelledError("the job was cancelled")
        self._work = asyncio.ensure_future(self._carry_out(turn))

    @property
    def record(self) -> JobRecord:
        counts = dict(self._job.finished_counts)
        for more in self._dispatch.counts_in_flight():
            add_counts(counts, more)
        self._job.context.tracker.reach(counts)
        return self._request.record.updated(self._status, self._job.context)

    @property
    def has_backlog(self) -> bool:
        return self._dispatch.has_backlog

    def cancel(self, *, is_cluster_stopping: bool = False) -> None:
        if is_cluster_stopping:
            self._cancellation = CancelledError("the cluster was stopped; run the job again to resume it")
        if self._is_finishing:  # only the worker can know whether it is too late
            self._job.pool.in_background(self._job.stop_workers())
        else:
            self._work.cancel()

    async def wait(self) -> tuple[JobRecord, Ending]:
        await asyncio.wait([self._work])
        ending = self._cancellation if self._work.cancelled() else self._work.result()
        if isinstance(ending, CancelledError) and self._may_have_committed:
            ending = ClusterError("the job was stopped after a worker was lost in its commit; run it again to finish")
        if not isinstance(ending, Report):
            await self._job.stop_workers()
            ending = await self._abandon(ending)
        return self.record.ended(ending, self._job.context), ending

    async def _carry_out(self, turn: asyncio.Semaphore) -> Ending:
        try:
            if self._request.refusal:  # without waiting for its turn
                return self._request.refusal
            async with turn:
                return await self._run()
        except ShardpressError as error:
            return Payload.of(error).open()  # a traceback would keep the plan in the history
        except Exception as error:
            logger.exception("job %s failed unexpectedly", self._job.id)
            return ClusterError(f"{type(error).__name__} on the scheduler, whose log has more: {one_line(error)}")

    async def _run(self) -> Report:
        job = self._job
        await job.check_workers()
        self._status = "running"
        self._event_log.note_status(self.record)
        if self._plan is None:
            assert self._request.planner
            self._plan = await self._step(partial(make_plan, self._request.planner))
        plan: Plan = await in_thread(self._plan.open)
        job.context.tracker.start(plan.nbytes)
        results = await self._dispatch.run(plan)
        job.warn_of_idlers()
        self._is_finishing = True
        report: Report = await self._step(partial(finish_plan, self._plan, results), plan.can_finish_twice)
        return report

    async def _step(self, step: Step, is_repeatable: bool = True) -> Any:
        job, crashes = self._job, CrashCount()
        while True:
            job.context.raise_if_stopped()
            # Python's work would slow the lanes that feed a GPU, so a CPU worker is better.
            member = min(await job.workers("auto"), key=lambda member: member.uses_gpu("auto"))
            try:
                return await job.attempt(member, partial(self._ask, member, step), crashes)
            except WorkerLostError as loss:
                self._may_have_committed |= loss.had_begun and self._is_finishing
                if loss.had_begun and not is_repeatable:
                    raise ClusterError(f"{loss} while it put files in place; run it again with --overwrite") from None

    async def _ask(self, member: Member, step: Step) -> Reply:
        job = self._job
        await job.require_shared_files(member, job.shared_files.made if self._plan else ())
        reply: Reply = await member.ask("step", step, job.id, job.context.seconds, job.context.notes)
        return reply

    async def _abandon(self, ending: BaseException) -> BaseException:
        """The plan may know a better explanation."""
        if self._plan is not None and (members := [m for m in self._job.pool.members.values() if m.lanes("auto")]):
            step = partial(abandon_plan, self._plan)
            with suppress(TimeoutError, WorkerLostError):
                question = members[0].ask("step", step, self._job.id, 0.0, self._job.context.notes)
                reply: Reply = await asyncio.wait_for(question, STOP_SECONDS)
                if reply.error and explains_better(reply.error, ending):
                    return reply.error
        return ending
