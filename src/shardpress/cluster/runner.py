"""Running a plan's tasks on Dask workers. Only tasks and their small results pass through the scheduler.

A Dask task is a bundle of ours, one for each lane of a worker, since it costs milliseconds of the worker's GIL.
"""

import itertools
import pickle
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError as FutureCancelledError
from contextlib import suppress
from typing import Any

from distributed import Client, Future, KilledWorker

from shardpress.cluster import worker
from shardpress.coordinator.effort import Effort
from shardpress.coordinator.plan import Plan, Task
from shardpress.errors import ClusterError, ShardpressError

PENDING_PER_WORKER = 4
MAX_SUBMITTED_NBYTES = 4 << 20  # at once; Dask warns of larger graphs
WAKE_SECONDS = 0.1
POLL_SECONDS = 2.0
WORKERS_TIMEOUT_SECONDS = 60
STOP_TIMEOUT_SECONDS = 30


def run_on_cluster(plan: Plan, client: Client, device: str, job_id: str, effort: Effort) -> list[Any]:
    try:
        return _Run(client, device, job_id, effort).run(plan)
    except KilledWorker as error:
        raise ClusterError(f"workers kept dying during a task, the last at {error.last_worker.address}") from error
    except (OSError, FutureCancelledError) as error:
        raise ClusterError(f"lost the Dask cluster: {' '.join(str(error).split()) or type(error).__name__}") from error


class _Run:
    def __init__(self, client: Client, device: str, job_id: str, effort: Effort) -> None:
        self._client, self._device, self._job_id = client, device, job_id
        self._tracker, self._effort = effort.tracker, effort
        self._numbers = itertools.count()
        self._pending: dict[object, Future[Any]] = {}
        self._ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self._results: list[Any] = []
        self._done = self._stored = 0
        self._next_poll = time.monotonic() + POLL_SECONDS

    def run(self, plan: Plan) -> list[Any]:
        lanes = self._prepare_workers()
        count, tasks = plan.tasks(sum(lanes))
        bundle_length = min(max(lanes), -(-count // len(lanes)))
        bundles = iter(lambda: list(itertools.islice(tasks, bundle_length)), [])
        try:
            while self._fill_window(bundles, len(lanes) * PENDING_PER_WORKER):
                self._tracker.raise_if_stopped()
                self._collect()
                self._poll_progress()
        except BaseException:
            with suppress(Exception):  # the cluster may be what failed
                self._stop()
            raise
        return self._results

    def _prepare_workers(self) -> list[int]:
        """Returns each worker's number of lanes."""
        if self._client.status != "running":
            raise ClusterError(f"the Dask client is {self._client.status}")
        self._client.register_plugin(worker.ShardpressPlugin())
        deadline = time.monotonic() + WORKERS_TIMEOUT_SECONDS
        while not (lanes := self._on_workers(worker.count_lanes, self._device)):
            self._tracker.raise_if_stopped()
            if time.monotonic() > deadline:
                raise ClusterError(f"the Dask cluster had no usable worker for {WORKERS_TIMEOUT_SECONDS} s")
            time.sleep(WAKE_SECONDS)
        return lanes

    def _fill_window(self, bundles: Iterator[list[Task]], window: int) -> bool:
        """Returns whether any task is still to end."""
        pickled: list[bytes] = []
        nbytes = 0
        for bundle in itertools.islice(bundles, window - len(self._pending)):
            pickled.append(pickle.dumps(bundle))  # so that Dask does not search it for dependencies
            nbytes += len(pickled[-1])
            if nbytes > MAX_SUBMITTED_NBYTES:
                break
        if pickled:
            keys = [("shardpress-" + self._job_id, next(self._numbers)) for _ in pickled]
            for future in self._client.map(
                worker.run_bundle, pickled, key=keys, job_id=self._job_id, device=self._device
            ):
                self._pending[future.key] = future
                future.add_done_callback(self._ended.put)
        return bool(self._pending)

    def _collect(self) -> None:
        ended = []
        with suppress(queue.Empty):
            ended.append(self._ended.get(timeout=WAKE_SECONDS))
            while True:
                ended.append(self._ended.get_nowait())
        for future, outcome in zip(ended, self._client.gather(ended) if ended else [], strict=True):
            del self._pending[future.key]
            if isinstance(outcome, ShardpressError):
                raise outcome
            self._results += outcome.results
            self._effort.note_engine(outcome.device, outcome.warning)
            self._done += outcome.progress.done
            self._stored += outcome.progress.stored
        self._tracker.reach(self._done, self._stored)

    def _poll_progress(self) -> None:
        """Tasks can be long, and many end together."""
        if time.monotonic() >= self._next_poll and self._pending:
            if not (answers := self._on_workers(worker.progress_of, self._job_id)):
                self._effort.warn("the Dask cluster has no workers left; the job waits for some to join")
            running = [part for parts in answers for part in parts]
            done, stored = sum(part.done for part in running), sum(part.stored for part in running)
            self._tracker.reach(self._done + done, self._stored + stored)
            self._next_poll = time.monotonic() + POLL_SECONDS

    def _stop(self) -> None:
        """Dask cannot interrupt a running task, so each is told, and waited for."""
        self._client.cancel(list(self._pending.values()))
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        while any(self._on_workers(worker.stop_job, self._job_id)) and time.monotonic() < deadline:
            time.sleep(WAKE_SECONDS)

    def _on_workers(self, function: Callable[..., Any], *arguments: object) -> list[Any]:
        """The answers of the workers that gave one."""
        return list(self._client.run(function, *arguments, on_error="ignore").values())
