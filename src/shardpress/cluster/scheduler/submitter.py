"""Running a bundle as a Dask task, through a client that the scheduler keeps for itself."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from distributed import Client, Scheduler

from shardpress.cluster import NAME, dask_internals
from shardpress.cluster.messages import Payload, Reply, bundle_key
from shardpress.cluster.scheduler.pool_worker import PoolWorker, WorkerLostError
from shardpress.cluster.worker.plugin import run_bundle
from shardpress.display import one_line
from shardpress.errors import ClusterError

START_SECONDS = 1.0


class Submitter:
    """Replies ride on each worker's stream to the scheduler, since gathering them would double a task's cost."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.span = dask_internals.SharedSpan(scheduler, NAME)
        self._client = asyncio.ensure_future(dask_internals.connect_to_itself(scheduler, NAME))
        self._awaited: dict[int, asyncio.Future[Reply]] = {}
        dask_internals.receive_from_workers(scheduler, NAME, self._receive)

    async def client(self) -> Client:
        try:
            return await asyncio.shield(self._client)
        except Exception as error:
            raise ClusterError(f"the scheduler cannot connect to itself: {one_line(error)}") from None

    async def close(self) -> None:
        with suppress(ClusterError):
            await (await self.client()).close()

    async def run(
        self, number: int, kind: str, arguments: tuple[Any, ...], worker: PoolWorker, should_move: Callable[[], bool]
    ) -> Reply:
        """Run a bundle on the worker. While its task waits for a thread, it is taken back if `should_move` says so."""
        client, key = await self.client(), bundle_key(kind, number)
        placement = {"key": key, "workers": [worker.address], "priority": 1}  # it gives its thread back at once
        with self.span.annotation():
            future: Any = client.submit(run_bundle, number, *arguments, **placement)
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._awaited[number] = reply
        ended = asyncio.ensure_future(future.exception())
        ended.add_done_callback(lambda _: future.release())
        try:
            while not (reply.done() or ended.done()):
                await asyncio.wait([reply, ended], timeout=START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                if not (reply.done() or ended.done() or worker.has_seceded(key)) and should_move():
                    raise WorkerLostError(f"{worker} is busy", had_begun=False)
            if not reply.done():
                raise ended.result() or ClusterError("its task ended without a reply")
            return reply.result()
        finally:
            del self._awaited[number]
            # Dask learns of the task's end some milliseconds after the reply. The job does not wait for that, but the
            # task is released only then, so that Dask records it as finished and not as cancelled.
            asyncio.get_running_loop().call_later(START_SECONDS if reply.done() else 0, ended.cancel)

    def _receive(self, message: bytes) -> None:
        number, reply = Payload[tuple[int, Reply]](message).open()
        if number in self._awaited and not self._awaited[number].done():
            self._awaited[number].set_result(reply)
