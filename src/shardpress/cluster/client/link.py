"""A client's side of the scheduler's plugin: submitting jobs, and following them."""

import asyncio
import concurrent.futures
import dataclasses
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from tempfile import NamedTemporaryFile
from typing import Any

from distributed import Client

from shardpress.cluster.connect import explained
from shardpress.cluster.identity import find_mismatch
from shardpress.cluster.messages import NAME, JobNews, Payload, Request, SharedFiles
from shardpress.cluster.scheduler.plugin import JobBoard
from shardpress.errors import ClusterError, JobNotFoundError, ShardpressError, StorageError
from shardpress.jobs.handle import Handle
from shardpress.jobs.record import JobRecord
from shardpress.storage.paths import up_to_existing

logger = logging.getLogger("shardpress")

WATCH_SECONDS = 0.25
FRESH_SECONDS = 1.0
LOST = "lost the Dask cluster"

_links_lock = threading.Lock()


class ClusterJob(Handle):
    def __init__(self, link: "Link", record: JobRecord) -> None:
        super().__init__(record)
        self._link = link

    def fresh_record(self) -> JobRecord:
        if not self.ended.is_set():
            with suppress(ShardpressError):  # the watcher will say so
                state: JobNews = self._link.ask("state", self.record.id, patience=FRESH_SECONDS)
                if not state[0].has_ended:
                    return state[0]
                self.ended.wait(FRESH_SECONDS)  # so that a job that says it is done has its result
        return self.record

    def ask_to_stop(self) -> None:
        with suppress(ClusterError):  # the watcher will say so
            self._link.ask("cancel", self.record.id)

    def hear(self, state: JobNews) -> None:
        record, ending = state
        for warning in record.warnings[len(self._record.warnings) :]:
            logger.warning("%s", warning)
        if ending is None:
            self._record = record
        else:
            self.end(record, ending)

    def lose(self, error: ShardpressError) -> None:
        self.end(self._record.failed(error), error)


class Link:
    """One for each client. One thread follows all of its jobs."""

    def __init__(self, client: Client) -> None:
        self._client: Any = client
        self._lock = threading.Lock()
        self._followed: list[ClusterJob] = []
        self._mismatch: str | None = None
        self._call(self._install())

    @staticmethod
    def of(client: Client) -> "Link":
        with _links_lock:
            if NAME not in client.extensions:
                client.extensions[NAME] = Link(client)
            link: Link = client.extensions[NAME]
            return link

    def ask(self, method: str, *arguments: object, patience: float = math.inf) -> Any:
        """Call a method of the scheduler's plugin."""
        answer = Payload[Any](self._call(self._send(Payload.of((method, *arguments))), patience)).open()
        if isinstance(answer, ShardpressError):
            raise answer
        return answer

    def submit(self, request: Request, confirm: Callable[[], None]) -> ClusterJob:
        return self._follow(ClusterJob(self, self.ask("submit", self.vetted(request, confirm))))

    def vetted(self, request: Request, confirm: Callable[[], None]) -> Request:
        """`confirm` raises if the job is no longer wanted, as when the scheduler has been slow to answer."""
        if self._mismatch:
            self._call(self._install())
            self._refuse_mismatch()
        try:
            if self.ask("has_other_view", request.shared_files.view):
                confirm()
                with _marked(request.shared_files) as paths:
                    self.ask("require_shared_files", paths)
        except StorageError as error:
            request = dataclasses.replace(request, refusal=error)
        confirm()
        return request

    def list_job(self, record: JobRecord) -> None:
        """Have the scheduler show a job that runs in this process."""
        self._refuse_mismatch()
        self.ask("list_job", record)

    def find(self, job_id: str) -> ClusterJob:
        state = self.ask("state", job_id)
        job = ClusterJob(self, dataclasses.replace(state[0], warnings=()))  # so that they are logged here too
        job.hear(state)
        return self._follow(job)

    def _follow(self, job: ClusterJob) -> ClusterJob:
        if not job.ended.is_set():
            with self._lock:
                self._followed.append(job)
                if len(self._followed) == 1:
                    threading.Thread(target=self._watch, name="shardpress-watcher", daemon=True).start()
        return job

    def _watch(self) -> None:
        jobs = self._followed.copy()
        while jobs:
            self._refresh(jobs)
            with self._lock:
                self._followed = [job for job in self._followed if not job.ended.is_set()]
                jobs = self._followed.copy()

    def _refresh(self, jobs: list[ClusterJob]) -> None:
        try:
            states = self.ask("watch", [job.record.id for job in jobs], WATCH_SECONDS)
        except Exception as error:
            for job in jobs:
                job.lose(ClusterError(f"{error}; if the cluster lives, job {job.record.id} goes on there"))
            return
        for job in jobs:
            if job.record.id in states:
                job.hear(states[job.record.id])
            else:
                job.lose(JobNotFoundError(f"the cluster has forgotten job {job.record.id}"))

    async def _install(self) -> None:
        """After an upgrade, the jobs of the service that still runs can be listed and cancelled."""
        self._mismatch = await find_mismatch(self._client.run_on_scheduler)
        if not self._mismatch:
            await self._client.register_plugin(JobBoard())

    def _refuse_mismatch(self) -> None:
        if self._mismatch:
            raise ClusterError(f"the scheduler {self._mismatch}; clients, scheduler and workers need the same")

    async def _send(self, message: Payload[Any]) -> bytes:
        call = getattr(self._client.scheduler, NAME)
        if (answer := await call(message=message.data)) is None:  # it has no plugin, as after a restart
            await self._install()
            self._refuse_mismatch()
            answer = await call(message=message.data)
        return bytes(answer)

    def _call(self, coroutine: Coroutine[Any, Any, Any], patience: float = math.inf) -> Any:
        """`Client.sync` would wait forever if another thread closed the client meanwhile."""
        try:
            with explained(LOST):
                self._require_running()
                answer = asyncio.run_coroutine_threadsafe(coroutine, self._client.loop.asyncio_loop)
        except ClusterError:
            coroutine.close()
            raise
        deadline = time.monotonic() + patience
        while not concurrent.futures.wait([answer], WATCH_SECONDS).done:
            self._require_running()
            if time.monotonic() > deadline:
                raise ClusterError("the scheduler does not answer")
        with explained(LOST):
            return answer.result()

    def _require_running(self) -> None:
        if self._client.status != "running":
            raise ClusterError(f"{LOST}: the client is {self._client.status}")


@contextmanager
def _marked(shared_files: SharedFiles) -> Iterator[dict[str, str]]:
    """A folder such as /tmp is on every machine, so a new file in it must show that it is the same one."""
    paths = {path: path for path in shared_files.present}
    with ExitStack() as stack:
        for path in shared_files.made:
            with suppress(OSError):  # the workers' account may be the one that can write there
                folder = up_to_existing(os.path.dirname(path) if os.path.isfile(path) else path)[-1]
                paths[stack.enter_context(NamedTemporaryFile(prefix=".shardpress-probe-", dir=folder)).name] = path
        yield paths
