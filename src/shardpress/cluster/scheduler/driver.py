"""A job's life on the scheduler. It never touches storage: planning and committing are steps that a worker takes."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from shardpress.cluster.messages import Payload
from shardpress.cluster.scheduler.dispatch import Dispatch
from shardpress.cluster.scheduler.job_state import JobState
from shardpress.cluster.scheduler.pool_worker import CrashCount, WorkerLostError
from shardpress.cluster.scheduler.turns import Turns
from shardpress.cluster.scheduler.worker_pool import STOP_SECONDS
from shardpress.cluster.threads import in_thread
from shardpress.cluster.worker.steps import Step, abandon_plan, finish_plan, make_plan, plan_again, recover_job
from shardpress.display import one_line
from shardpress.engine.progress import DONE, STORED, add_counts
from shardpress.errors import CancelledError, ClusterError, PartialError, ShardpressError
from shardpress.jobs.endings import Ending
from shardpress.jobs.plan import FINISHING_SINCE, Plan, explains_better
from shardpress.jobs.record import JobRecord, JobStatus
from shardpress.jobs.reports import Report

logger = logging.getLogger(__name__)


class Driver:
    needs_workers = True

    def __init__(self, job: JobState, turns: Turns) -> None:
        self.job, self._request, self._dispatch = job, job.request, Dispatch(job)
        self.status: JobStatus = "queued"
        self._is_finishing = self._is_suspended = False
        self._may_have_committed = bool(job.context.notes.checkpoint.get("commit"))
        self._cancellation: ShardpressError = CancelledError("the job was cancelled")
        self._let_others_in: Callable[[], None] = lambda: None
        # It does not wait for the job's turn, since other jobs would take the job's shards for abandoned.
        has_started = job.state.has_started or (job.request.record.restarts and job.context.notes.checkpoint)
        self._recovery = asyncio.ensure_future(self._recover()) if has_started else None
        self._work = asyncio.ensure_future(self._run_in_turn(turns))

    @property
    def record(self) -> JobRecord:
        counts = dict(self.job.finished_counts)
        for more in self._dispatch.counts_in_flight():
            add_counts(counts, more)
        self.job.context.tracker.reach(counts)
        return self._request.record.updated(self.status, self.job.context)

    @property
    def has_backlog(self) -> bool:
        return self._dispatch.has_backlog

    def note_progress(self) -> bool:
        """Return whether the job has come farther than ever, so that it is worth saving."""
        if has_gained := self.status == "running" and self.job.state.note_progress(self.record.progress):
            self._let_others_in()
        return has_gained

    def cancel(self, reason: ShardpressError | None = None) -> None:
        self._cancellation = reason or self._cancellation
        if self._is_finishing:  # only the worker can know whether it is too late
            self.job.pool.in_background(self.job.stop_workers())
        else:
            self._work.cancel()

    def suspend(self) -> None:
        """Stop the work, and leave all that it has written for the service's next start."""
        self._is_suspended, self.status = True, "queued"
        self.cancel()

    async def wait(self) -> JobRecord | None:
        """Return the record once the job has ended, or None once it is suspended."""
        ending = await self._ending()
        if not isinstance(ending, Report):
            await self.job.stop_workers()
            if self._is_suspended and not (isinstance(ending, PartialError) and ending.report):
                return None
            ending = await self._abandon(self._cancellation if isinstance(ending, CancelledError) else ending)
        if isinstance(ending, CancelledError) and self._may_have_committed:
            ending = ClusterError("the job was stopped after a process was lost in its commit; run it again to finish")
        return self.record.ended(ending, self.job.context)

    async def _ending(self) -> Ending:
        """What the recovery finds counts at once, even for a job that is queued or has been cancelled."""
        if recovery := self._recovery:
            await asyncio.wait([self._work, recovery], return_when=asyncio.FIRST_COMPLETED)
            if not recovery.done():
                recovery.cancel()
            elif not (recovery.cancelled() or recovery.exception()) and (ending := recovery.result()):
                self._work.cancel()
                return ending
        await asyncio.wait([self._work])
        return self._cancellation if self._work.cancelled() else self._work.result()

    async def _run_in_turn(self, turns: Turns) -> Ending:
        try:
            if refusal := self._request.refusal:  # without waiting for its turn
                return (self._recovery and await self._recovery) or refusal
            async with turns.turn(alone=self.job.state.needs_isolation) as self._let_others_in:
                return (self._recovery and await self._recovery) or await self._run()
        except ShardpressError as error:
            return Payload.of(error).open()  # a traceback would keep the plan alive
        except Exception as error:
            logger.exception("job %s failed unexpectedly", self.job.id)
            return ClusterError(f"{type(error).__name__} on the scheduler, whose log has more: {one_line(error)}")

    async def _recover(self) -> Ending | None:
        """Return how the job has ended, if it had committed before the restart."""
        try:
            await self.job.pool.is_open.wait()
            report: Report | None = await self._step(partial(recover_job, await self.job.spec(), True))
        except ShardpressError as error:
            return error
        self._may_have_committed = False
        return report and self.job.with_report(report)

    async def _run(self) -> Report:
        job = self.job
        await job.check_workers()
        self.status, job.state.has_started = "running", True
        if self._request.record.restarts:  # it may be what crashes the machine, so its attempts must be counted
            await job.save(self.record, sync=True)
        else:
            job.without_waiting(job.save(self.record, sync=False))
        job.event_log.note_status(self.record)
        crashes = CrashCount()
        while (report := await self._plan_and_run(crashes)) is None:
            job.plan, self._is_finishing = None, False
            job.finished_counts.update({DONE: 0, STORED: 0})
        return report

    async def _plan_and_run(self, crashes: CrashCount) -> Report | None:
        """Return None if the job must be planned anew, since a worker was lost in a step that cannot be repeated."""
        job, planner = self.job, self._request.planner
        if job.plan is None:
            job.plan = await self._step(
                partial(make_plan, planner) if planner else partial(plan_again, await job.spec())
            )
            job.without_waiting(job.save_checkpoint())
        plan: Plan = await in_thread(job.plan.open)
        job.context.tracker.start(plan.nbytes)
        while True:
            results = await self._dispatch.run(plan)
            job.warn_of_unfit_workers()
            if not plan.can_finish_twice:
                await job.save_checkpoint(
                    {FINISHING_SINCE: job.context.notes.checkpoint.get(FINISHING_SINCE) or time.time()}
                )
            self._is_finishing = True
            finish = partial(finish_plan, job.plan, results)
            outcome = await self._step(finish, None if plan.can_finish_twice else crashes)
            if outcome is None or isinstance(outcome, Report):
                return outcome
            job.plan, self._is_finishing, self._may_have_committed = outcome, False, False
            job.context.raise_if_stopped()
            plan = await in_thread(outcome.open)
            job.context.tracker.extend(plan.nbytes)

    async def _step(self, step: Step, crashes_of_job: CrashCount | None = None) -> Any:
        """Have a worker take the step, and another if that one is lost.

        With `crashes_of_job` the step cannot be repeated, and gives None if it had begun on a worker that is lost.
        """
        job, crashes = self.job, crashes_of_job or CrashCount()
        while True:
            job.context.raise_if_stopped()
            # Python's work would slow the lanes that feed a GPU, so a CPU worker is better.
            worker = min(await job.workers("auto"), key=lambda worker: worker.uses_gpu("auto"))
            try:
                return await job.attempt(worker, partial(job.ask_for_step, worker, step), crashes)
            except WorkerLostError as loss:
                self._may_have_committed |= loss.had_begun and self._is_finishing
                if loss.had_begun and crashes_of_job:
                    return None

    async def _abandon(self, ending: BaseException) -> Ending:
        """Have a worker clean up after a failure. Return the job's error, unless the worker knows better."""
        job = self.job
        workers = [worker for worker in job.pool.workers.values() if worker.lanes("auto")]
        if not workers or not (job.plan or self._recovery):
            return ending
        with suppress(TimeoutError, WorkerLostError, ShardpressError):
            step = partial(abandon_plan, job.plan) if job.plan else partial(recover_job, await job.spec(), False)
            reply = await asyncio.wait_for(job.ask_for_step(workers[0], step), STOP_SECONDS)
            if reply.value:
                return job.with_report(reply.value)
            if reply.error and (explains_better(reply.error, ending) or getattr(reply.error, "report", None)):
                return reply.error
            self._may_have_committed &= bool(job.plan or reply.error)
        return ending
