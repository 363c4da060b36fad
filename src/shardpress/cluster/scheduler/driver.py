"""A job's life on the scheduler. It never touches storage: planning and committing are steps that a worker takes."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import Any

from shardpress.cluster.messages import Payload
from shardpress.cluster.scheduler.dispatch import Dispatch
from shardpress.cluster.scheduler.job_state import JobState
from shardpress.cluster.scheduler.pool_worker import CrashCount, WorkerLostError
from shardpress.cluster.scheduler.worker_pool import STOP_SECONDS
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

    def __init__(self, job: JobState, turn: asyncio.Semaphore) -> None:
        self._job, self._request, self._dispatch = job, job.request, Dispatch(job)
        self._status: JobStatus = "queued"
        self._is_finishing = self._may_have_committed = False
        self._cancellation = CancelledError("the job was cancelled")
        self._work = asyncio.ensure_future(self._run_in_turn(turn))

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

    async def wait(self) -> JobRecord:
        await asyncio.wait([self._work])
        ending = self._cancellation if self._work.cancelled() else self._work.result()
        if isinstance(ending, CancelledError) and self._may_have_committed:
            ending = ClusterError("the job was stopped after a worker was lost in its commit; run it again to finish")
        if not isinstance(ending, Report):
            await self._job.stop_workers()
            ending = await self._abandon(ending)
        return self.record.ended(ending, self._job.context)

    async def _run_in_turn(self, turn: asyncio.Semaphore) -> Ending:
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
        job.event_log.note_status(self.record)
        if job.plan is None:
            assert self._request.planner
            job.plan = await self._step(partial(make_plan, self._request.planner))
        plan: Plan = await in_thread(job.plan.open)
        job.context.tracker.start(plan.nbytes)
        while True:
            results = await self._dispatch.run(plan)
            job.warn_of_unfit_workers()
            self._is_finishing = True
            outcome = await self._step(partial(finish_plan, job.plan, results), plan.can_finish_twice)
            if isinstance(outcome, Report):
                return outcome
            job.plan, self._is_finishing, self._may_have_committed = outcome, False, False
            job.context.raise_if_stopped()
            plan = await in_thread(outcome.open)
            job.context.tracker.extend(plan.nbytes)

    async def _step(self, step: Step, is_repeatable: bool = True) -> Any:
        """Have a worker take the step, and another if that one is lost."""
        job, crashes = self._job, CrashCount()
        while True:
            job.context.raise_if_stopped()
            # Python's work would slow the lanes that feed a GPU, so a CPU worker is better.
            worker = min(await job.workers("auto"), key=lambda worker: worker.uses_gpu("auto"))
            try:
                return await job.attempt(worker, partial(job.ask_for_step, worker, step), crashes)
            except WorkerLostError as loss:
                self._may_have_committed |= loss.had_begun and self._is_finishing
                if loss.had_begun and not is_repeatable:
                    raise ClusterError(f"{loss} while it put files in place; run it again with --overwrite") from None

    async def _abandon(self, ending: BaseException) -> BaseException:
        """Have a worker clean up after a failure. Return the job's error, or the plan's if it explains more."""
        job = self._job
        if job.plan is not None and (workers := [w for w in job.pool.workers.values() if w.lanes("auto")]):
            with suppress(TimeoutError, WorkerLostError):
                question = job.ask_for_step(workers[0], partial(abandon_plan, job.plan))
                reply = await asyncio.wait_for(question, STOP_SECONDS)
                if reply.error and explains_better(reply.error, ending):
                    return reply.error
        return ending
