"""Running a bundle as a Dask task, through a client that the scheduler keeps for itself."""

import asyncio
import copy
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dask.base import annotate
from distributed import Client, Scheduler

from shardpress.cluster.messages import NAME, Payload, Reply
from shardpress.cluster.scheduler.pool_worker import Member, WorkerLostError
from shardpress.cluster.worker import plugin as worker
from shardpress.display import one_line
from shardpress.errors import ClusterError

START_SECONDS = 1.0


class Submitter:
    """Replies ride on each worker's stream to the scheduler, since gathering them would double a task's cost."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._client = asyncio.ensure_future(self._connect())
        self._awaited: dict[int, asyncio.Future[Reply]] = {}
        # Dask would make a span for each job, and it never forgets one.
        self._span = {"name": (NAME,), "ids": (secrets.token_hex(16),)}
        scheduler.stream_handlers[NAME] = self._receive

    async def client(self) -> Client:
        try:
            return await asyncio.shield(self._client)
        except Exception as error:
            raise ClusterError(f"the scheduler cannot connect to itself: {one_line(error)}") from None

    async def close(self) -> None:
        with suppress(ClusterError):
            await (await self.client()).close()

    async def run(
        self, number: int, kind: str, arguments: tuple[Any, ...], member: Member, could_do_better: Callable[[], bool]
    ) -> Reply:
        """A task that still waits for a thread is taken back, if it could do better elsewhere."""
        client, key = await self.client(), (f"{NAME}-{kind}", number)
        placement = {"key": key, "workers": [member.address], "priority": 1}  # it gives its thread back at once
        with annotate(span=self._span):
            future: Any = client.submit(worker.run_bundle, number, *arguments, **placement)
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._awaited[number] = reply
        ended = asyncio.ensure_future(future.exception())
        try:
            while not (reply.done() or ended.done()):
                await asyncio.wait([reply, ended], timeout=START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                has_begun = reply.done() or self._scheduler.tasks.get(key) in member.state.long_running
                if not (has_begun or ended.done()) and could_do_better():
                    raise WorkerLostError(f"{member} is busy", had_begun=False)
            if not reply.done():
                raise ended.result() or ClusterError("its task ended without a reply")
            await ended  # so that Dask records a finished task, not a cancelled one
            return reply.result()
        finally:
            del self._awaited[number]
            ended.cancel()
            future.release()

    def forget_old_tasks(self) -> None:
        """A span keeps a record of each burst of tasks."""
        with suppress(AttributeError, LookupError):
            groups = self._scheduler.extensions["spans"].spans[self._span["ids"][0]].groups
            groups -= set(sorted((group for group in groups if group.done), key=lambda group: group.stop)[:-1])

    def _receive(self, number: int, reply: bytes, **sender: object) -> None:
        if number in self._awaited and not self._awaited[number].done():
            self._awaited[number].set_result(Payload[Reply](reply).open())

    async def _connect(self) -> Client:
        security: Any = copy.copy(self._scheduler.security)  # the scheduler may have no client's key
        security.tls_client_cert, security.tls_client_key = security.tls_scheduler_cert, security.tls_scheduler_key
        client: Client = await Client(
            self._scheduler.address, security=security, name=NAME, asynchronous=True, set_as_default=False
        )
        for topic in ("print", "warn"):  # the user's own client shows them
            client.unsubscribe_topic(topic)
        return client
