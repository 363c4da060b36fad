"""Running the tasks for the blocks of arrays on a cluster's workers, and collecting what they return."""

import asyncio
import concurrent.futures
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import cloudpickle
from distributed import Client, KilledWorker

from shardpress.cluster.client.block_graph import RunPart, block_graph
from shardpress.cluster.client.connection import LOST, WATCH_SECONDS, explained
from shardpress.cluster.dask_internals import await_again, call_scheduler, departure_in, run_on_loop
from shardpress.cluster.messages import BLOCK_TASKS, HANDLER, MOST_SHARED_LOSSES, Payload, Reply
from shardpress.cluster.worker.plugin import run_part
from shardpress.display import one_line
from shardpress.engine.context import JobContext
from shardpress.errors import ClusterError
from shardpress.jobs.array_plan import GroupMaker, LazyWork, Shipment, in_threads

SENT_AT_ONCE = 8


class LostBlockError(ClusterError):
    pass


class BlockTasks:
    def __init__(self, client: Client, device: str, context: JobContext) -> None:
        self._client: Any = client
        self._device, self._context = device, context
        self._retrying = asyncio.Lock()

    def run_graph(self, works: list[LazyWork]) -> list[Any]:
        graph, keys = block_graph(works, self._runner_for)
        with explained("cannot give the Dask graph to the cluster"):
            futures = self._client.get(graph, keys, sync=False)
        return self._collect(futures, graph.__contains__)

    def ship(self, shipments: list[Shipment]) -> list[Any]:
        """Send arrays of this process to the workers, a few shards at a time."""

        def send(number: int) -> list[Any]:
            maker, part, block = shipments[number]
            run, name = partial(self._runner_for(maker), part), f"{BLOCK_TASKS}-{self._context.job_id}"
            for attempt in itertools.count(1):
                try:
                    with explained(LOST):
                        data = self._client.scatter(block(), hash=False)
                        future = self._client.submit(run, data, key=(name, number, attempt))
                    return self._collect([future], lambda key: key[0] == name)
                except LostBlockError:  # with the worker that it was sent to
                    if attempt == MOST_SHARED_LOSSES:
                        raise
                    self._context.back_off("a block was lost with its worker", 0)
            raise AssertionError

        return in_threads(send, range(len(shipments)), SENT_AT_ONCE, self._context)

    def _runner_for(self, maker: GroupMaker) -> RunPart:
        payload = Payload.of(maker, cloudpickle.dumps)  # it may hold a store whose class the user's script defines
        return partial(run_part, payload, self._context.job_id, self._device)

    def _collect(self, futures: list[Any], is_own: Callable[[Any], bool]) -> list[Any]:
        async def take_all() -> list[list[Any]]:
            return await asyncio.gather(*(self._take(future, is_own) for future in futures))

        collecting = run_on_loop(self._client, take_all())
        try:
            while not concurrent.futures.wait([collecting], WATCH_SECONDS).done:
                self._context.raise_if_stopped()
            return [item for result in collecting.result() for item in result]
        finally:
            collecting.cancel()
            for future in futures:
                future.release()

    async def _take(self, future: Any, is_own: Callable[[Any], bool]) -> list[Any]:
        """Return the results of one block's task. The errors of the user's own tasks are raised as they are."""
        try:
            reply: Reply = (await self._outlasting_others(future, is_own)).open()
        except KilledWorker as error:
            raise ClusterError(f"workers keep dying on a block: {one_line(error)}") from None
        except (asyncio.CancelledError, concurrent.futures.CancelledError) as error:
            if future.status != "cancelled" or cast(asyncio.Task[Any], asyncio.current_task()).cancelling():
                raise
            raise LostBlockError(f"Dask has lost or cancelled a block: {one_line(error)}") from None
        future.release()  # or else the death of its worker would have it written again
        self._context.adopt(reply.notes)
        self._context.tracker.add(reply.counts)
        return list(reply.result())

    async def _outlasting_others(self, future: Any, is_own: Callable[[Any], bool]) -> Any:
        """Await a task. Dask fails all tasks of a worker that keeps dying, so try again if some were not the job's."""
        for _ in range(MOST_SHARED_LOSSES):
            try:
                return await future
            except KilledWorker as error:
                events = await self._client.get_events(error.last_worker.address)
                departures = filter(None, (departure_in(event) for _, event in events))
                if all(is_own(key) for departure in departures for key in departure.tasks):
                    raise
                message = Payload.of(("retry_alone", future.key, error.task)).data
            async with self._retrying:
                if future.status == "error":  # or else another block's retry has revived it
                    self._context.back_off("a worker died that ran other tasks too", 0)
                    await_again(future)
                    await call_scheduler(self._client, HANDLER, message)
        return await future
