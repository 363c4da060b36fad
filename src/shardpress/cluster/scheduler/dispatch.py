"""Dealing a plan's tasks out to workers, a bounded window at a time.

A Dask task is a bundle of ours for all lanes of a worker, since it costs milliseconds of that worker's GIL.

A bundle is pinned to its worker, so that the plugin can size it, and count the deaths that it was present at.
"""

import asyncio
import itertools
import math
from collections import Counter, deque
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shardpress.cluster.messages import PackedTasks, Payload, Reply
from shardpress.cluster.scheduler.job_state import JobState
from shardpress.cluster.scheduler.pool_worker import CrashCount, PoolWorker, WorkerLostError
from shardpress.cluster.threads import in_thread
from shardpress.engine.executor import Task
from shardpress.engine.progress import Counts
from shardpress.jobs.plan import Plan
from shardpress.sizes import MIB

BUNDLES_PER_WORKER = 3
MAX_TASKS_PER_LANE = 4  # in a bundle
PAUSE_SECONDS_PER_WORKER = 0.0002  # a round looks at every worker, so with many it waits for more replies
FIRST_ROUND_SECONDS = 0.005  # in which the first bundles get to the workers, before more are packed
MAX_ROUND_NBYTES = 4 * MIB  # of tasks that are packed before any is sent; Dask warns of larger graphs

_bundle_numbers = itertools.count()


@dataclass
class _Bundle:
    tasks: Payload[PackedTasks]
    crashes: CrashCount = field(default_factory=CrashCount)


class Dispatch:
    def __init__(self, job: JobState) -> None:
        self._job = job
        self._tasks: Iterator[Task] = iter(())
        self._left = 0
        self._to_retry: deque[_Bundle] = deque()
        self._in_flight: dict[asyncio.Task[None], tuple[PoolWorker, int]] = {}
        self._results: list[Payload[list[Any]]] = []

    async def run(self, plan: Plan) -> list[Payload[list[Any]]]:
        job = self._job
        lanes = sum(worker.lanes(job.device) for worker in await job.workers())
        self._left, self._tasks = await in_thread(plan.tasks, lanes)
        self._results = []
        try:
            while self.has_backlog or self._in_flight:
                if not self._in_flight:
                    await self._deal(await job.workers(), depth=1)
                    await asyncio.sleep(FIRST_ROUND_SECONDS if self.has_backlog else 0)
                elif not await self._deal(job.pool.usable(job.device), BUNDLES_PER_WORKER):
                    await job.pool.changed(*self._in_flight)
                if self.has_backlog and any(task.done() for task in self._in_flight):
                    await asyncio.sleep(len(job.pool.workers) * PAUSE_SECONDS_PER_WORKER)
                for task in [task for task in self._in_flight if task.done()]:
                    del self._in_flight[task]
                    task.result()
        finally:
            while self._in_flight:
                task, _ = self._in_flight.popitem()
                task.cancel()
                task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._results

    @property
    def has_backlog(self) -> bool:
        return bool(self._left or self._to_retry)

    def counts_in_flight(self) -> Iterator[Counts]:
        """Yield the progress of each running bundle, as of its worker's last heartbeat."""
        for task, (worker, number) in self._in_flight.items():
            if not task.done():
                yield worker.heartbeat.get("bundles", {}).get(str(number), {})

    async def _deal(self, workers: list[PoolWorker], depth: int) -> bool:
        """Send bundles to the workers that hold fewer than `depth`, and return whether any was sent."""
        openings = list(self._openings(workers, depth)) if self.has_backlog else []
        bundles = [self._to_retry.popleft() for _ in openings[: len(self._to_retry)]]
        if self._left and (rest := openings[len(bundles) :]):
            device = self._job.device
            per_lane = self._left / sum(worker.lanes(device) or 1 for worker in workers)
            # Long bundles spare the scheduler, but towards the end short ones keep the workers level.
            rounds = 1 if len(workers) == 1 and self._in_flight else BUNDLES_PER_WORKER + 1
            per_lane = min(per_lane, max(per_lane // rounds, 1), MAX_TASKS_PER_LANE)
            lengths = [max(math.ceil(per_lane * worker.lanes(device)), 1) for worker in rest]
            bundles += await in_thread(self._pack, lengths)
        for worker, bundle in zip(openings, bundles, strict=False):
            number = next(_bundle_numbers)
            self._in_flight[asyncio.ensure_future(self._run_bundle(bundle, worker, number))] = worker, number
        return bool(bundles)

    def _openings(self, workers: list[PoolWorker], depth: int) -> Iterator[PoolWorker]:
        """Yield a worker for each bundle that there is room for, in rounds and GPUs first.

        Beside GPUs a CPU worker gets no bundle in advance, or the job would wait for it.
        """
        device, held = self._job.device, Counter(worker for worker, _ in self._in_flight.values())
        on_gpus = [worker for worker in workers if worker.uses_gpu(device)]
        on_cpus = [worker for worker in workers if not worker.uses_gpu(device)]
        for ahead in range(depth):
            takers = (on_gpus or on_cpus) if ahead else on_gpus + on_cpus
            yield from (worker for worker in takers if held[worker] <= ahead)

    def _pack(self, lengths: list[int]) -> list[_Bundle]:
        bundles, room = [], MAX_ROUND_NBYTES
        for length in lengths:
            if self._left and room > 0:
                packed = PackedTasks(itertools.islice(self._tasks, length), room)
                bundles.append(_Bundle(Payload.of(packed)))
                self._left, room = self._left - len(packed), room - packed.nbytes
        return bundles

    async def _run_bundle(self, bundle: _Bundle, worker: PoolWorker, number: int) -> None:
        job = self._job
        should_move = partial(job.pool.has_better_than, worker, job.device)
        arguments = number, job.request.record.kind, (bundle.tasks, job.id, job.device), worker, should_move

        def as_dask_task() -> Awaitable[Reply]:
            return worker.unless_lost(job.pool.submitter.run(*arguments))

        try:
            self._results.append(await job.attempt(worker, as_dask_task, bundle.crashes))
        except WorkerLostError:
            self._to_retry.append(bundle)
