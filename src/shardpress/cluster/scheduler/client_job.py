"""A job that its client drives, which holds its data or its Dask graph. The scheduler lists it, and can cancel it."""

import asyncio
import dataclasses
import time

from shardpress.cluster.scheduler.job_state import JobState
from shardpress.errors import CancelledError, ClusterError, ShardpressError
from shardpress.jobs.record import JobRecord, JobStatus

SILENCE_SECONDS = 120.0
CHECK_SECONDS = 1.0


class ClientJob:
    has_backlog = False  # Dask sees all of its tasks

    def __init__(self, job: JobState) -> None:
        self.record, self.needs_workers, self.job = job.request.record, job.request.needs_workers, job
        self._reason_to_stop: ShardpressError | None = None
        self._last_report = time.monotonic()
        self.end: asyncio.Future[JobRecord] = asyncio.get_running_loop().create_future()
        self._check = asyncio.ensure_future(self._check_workers())

    @property
    def status(self) -> JobStatus:
        return self.record.status

    def cancel(self, reason: ShardpressError | None = None) -> None:
        self._reason_to_stop = reason or CancelledError("the job was cancelled")

    async def report(self, record: JobRecord, seconds: float) -> bool:
        """Take the client's progress, and return whether the job may run. Raise the reason if it must stop.

        It waits up to `seconds` for the workers to be found fit.
        """
        self.record, self._last_report = record, time.monotonic()
        await asyncio.wait([self._check], timeout=seconds)
        if self._reason_to_stop:
            raise self._reason_to_stop
        return self._check.done()

    async def wait(self) -> JobRecord:
        while not self.end.done() and time.monotonic() < self._last_report + SILENCE_SECONDS:
            await asyncio.wait([self.end], timeout=CHECK_SECONDS)
        self._check.cancel()
        gone = self.record.failed(ClusterError("its client, which held the data, has gone"))
        return self.end.result() if self.end.done() else gone

    async def _check_workers(self) -> None:
        try:
            if self.needs_workers:
                await self.job.check_workers()
            self.job.event_log.note_status(dataclasses.replace(self.record, status="running"))
        except ShardpressError as error:
            self._reason_to_stop = error
