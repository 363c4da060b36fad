"""A client's side of the scheduler's plugin: submitting jobs, and following them."""

import concurrent.futures
import dataclasses
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, SchedulerPlugin

from shardpress.cluster import dask_internals
from shardpress.cluster.identity import find_mismatch
from shardpress.cluster.messages import HANDLER, Payload, Request
from shardpress.display import one_line
from shardpress.errors import ClusterError, JobNotFoundError, ShardpressError, StorageError, UsageError
from shardpress.jobs.handle import AWAITED_AT_EXIT, Handle
from shardpress.jobs.record import JobRecord

logger = logging.getLogger("shardpress")

WATCH_SECONDS = 0.25
FRESH_SECONDS = 1.0
LOST = "lost the Dask cluster"
OWN_FILES = ("/dev/stdin", "/dev/fd/", "/proc/self/")


class ClusterJob(Handle):
    """A job that the scheduler drives. Without a request, it is one that the scheduler has already."""

    _is_daemon = True  # a scheduler that is slow to take the job must not hold up an exit

    def __init__(self, link: "Link", record: JobRecord, request: Request | None = None, detach: bool = False) -> None:
        super().__init__(record)
        self._link, self._request, self._is_detached = link, request, detach

    def fresh_record(self) -> JobRecord:
        if not self.ended.is_set():
            with suppress(ShardpressError):  # the watcher will say so
                record: JobRecord = self._link.ask("state", self.record.id, patience=FRESH_SECONDS)
                if not record.has_ended:
                    return record
                self.ended.wait(FRESH_SECONDS)  # so that a job that says it is done has its result
        return self.record

    def ask_to_stop(self) -> None:
        with suppress(ClusterError):  # the watcher will say so
            self._link.ask("cancel", self.record.id)

    def apply(self, record: JobRecord) -> None:
        for warning in record.warnings[len(self._record.warnings) :]:
            logger.warning("%s", warning)
        if record.has_ended:
            self.end(record)
        else:
            self._record = record

    def _launch(self) -> None:
        assert self._request
        self._link.submit(self._request, self._confirm)
        self._link.follow(self)
        if not self._is_detached:
            AWAITED_AT_EXIT.add(self)
        if self.context.tracker.is_stopped:  # its caller may not have stayed to see it stopped
            self.ask_to_stop()


class Link:
    """A client's connection to the scheduler's plugin. One thread follows all of its jobs."""

    def __init__(self, client: Client, make_plugin: Callable[[], SchedulerPlugin]) -> None:
        self._client: Any = client
        self._make_plugin, self._is_installed = make_plugin, False
        self._lock = threading.Lock()
        self._followed: list[ClusterJob] = []

    def ask(self, method: str, *arguments: object, patience: float = math.inf) -> Any:
        """Call a method of the scheduler's plugin. Give up after `patience` seconds, or if the client is closed."""
        message, deadline = Payload.of((method, *arguments)).data, time.monotonic() + patience
        self._require_running()
        with explained(LOST):
            asking = dask_internals.run_on_loop(self._client, self._send(message))
            while not concurrent.futures.wait([asking], WATCH_SECONDS).done:
                self._require_running()
                if time.monotonic() > deadline:
                    raise ClusterError("the scheduler does not answer")
            answer = Payload[Any](asking.result()).open()
        if isinstance(answer, ShardpressError):
            raise answer
        return answer

    def submit(self, request: Request, confirm: Callable[[], None]) -> None:
        """Send the request, with a refusal if some worker does not have the client's files.

        `confirm` raises if the job is no longer wanted, as when the scheduler has been slow to answer.
        """
        if own := [path for path in request.shared_files.present if path.startswith(OWN_FILES)]:
            raise UsageError(f"{own[0]!r} is this process's own, so no worker can read it")
        try:
            if self.ask("has_other_view", request.shared_files.view):
                confirm()
                with request.shared_files.probes() as paths:
                    self.ask("require_shared_files", paths)
        except StorageError as error:
            request = dataclasses.replace(request, refusal=error)
        confirm()
        self.ask("submit", request)

    def find(self, job_id: str) -> ClusterJob:
        record = self.ask("state", job_id)
        job = ClusterJob(self, dataclasses.replace(record, warnings=()))  # so that they are logged here too
        job.apply(record)
        if not job.ended.is_set():
            self.follow(job)
        return job

    def follow(self, job: ClusterJob) -> None:
        with self._lock:
            self._followed.append(job)
            if len(self._followed) == 1:
                threading.Thread(target=self._watch, name="shardpress-watcher", daemon=True).start()

    def _watch(self) -> None:
        jobs = self._followed.copy()
        while jobs:
            self._refresh(jobs)
            with self._lock:
                self._followed = [job for job in self._followed if not job.ended.is_set()]
                jobs = self._followed.copy()

    def _refresh(self, jobs: list[ClusterJob]) -> None:
        try:
            records, lost = self.ask("watch", [job.record.id for job in jobs], WATCH_SECONDS), None
        except Exception as error:
            records, lost = {}, error
        for job in jobs:
            if (job_id := job.record.id) in records:
                job.apply(records[job_id])
            elif lost:
                job.end(job.record.failed(ClusterError(f"{lost}; if the cluster lives, job {job_id} goes on there")))
            else:
                job.end(job.record.failed(JobNotFoundError(f"the cluster has forgotten job {job_id}")))

    async def _send(self, message: bytes) -> Any:
        """Send a message, but first install the plugin if this is the first one, or if the scheduler has restarted."""
        if self._is_installed and (answer := await dask_internals.call_scheduler(self._client, HANDLER, message)):
            return answer
        if mismatch := await find_mismatch(self._client.run_on_scheduler):
            cure = "restart the service or cluster with the shardpress that this client has"
            raise ClusterError(f"the scheduler {mismatch}; {cure}")
        await self._client.register_plugin(self._make_plugin())
        self._is_installed = True
        return await dask_internals.call_scheduler(self._client, HANDLER, message)

    def _require_running(self) -> None:
        if (status := dask_internals.client_status(self._client)) != "running":
            raise ClusterError(f"{LOST}: the client is {status}")


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turn whatever Dask raises into a `ClusterError` that starts with `failure`."""
    try:
        yield
    except ShardpressError:
        raise
    except Exception as error:
        raise ClusterError(f"{failure}: {one_line(error)}") from error
