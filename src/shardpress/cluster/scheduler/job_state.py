"""A job's state on the scheduler: the workers that it uses, and what they have reported."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

from shardpress.cluster.messages import NO_WORKER, QUIET_WAIT_SECONDS, Payload, Reply, Request
from shardpress.cluster.scheduler.event_log import EventLog
from shardpress.cluster.scheduler.job_store import JobStore
from shardpress.cluster.scheduler.pool_worker import CrashCount, PoolWorker, WorkerLostError
from shardpress.cluster.scheduler.restarts import RestartState
from shardpress.cluster.scheduler.worker_pool import SAME_FILES, WorkerPool
from shardpress.cluster.worker.steps import Step
from shardpress.engine.context import RETRY_TOPIC, JobContext
from shardpress.engine.progress import RETRIES, STORED, Counts, add_counts
from shardpress.errors import ClusterError, DeviceError, StorageError
from shardpress.jobs.record import JobRecord
from shardpress.jobs.reports import Report
from shardpress.processes import this_process


class JobState:
    def __init__(
        self, request: Request, state: RestartState, pool: WorkerPool, event_log: EventLog, store: JobStore
    ) -> None:
        self.request, self.state, self.pool, self.event_log, self._store = request, state, pool, event_log, store
        self._is_durable = bool(store.path) and not state.obstacle
        self.id, self.device, self.plan = request.record.id, request.device, request.plan
        self.context = JobContext(self.id, seconds=request.seconds, logs=False)
        self.context.notes.driver = this_process()
        self.context.adopt(request.notes)
        self.finished_counts: Counts = {RETRIES: request.record.retries, **request.record.stage_seconds}
        self._saved_checkpoint = dict(request.notes.checkpoint)
        self._used: set[PoolWorker] = set()
        self._checked: set[tuple[PoolWorker, tuple[str, ...]]] = set()

    async def spec(self) -> Payload[str]:
        return Payload.of(await self._store.spec_of(self.id) or "")

    async def save(self, record: JobRecord, *, sync: bool) -> None:
        if self._store.path:
            await self._store.update([(record, dict(vars(self.state)))], sync=sync)

    async def save_checkpoint(self, more: dict[str, Any] | None = None) -> None:
        self.context.notes.checkpoint = checkpoint = self.context.notes.checkpoint | (more or {})
        if self._is_durable and checkpoint != self._saved_checkpoint:
            await self._store.save_checkpoint(self.id, dict(checkpoint))
            self._saved_checkpoint = dict(checkpoint)

    def without_waiting(self, saving: Awaitable[None]) -> None:
        """Save beside the work. If the store fails, so will the next save that the job waits for."""

        async def save() -> None:
            with suppress(StorageError):
                await saving

        self.pool.in_background(save())

    def with_report(self, report: Report) -> Report:
        """Take the figures of an attempt from before a restart for the job's own."""
        self.context.tracker.start(report.size)
        self.finished_counts[STORED] = getattr(report, "stored_size", 0)
        for warning in report.warnings:
            self.context.warn(warning)
        return report

    async def check_workers(self) -> None:
        """Wait for a worker, and raise unless the cluster is fit to start the job.

        So a worker of another build fails the jobs that start after it came, but not those that it finds running.
        """
        if self.request.refusal:
            raise self.request.refusal
        await self.pool.is_open.wait()
        await self.workers("auto")
        workers = await self.pool.registered()
        for worker in workers:
            if worker.mismatch:
                raise ClusterError(f"{worker} {worker.mismatch}")
        if self.device == "gpu" and all(worker.profile and not worker.uses_gpu("gpu") for worker in workers):
            raise DeviceError("no GPU is visible to any worker")

    async def workers(self, device: str | None = None) -> list[PoolWorker]:
        """Return the usable workers, once there are some."""
        patience = time.monotonic() + QUIET_WAIT_SECONDS
        while not (workers := self.pool.usable(device or self.device)):
            self.context.raise_if_stopped()
            if time.monotonic() > patience:
                self.context.warn(NO_WORKER)
            await self.pool.changed()
        self.context.notes.warnings.pop(NO_WORKER, None)
        return workers

    def warn_of_unfit_workers(self) -> None:
        for worker in self.pool.workers.values():
            if worker.problem and not worker.is_restarting:
                self.context.warn(f"{worker} was left out: it {worker.problem}")

    async def ask_for_step(self, worker: PoolWorker, step: Step) -> Reply:
        arguments = step, self.id, self.context.seconds, self.context.notes, self._is_durable
        return cast(Reply, await worker.ask("step", *arguments))

    async def _require_shared_files(self, worker: PoolWorker) -> None:
        """Check once that a worker with other mounts than the client's sees the job's files."""
        files = self.request.shared_files
        paths = (*files.present, *(files.made if self.plan else ()))
        if worker.profile and worker.profile.view != files.view and (worker, paths) not in self._checked:
            why = "it was there before the service restarted" if self.request.record.restarts else SAME_FILES
            await self.pool.require_shared_files([worker], {path: path for path in paths}, why)
            self._checked.add((worker, paths))

    async def attempt(self, worker: PoolWorker, start: Callable[[], Awaitable[Reply]], crashes: CrashCount) -> Any:
        """Run work on a worker, and return its value. After a `WorkerLostError`, the caller is to try again."""
        self._used.add(worker)
        await self._require_shared_files(worker)
        try:
            reply = await worker.work(start, crashes)
            await self.pool.raise_if_lost(worker, reply, was_cancelled=self.context.tracker.is_stopped)
        except WorkerLostError as loss:
            crashes.note(loss)
            if loss.had_begun:
                self.context.warn(f"trying again: {loss}", RETRY_TOPIC)
                self.event_log.note_retries(self.id, 1, [str(loss)])
                add_counts(self.finished_counts, {RETRIES: 1})
            raise
        self.context.adopt(reply.notes)
        self.event_log.note_retries(self.id, int(reply.counts.get(RETRIES, 0)), reply.notes.retries)
        add_counts(self.finished_counts, reply.counts)
        return reply.result()

    async def stop_workers(self) -> None:
        self.context.tracker.stop()
        await self.pool.stop(self.id, self._used)
