"""A worker as the scheduler's plugin sees it, and the ways to have it do something."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from distributed import Scheduler

from shardpress.cluster.dask_internals import DaskWorker, Departure
from shardpress.cluster.messages import HANDLER, MOST_SHARED_LOSSES, Payload, Profile, Reply, is_bundle
from shardpress.cluster.scheduler.turns import Turns
from shardpress.display import one_line
from shardpress.errors import ClusterError

LOSSES_BEFORE_ISOLATION = 2
LOSSES_BEFORE_FAILURE = 4
REMOVAL_SECONDS = 5.0
SUSPECT_SECONDS = 60.0  # the longest that work waits for other suspects to end
RECHECK_SECONDS = 0.1


class WorkerLostError(Exception):
    def __init__(self, problem: str, *, had_begun: bool = True, is_crash: bool = True, by_others: bool = False) -> None:
        """`by_others` says that the worker had tasks that are not ours, which may have caused it."""
        super().__init__(problem)
        self.had_begun, self.is_crash, self.by_others = had_begun, had_begun and is_crash, by_others


class CrashCount:
    """How many workers have died under one piece of work.

    After a few deaths the work runs alone, and after the other tasks that were present, so that only the work that
    kills workers fails. Deaths beside other tasks count for less, and for nothing once those kill a worker without us.
    """

    def __init__(self) -> None:
        self._deaths = self._alone = self._beside_others = 0

    @property
    def needs_isolation(self) -> bool:
        return self._deaths >= LOSSES_BEFORE_ISOLATION

    def note(self, loss: WorkerLostError) -> None:
        self._deaths += loss.is_crash
        self._alone += loss.is_crash and not loss.by_others
        if loss.by_others:
            self._beside_others = self._beside_others + loss.is_crash if loss.had_begun else 0
        if self._alone >= LOSSES_BEFORE_FAILURE or self._beside_others >= MOST_SHARED_LOSSES:
            raise ClusterError(f"{self._alone + self._beside_others} workers were lost on the same work; last, {loss}")


class PoolWorker(DaskWorker):
    def __init__(self, scheduler: Scheduler, address: str) -> None:
        super().__init__(scheduler, address)
        self.joined = time.monotonic()
        self.profile: Profile | None = None
        self.mismatch: str | None = None
        self.failure: str | None = None
        self.is_restarting = self._was_retired = self._had_others = self._had_ours = False
        self.gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.turns = Turns()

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
        patience = time.monotonic() + SUSPECT_SECONDS
        while crashes.needs_isolation and not self.gone.done() and self.has_suspects() and time.monotonic() < patience:
            await asyncio.wait([self.gone], timeout=RECHECK_SECONDS)
        async with self.turns.turn(alone=crashes.needs_isolation):
            if self.gone.done() or self.failure:
                by_others = self._had_others and not self._had_ours
                raise WorkerLostError(f"{self} has left", had_begun=False, by_others=by_others)
            return await start()

    def note_departure(self, departure: Departure) -> None:
        self._was_retired, self._had_ours = departure.was_retired, bool(self.turns.taken)
        self._had_others = not departure.was_retired and not all(map(is_bundle, departure.tasks))

    def has_suspects(self) -> bool:
        """Whether it has tasks of others that were present when a worker died."""
        return not all(map(is_bundle, self.suspect_tasks()))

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
        raise WorkerLostError(f"{self} died or left", is_crash=not self._was_retired, by_others=self._had_others)
