"""Dealing a plan's tasks out to workers, a bounded window at a time.

A Dask task is a bundle of ours for all lanes of a worker, since it costs milliseconds of that worker's GIL.
"""

import asyncio
import itertools
import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shardpress.cluster.messages import Payload, Reply
from shardpress.cluster.scheduler.job_state import JobState
from shardpress.cluster.scheduler.pool_worker import CrashCount, Member, WorkerLostError
from shardpress.cluster.threads import in_thread
from shardpress.engine.executor import Task
from shardpress.engine.progress import Counts
from shardpress.jobs.plan import Plan
from shardpress.sizes import MIB

BUNDLES_PER_WORKER = 3
MAX_TASKS_PER_LANE = 4  # in a bundle
PAUSE_SECONDS_PER_WORKER = 0.0002  # a round looks at every worker, so with many it waits for more to land
MAX_ROUND_NBYTES = 4 * MIB  # of tasks that are packed before any is sent; Dask warns of larger graphs

_bundle_numbers = itertools.count()


@dataclass
class _Bundle:
    tasks: Payload[list[Payload[Task]]]
    crashes: CrashCount = field(default_factory=CrashCount)


class Dispatch:
    def __init__(self, job: JobState) -> None:
        self._job = job
        self._tasks: Iterator[Task] = iter(())
        self._left = 0
        self._again: deque[_Bundle] = deque()
        self._flying: dict[asyncio.Task[None], tuple[Member, int]] = {}
        self._landing: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._results: list[Payload[list[Any]]] = []

    async def run(self, plan: Plan) -> list[Payload[list[Any]]]:
        job = self._job
        lanes = sum(member.lanes(job.device) for member in await job.workers())
        self._left, self._tasks = await in_thread(plan.tasks, lanes)
        try:
            while self.has_backlog or self._flying:
                if not await self._deal(job.pool.usable(job.device) if self._flying else await job.workers()):
                    await job.pool.changed(self._landing)
                if self._landing.done():
                    await asyncio.sleep(len(job.pool.members) * PAUSE_SECONDS_PER_WORKER)
                    self._landing = asyncio.get_running_loop().create_future()
                for flight in [flight for flight in self._flying if flight.done()]:
                    self._land(flight).result()
        finally:
            for flight in list(self._flying):
                self._land(flight).cancel()
                flight.add_done_callback(lambda flight: flight.cancelled() or flight.exception())
        return self._results

    @property
    def has_backlog(self) -> bool:
        return bool(self._left or self._again)

    def counts_in_flight(self) -> Iterator[Counts]:
        """As of each worker's last heartbeat."""
        for flight, (member, number) in self._flying.items():
            if not flight.done():
                yield member.heartbeat.get("bundles", {}).get(str(number), {})

    async def _deal(self, members: list[Member]) -> bool:
        """Returns whether it sent anything."""
        openings = list(self._openings(members)) if self.has_backlog else []
        bundles = [self._again.popleft() for _ in openings[: len(self._again)]]
        if self._left and (rest := openings[len(bundles) :]):
            device = self._job.device
            per_lane = self._left / sum(member.lanes(device) or 1 for member in members)
            # Long bundles spare the scheduler, but towards the end short ones keep the workers level.
            per_lane = min(per_lane, max(per_lane // (BUNDLES_PER_WORKER + 1), 1), MAX_TASKS_PER_LANE)
            lengths = [max(math.ceil(per_lane * member.lanes(device)), 1) for member in rest]
            bundles += await in_thread(self._pack, lengths)
        for member, bundle in zip(openings, bundles, strict=False):
            number = next(_bundle_numbers)
            flight = asyncio.ensure_future(self._fly(bundle, member, number))
            flight.add_done_callback(self._announce_landing)
            self._flying[flight] = member, number
            member.load += 1
        return bool(bundles)

    def _openings(self, members: list[Member]) -> Iterator[Member]:
        """A round at a time, GPUs first. Beside GPUs a CPU gets nothing in advance, or the job would wait for it."""
        device, held = self._job.device, Counter(member for member, _ in self._flying.values())
        on_gpus = [member for member in members if member.uses_gpu(device)]
        on_cpus = [member for member in members if not member.uses_gpu(device)]
        for depth in range(BUNDLES_PER_WORKER):
            takers = (on_gpus or on_cpus) if depth else on_gpus + on_cpus
            yield from (member for member in takers if held[member] <= depth)

    def _pack(self, lengths: list[int]) -> list[_Bundle]:
        bundles, room = [], MAX_ROUND_NBYTES
        for length in lengths:
            packed: list[Payload[Task]] = []
            while self._left and room > 0 and len(packed) < length:
                packed.append(Payload.of(next(self._tasks)))
                self._left -= 1
                room -= len(packed[-1].data)
            if packed:
                bundles.append(_Bundle(Payload.of(packed)))
        return bundles

    async def _fly(self, bundle: _Bundle, member: Member, number: int) -> None:
        job = self._job

        async def as_dask_task() -> Reply:
            await job.require_shared_files(member, job.shared_files.made)
            could_do_better = partial(job.pool.has_better_than, member, job.device)
            task = job.pool.submitter.run(number, job.kind, (bundle.tasks, job.id, job.device), member, could_do_better)
            reply: Reply = await member.unless_lost(task)
            return reply

        try:
            self._results.append(await job.attempt(member, as_dask_task, bundle.crashes))
        except WorkerLostError:
            self._again.append(bundle)

    def _announce_landing(self, flight: object) -> None:
        if not self._landing.done():
            self._landing.set_result(None)

    def _land(self, flight: asyncio.Task[None]) -> asyncio.Task[None]:
        self._flying.pop(flight)[0].load -= 1
        return flight
