"""A client's side of the scheduler's plugin: submitting jobs, and following them, also across a service's restart."""

import dataclasses
import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from shardpress.cluster.client.connection import LOST, WATCH_SECONDS, Connection
from shardpress.cluster.messages import Request
from shardpress.errors import ClusterError, JobNotFoundError, ShardpressError, StorageError, UsageError
from shardpress.jobs.handle import AWAITED_AT_EXIT, Handle
from shardpress.jobs.record import JobRecord

logger = logging.getLogger("shardpress")

FRESH_SECONDS = 1.0
RESTART_SECONDS = 600.0  # how long the caller that has submitted a job waits for its service to come back
OWN_FILES = ("/dev/stdin", "/dev/fd/", "/proc/self/")

Reconnect = Callable[[str], Connection]
"""Connects anew to the service that has the given scheduler file, or raises."""


class ClusterJob(Handle):
    """A job that the scheduler drives. Without a request, it is one that the scheduler has already."""

    _is_daemon = True  # a scheduler that is slow to take the job must not hold up an exit

    def __init__(self, link: "Link", record: JobRecord, request: Request | None = None, detach: bool = False) -> None:
        super().__init__(record)
        self._link, self._request, self._is_detached = link, request, detach
        self.patience, self.wants_to_stop = RESTART_SECONDS if request else math.inf, False
        self._warned: set[str] = set()

    def fresh_record(self) -> JobRecord:
        if not self.ended.is_set():
            with suppress(ShardpressError):  # the watcher will say so
                for record in self._link.watch([self.record.id], 0, FRESH_SECONDS):
                    if not record.has_ended:
                        return record
                self.ended.wait(FRESH_SECONDS)  # so that a job that says it is done has its result
        return self.record

    def ask_to_stop(self) -> None:
        self.wants_to_stop = True
        with suppress(ClusterError):  # the watcher will say so
            self._link.connection.ask_any_release("cancel", self.record.id)

    def apply(self, record: JobRecord) -> None:
        for warning in record.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                logger.warning("%s", warning)
        if record.has_ended:
            self.end(record)
        else:
            self._record = record

    def give_up(self, reason: str) -> None:
        self.end(self.record.failed(ClusterError(reason)))

    def _launch(self) -> None:
        assert self._request
        self._link.submit(self._request, self._confirm)
        self._request = None
        self._link.follow(self)
        if not self._is_detached:
            AWAITED_AT_EXIT.add(self)
        if self.context.tracker.is_stopped:  # its caller may not have stayed to see it stopped
            self.ask_to_stop()


class Link:
    """A client's jobs on a scheduler. One thread follows all of them."""

    def __init__(self, connection: Connection | None, reconnect: Reconnect, scheduler_file: str | None = None) -> None:
        """Without a connection, it is for the service of `scheduler_file`, which is down."""
        self._given = self._current = connection
        self._reconnect, self._scheduler_file = reconnect, scheduler_file
        self._lock = threading.Lock()
        self._followed: list[ClusterJob] = []

    @property
    def connection(self) -> Connection:
        if self._given and self._current and self._current.is_closed and not self._given.is_closed:
            self._current = self._given  # Dask has reconnected it, and a further restart has cost us our own
        if not (connection := self._current):
            raise ClusterError("the service is down")
        return connection

    def ask(self, method: str, *arguments: object) -> Any:
        return self.connection.ask(method, *arguments)

    def watch(self, job_ids: list[str], seconds: float, patience: float = math.inf) -> list[JobRecord]:
        answers = self.connection.ask_any_release("watch", job_ids, seconds, [], patience=patience)
        return list(map(JobRecord.load, answers))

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
        try:
            self.ask("submit", request)
        except ClusterError as error:
            if not (request.spec and str(error).startswith(LOST) and self._service_file()):
                raise
            raise ClusterError(f"{error}; if `shardpress jobs` lists {request.record.id}, the job was taken") from error

    def state(self, job_id: str) -> JobRecord:
        for record in self.watch([job_id], 0):
            return record
        history = self.connection.about["history"]
        raise JobNotFoundError(f"the cluster has no job {job_id!r}; it remembers the last {history}")

    def find(self, job_id: str) -> ClusterJob:
        return self.attach(self.state(job_id))

    def attach(self, record: JobRecord) -> ClusterJob:
        job = ClusterJob(self, record)
        job.apply(record)
        if not job.ended.is_set():
            self.follow(job)
        return job

    def follow(self, job: ClusterJob) -> None:
        with self._lock:
            self._followed.append(job)
            if len(self._followed) == 1:
                threading.Thread(target=self._watch, name="shardpress-watcher", daemon=True).start()

    def _service_file(self) -> str | None:
        return self._scheduler_file or (self._current.about.get("scheduler_file") if self._current else None)

    def _watch(self) -> None:
        jobs = self._followed.copy()
        while jobs:
            self._refresh(jobs)
            with self._lock:
                self._followed = [job for job in self._followed if not job.ended.is_set()]
                jobs = self._followed.copy()

    def _refresh(self, jobs: list[ClusterJob]) -> None:
        known = {job.record.id: job.record for job in jobs}
        queued = [job_id for job_id, record in known.items() if record.status == "queued"]
        try:
            answers = self.connection.ask_any_release("watch", list(known), WATCH_SECONDS, queued)
            found = [known[answer] if isinstance(answer, str) else JobRecord.load(answer) for answer in answers]
        except Exception as error:
            self._outlast(error, jobs)
            return
        records = {record.id: record for record in found}
        for job in jobs:
            if (job_id := job.record.id) in records:
                job.apply(records[job_id])
            else:
                job.end(job.record.failed(JobNotFoundError(f"the cluster has forgotten job {job_id}")))

    def _outlast(self, loss: Exception, jobs: list[ClusterJob]) -> None:
        """Wait for the service to come back, and give up on the jobs that cannot wait for that."""
        scheduler_file, lost, since, has_warned = self._service_file(), self._current, time.monotonic(), False
        while scheduler_file and (jobs := [job for job in self._followed if not job.ended.is_set()]):
            if found := self._try_reconnecting(scheduler_file):
                if (
                    lost
                    and lost is self._given
                    and lost.about["start_id"] == found.about["start_id"]
                    and lost.is_closed
                ):
                    found.close()  # the service has been there all along, so the caller has closed its client
                    break
                self._current = found
                if lost and lost is not self._given:
                    lost.close()
                for job in jobs:
                    if job.wants_to_stop:
                        job.ask_to_stop()
                return
            if not has_warned:
                logger.warning("the service is down; waiting for it, since its jobs go on when it is back")
                has_warned = True
            for job in jobs:
                if job.wants_to_stop:
                    cure = f"once it is back, run `shardpress cancel {job.record.id}`"
                    job.give_up(f"the service is down, so the job may not have been cancelled; {cure}")
                elif time.monotonic() > since + job.patience:
                    cure = f"`shardpress jobs {job.record.id} --wait` follows it"
                    job.give_up(f"{loss}; the job goes on when the service is back, and {cure}")
            time.sleep(WATCH_SECONDS)
        for job in jobs:
            job.give_up(f"{loss}; if the cluster lives, job {job.record.id} goes on there")

    def _try_reconnecting(self, scheduler_file: str) -> Connection | None:
        found = None
        try:
            found = self._reconnect(scheduler_file)
            found.ask_any_release("about")
        except ShardpressError:
            if found:
                found.close()
            return None
        return found
