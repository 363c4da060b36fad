"""A client's side of a job on arrays: Dask runs its blocks' tasks, and the scheduler's plugin is kept informed."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import cloudpickle
from distributed import Client, KilledWorker

from shardpress.cluster.client.block_graph import RunPart, block_graph
from shardpress.cluster.client.link import LOST, WATCH_SECONDS, Link
from shardpress.cluster.connect import explained
from shardpress.cluster.messages import BLOCK_TASKS, Payload, Reply, Request
from shardpress.cluster.scheduler.job_state import NO_WORKER, QUIET_WAIT_SECONDS
from shardpress.cluster.worker import plugin as worker
from shardpress.display import one_line
from shardpress.engine.context import JobContext
from shardpress.errors import ClusterError, ShardpressError
from shardpress.jobs.array_plan import GroupMaker, LazyWork, Shipment, in_threads
from shardpress.jobs.record import Ending, JobStatus
from shardpress.jobs.reports import Report
from shardpress.latch import Latch

SENT_AT_ONCE = 8
ADMISSION_POLL_SECONDS = 0.005


class DrivenJob:
    def __init__(self, client: Client, request: Request, context: JobContext) -> None:
        self._client: Any = client
        self._link, self._request, self._context = Link.of(client), request, context
        self._is_over = Latch()

    def run(self, work: Callable[[], Report]) -> Report:
        """Do the work as a job of the cluster. After a failure, no worker writes any more once that is raised."""
        self._link.ask("admit", self._link.vetted(self._request, self._context.raise_if_stopped))
        ending: Ending
        try:
            self._await_admission()
            threading.Thread(target=self._keep_informed, name="shardpress-informer", daemon=True).start()
            ending = report = work()
        except BaseException as error:
            ending = error if isinstance(error, ShardpressError) else ClusterError(one_line(error))
            raise
        finally:
            self._is_over.set()
            with suppress(ShardpressError):
                self._link.ask("dismiss", self._request.record.ended(ending, self._context), ending)
        return report

    def run_graph(self, works: list[LazyWork]) -> list[Any]:
        graph, keys = block_graph(works, self._runner_for)
        with explained("cannot give the Dask graph to the cluster"):
            futures = self._client.get(graph, keys, sync=False)
        return self._collect(futures)

    def ship(self, shipments: list[Shipment]) -> list[Any]:
        """Send arrays of this process to the workers, a few shards at a time."""

        def send(number: int) -> list[Any]:
            maker, part, block = shipments[number]
            run, key = partial(self._runner_for(maker), part), (f"{BLOCK_TASKS}-{self._context.job_id}", number)
            with explained(LOST):
                future = self._client.submit(run, self._client.scatter(block(), hash=False), key=key)
            return self._collect([future])

        return in_threads(send, range(len(shipments)), min(len(shipments), SENT_AT_ONCE), self._context)

    def _runner_for(self, maker: GroupMaker) -> RunPart:
        payload = Payload.of(maker, cloudpickle.dumps)  # it may hold a store whose class the user's script defines
        return partial(worker.run_part, payload, self._context.job_id, self._request.device)

    def _await_admission(self) -> None:
        patience = self._context.seconds + QUIET_WAIT_SECONDS
        while not self._inform("queued"):
            is_late = self._context.seconds > patience
            if is_late:
                self._context.warn(NO_WORKER)
            self._context.tracker.sleep(WATCH_SECONDS if is_late else ADMISSION_POLL_SECONDS)

    def _keep_informed(self) -> None:
        try:
            while not self._is_over.wait(WATCH_SECONDS):
                self._inform("running")
        except ShardpressError as error:
            if not self._is_over.is_set():
                self._context.tracker.stop(error)

    def _inform(self, status: JobStatus) -> bool:
        return bool(self._link.ask("hear_of", self._request.record.updated(status, self._context)))

    def _collect(self, futures: list[Any]) -> list[Any]:
        async def take_all() -> list[list[Any]]:
            return await asyncio.gather(*map(self._take, futures))

        collecting = asyncio.run_coroutine_threadsafe(take_all(), self._client.loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([collecting], WATCH_SECONDS).done:
                self._context.raise_if_stopped()
            return [item for result in collecting.result() for item in result]
        finally:
            collecting.cancel()
            for future in futures:
                future.release()

    async def _take(self, future: Any) -> list[Any]:
        """The errors of the user's own tasks are raised as they are."""
        try:
            reply: Reply = (await future).open()
        except KilledWorker as error:
            raise ClusterError(f"workers keep dying on a block: {one_line(error)}") from None
        except (asyncio.CancelledError, concurrent.futures.CancelledError) as error:
            if future.status != "cancelled" or cast(asyncio.Task[Any], asyncio.current_task()).cancelling():
                raise
            raise ClusterError(f"Dask has lost or cancelled a block: {one_line(error)}") from None
        future.release()  # or else the death of its worker would have it written again
        self._context.adopt(reply.notes)
        self._context.tracker.add(reply.counts)
        if reply.error:
            raise reply.error
        return list(reply.value)
