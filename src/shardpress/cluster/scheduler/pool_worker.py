"""A worker as the scheduler's plugin sees it, and the ways to have it do something."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from distributed import Scheduler

from shardpress.cluster.dask_internals import DaskWorker
from shardpress.cluster.messages import HANDLER, Payload, Profile, Reply
from shardpress.display import one_line
from shardpress.errors import ClusterError

LOSSES_BEFORE_ISOLATION = 2
LOSSES_BEFORE_FAILURE = 4
REMOVAL_SECONDS = 5.0


class WorkerLostError(Exception):
    def __init__(self, problem: str, *, had_begun: bool = True, is_crash: bool = True) -> None:
        super().__init__(problem)
        self.had_begun, self.is_crash = had_begun, had_begun and is_crash


class CrashCount:
    """How many workers have died under one piece of work.

    After a few deaths the work runs alone, so that only the work that kills workers fails.
    """

    def __init__(self) -> None:
        self._losses = 0

    @property
    def needs_isolation(self) -> bool:
        return self._losses >= LOSSES_BEFORE_ISOLATION

    def note(self, loss: WorkerLostError) -> None:
        self._losses += loss.is_crash
        if self._losses >= LOSSES_BEFORE_FAILURE:
            raise ClusterError(f"{self._losses} workers were lost on the same work; last, {loss}")


class PoolWorker(DaskWorker):
    def __init__(self, scheduler: Scheduler, address: str) -> None:
        super().__init__(scheduler, address)
        self.joined = time.monotonic()
        self.profile: Profile | None = None
        self.mismatch: str | None = None
        self.failure: str | None = None
        self.is_restarting = self.was_retired = False
        self.gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._turn, self._idle, self.load = asyncio.Lock(), asyncio.Event(), 0
        self._idle.set()

    def __str__(self) -> str:
        return f"the worker {self.address}"

    @property
    def problem(self) -> str | None:
        return self.mismatch or self.failure

    def lanes(self, device: str) -> int:
        """Return how many lanes it has for that choice of device, or 0 if it cannot take such work now."""
        if not self.profile or self.problem or not self.is_running:
            return 0
        return self.profile.gpu_lanes if device == "gpu" or self.uses_gpu(device) else self.profile.cpu_lanes

    def uses_gpu(self, device: str) -> bool:
        return device != "cpu" and self.profile is not None and self.profile.gpu_lanes > 0

    async def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the worker's plugin."""
        return Payload[Any](await self.unless_lost(self.call(HANDLER, Payload.of((method, *arguments)).data))).open()

    async def work(self, start: Callable[[], Awaitable[Reply]], crashes: CrashCount) -> Reply:
        async with self._admission(alone=crashes.needs_isolation):
            if self.gone.done() or self.failure:
                raise WorkerLostError(f"{self} has left", had_begun=False)
            return await start()

    async def unless_lost(self, answer: Awaitable[Any]) -> Any:
        """Return the answer, or raise `WorkerLostError` if the worker leaves or fails to give one."""
        pending = asyncio.ensure_future(answer)
        try:
            await asyncio.wait([pending, self.gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            pending.cancel()
        if pending.done() and not pending.cancelled():
            if (error := pending.exception()) is None or isinstance(error, WorkerLostError):
                return pending.result()
            # The scheduler may not know yet, and the work would come straight back here.
            await asyncio.wait([self.gone], timeout=REMOVAL_SECONDS)
            if not self.gone.done():
                raise WorkerLostError(f"{self} did not answer: {one_line(error)}")
        raise WorkerLostError(f"{self} died or left", is_crash=not self.was_retired)

    @asynccontextmanager
    async def _admission(self, *, alone: bool) -> AsyncIterator[None]:
        async with self._turn:
            if alone:
                await self._idle.wait()
                yield
                return
        self.load += 1
        self._idle.clear()
        try:
            yield
        finally:
            self.load -= 1
            if not self.load:
                self._idle.set()
