"""A job that its client drives, which holds its data or its Dask graph. The scheduler lists it, and can cancel it."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable

from shardpress.cluster.scheduler.event_log import EventLog
from shardpress.errors import CancelledError, ClusterError, ShardpressError
from shardpress.jobs.record import Ending, JobRecord

SILENCE_SECONDS = 120.0
CHECK_SECONDS = 1.0

Verdict = bool | ShardpressError
"""Whether the workers have been found fit, or why the job must stop."""


class ClientJob:
    has_backlog = False  # Dask sees all of its tasks

    def __init__(self, record: JobRecord, check: Callable[[], Awaitable[None]] | None, event_log: EventLog) -> None:
        """`check` raises unless the workers are fit for the job. Without it, the job runs in its client."""
        self.record, self.needs_workers = record, check is not None
        self._check, self._event_log = check, event_log
        self._verdict: Verdict = False
        self._heard = time.monotonic()
        self._ending: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()

    def cancel(self, *, is_cluster_stopping: bool = False) -> None:
        if self.needs_workers or not is_cluster_stopping:
            self._verdict = CancelledError(
                "the cluster was stopped" if is_cluster_stopping else "the job was cancelled"
            )

    def hear(self, record: JobRecord, ending: Ending | None) -> Verdict:
        self._heard = time.monotonic()
        if not self._ending.done():
            self.record = record
            if ending is not None:
                self._ending.set_result(ending)
        return self._verdict

    async def wait(self) -> tuple[JobRecord, Ending]:
        check = asyncio.ensure_future(self._check_workers())
        while not self._ending.done() and time.monotonic() < self._heard + SILENCE_SECONDS:
            await asyncio.wait([self._ending], timeout=CHECK_SECONDS)
        check.cancel()
        if self._ending.done():
            return self.record, self._ending.result()
        error = ClusterError("its client, which held the data, has gone")
        return self.record.failed(error), error

    async def _check_workers(self) -> None:
        try:
            if self._check:
                await self._check()
            self._verdict = self._verdict or True
            self._event_log.note_status(dataclasses.replace(self.record, status="running"))
        except ShardpressError as error:
            self._verdict = error
