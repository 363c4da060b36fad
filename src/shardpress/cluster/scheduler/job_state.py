"""One job's dealings with the pool: finding workers, and taking in what they answer."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

from shardpress.cluster.messages import Reply, Request
from shardpress.cluster.scheduler.event_log import EventLog
from shardpress.cluster.scheduler.pool_worker import CrashCount, Member, WorkerLostError
from shardpress.cluster.scheduler.worker_pool import WorkerPool
from shardpress.engine.context import RETRY_TOPIC, JobContext
from shardpress.engine.progress import RETRIES, Counts, add_counts
from shardpress.errors import ClusterError, DeviceError

QUIET_WAIT_SECONDS = 5.0
NO_WORKER = "the Dask cluster has no worker for this job, which waits for one to join"


class JobState:
    def __init__(self, request: Request, pool: WorkerPool, event_log: EventLog) -> None:
        self.id, self.kind, self.device = request.record.id, request.record.kind, request.device
        self.pool, self.shared_files = pool, request.shared_files
        self.context = JobContext(self.id, seconds=request.seconds, logs=False)
        self.context.adopt(request.notes)
        self.finished_counts: Counts = {}
        self._event_log, self._refusal = event_log, request.refusal
        self._employed: set[Member] = set()
        self._checked: set[tuple[Member, bool]] = set()

    async def check_workers(self) -> None:
        """A worker that does not fit fails the jobs that start after it came, but not those that it finds running."""
        if self._refusal:
            raise self._refusal
        await self.workers("auto")
        members = await self.pool.settled()
        for member in members:
            if member.mismatch:
                raise ClusterError(f"{member} {member.mismatch}")
        if self.device == "gpu" and all(member.profile and not member.uses_gpu("gpu") for member in members):
            raise DeviceError("no GPU is visible to any worker")

    async def workers(self, device: str | None = None) -> list[Member]:
        """Waits until there are some."""
        patience = time.monotonic() + QUIET_WAIT_SECONDS
        while not (members := self.pool.usable(device or self.device)):
            self.context.raise_if_stopped()
            if time.monotonic() > patience:
                self.context.warn(NO_WORKER)
            await self.pool.changed()
        return members

    def warn_of_idlers(self) -> None:
        for member in self.pool.members.values():
            if member.problem and not member.is_restarting:
                self.context.warn(f"{member} was left out: it {member.problem}")

    async def require_shared_files(self, member: Member, made: tuple[str, ...]) -> None:
        if (
            member.profile
            and member.profile.view != self.shared_files.view
            and (member, bool(made)) not in self._checked
        ):
            await self.pool.require_shared_files([member], {path: path for path in (*self.shared_files.present, *made)})
            self._checked.add((member, bool(made)))

    async def attempt(self, member: Member, start: Callable[[], Awaitable[Reply]], crashes: CrashCount) -> Any:
        """Returns the value, or raises the error. After a `WorkerLostError` the work is to be tried again."""
        self._employed.add(member)
        try:
            reply = await member.work(start, crashes)
            await self.pool.raise_if_lost(member, reply, was_cancelled=self.context.tracker.is_stopped)
        except WorkerLostError as loss:
            crashes.note(loss)
            if loss.had_begun:
                self.context.warn(f"trying again: {loss}", RETRY_TOPIC)
                self._event_log.note_retries(self.id, 1, [str(loss)])
                add_counts(self.finished_counts, {RETRIES: 1})
            raise
        self.context.adopt(reply.notes)
        self._event_log.note_retries(self.id, int(reply.counts.get(RETRIES, 0)), reply.notes.retries)
        add_counts(self.finished_counts, reply.counts)
        if reply.error:
            raise reply.error
        return reply.value

    async def stop_workers(self) -> None:
        self.context.tracker.stop()
        await self.pool.stop(self.id, self._employed)
