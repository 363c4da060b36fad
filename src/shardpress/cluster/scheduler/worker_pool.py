"""The workers of a cluster: which of them can do our work."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any

from distributed import Scheduler

from shardpress.cluster import dask_internals
from shardpress.cluster.identity import find_mismatch
from shardpress.cluster.messages import Reply
from shardpress.cluster.scheduler.event_log import EventLog
from shardpress.cluster.scheduler.pool_worker import REMOVAL_SECONDS, SUSPECT_SECONDS, PoolWorker, WorkerLostError
from shardpress.cluster.scheduler.submitter import Submitter
from shardpress.cluster.worker.plugin import register
from shardpress.display import one_line
from shardpress.errors import CancelledError, ClusterError, DeviceError, PoisonedDeviceError, StorageError

REGISTER_SECONDS = 10.0
RECHECK_SECONDS = 1.0  # Dask does not tell plugins when a paused worker resumes
STOP_SECONDS = 5.0
SAME_FILES = "workers must have the client's files, under the same paths"


class WorkerPool:
    def __init__(self, scheduler: Scheduler, event_log: EventLog) -> None:
        self.workers: dict[str, PoolWorker] = {}
        self._scheduler, self._event_log = scheduler, event_log
        self._background: set[asyncio.Task[Any]] = set()
        self._change: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._retrying = asyncio.Lock()
        self.is_open = asyncio.Event()
        """Jobs wait for it, so that a service that fails to start fails none of them."""
        self.submitter = Submitter(scheduler)
        for address in dask_internals.worker_addresses(scheduler):
            self.add(address)

    async def close(self) -> None:
        for task in list(self._background):
            task.cancel()
        await self.submitter.close()

    def add(self, address: str) -> None:
        if address not in self.workers and address in dask_internals.worker_addresses(self._scheduler):
            self.workers[address] = PoolWorker(self._scheduler, address)
            self.in_background(self._register(self.workers[address]))

    def remove(self, address: str) -> None:
        if worker := self.workers.pop(address, None):
            worker.gone.set_result(None)
            self._announce_change()

    def in_background(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.ensure_future(coroutine)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def changed(self, *others: asyncio.Future[Any]) -> None:
        """Wait a moment at most, until the workers change or one of the others is done."""
        await asyncio.wait([self._change, *others], timeout=RECHECK_SECONDS, return_when=asyncio.FIRST_COMPLETED)

    async def registered(self) -> list[PoolWorker]:
        """Return all workers, once it is known what the new ones can do."""
        await self.submitter.client()
        deadline = time.monotonic() + REGISTER_SECONDS
        while time.monotonic() < deadline and any(map(_is_new, self.workers.values())):
            await self.changed()
        return list(self.workers.values())

    def usable(self, device: str) -> list[PoolWorker]:
        """Return the workers that can take work, least busy first. Raise if there are some, but all are unfit."""
        workers = list(self.workers.values())
        if workers and all(worker.problem and not worker.is_restarting for worker in workers):
            raise (ClusterError if workers[0].mismatch else DeviceError)(f"{workers[0]} {workers[0].problem}")
        able = sorted((worker for worker in workers if worker.lanes(device)), key=lambda worker: worker.turns.taken)
        return [worker for worker in able if not worker.is_taken] or able

    def has_better_than(self, worker: PoolWorker, device: str) -> bool:
        is_held_up = worker.is_taken or not worker.lanes(device)
        return is_held_up and any(other.lanes(device) and not other.is_taken for other in self.workers.values())

    async def require_shared_files(
        self, workers: list[PoolWorker], paths: dict[str, str], why: str = SAME_FILES
    ) -> None:
        """Raise unless the workers see every key of `paths`. Its value is the path that the error names."""
        answers = await _ask_all(workers, "first_missing", list(paths))
        for worker, path in zip(workers, answers, strict=True):
            if isinstance(path, str):
                raise StorageError(f"{worker} cannot see {paths[path]!r}; {why}")

    async def stop(self, job_id: str, workers: Iterable[PoolWorker]) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(_ask_all([each for each in workers if each.profile], "stop", job_id), STOP_SECONDS)

    async def retry_alone(self, key: Any, suspect: Any) -> None:
        """Run a Dask task again that has failed through the suspect, at a time when no other suspect runs."""

        async def wait_while(condition: Callable[[], bool]) -> None:
            patience = time.monotonic() + SUSPECT_SECONDS
            while condition() and time.monotonic() < patience:
                await self.changed()

        async with self._retrying:
            await wait_while(lambda: not self.workers or any(each.has_suspects() for each in self.workers.values()))
            dask_internals.retry_task(self._scheduler, key)
            await wait_while(lambda: dask_internals.is_pending(self._scheduler, suspect))

    async def raise_if_lost(self, worker: PoolWorker, reply: Reply, *, was_cancelled: bool) -> None:
        """Raise `WorkerLostError` if the reply's error is the worker's fault: it is closing, or its GPU is poisoned."""
        if isinstance(reply.error, CancelledError) and not was_cancelled:
            await asyncio.wait([worker.gone], timeout=REMOVAL_SECONDS)
            raise WorkerLostError(f"{worker} is closing", is_crash=False)
        if not isinstance(reply.error, PoisonedDeviceError):
            return
        if not worker.failure:
            worker.is_restarting = worker.has_nanny
            cure = "is being restarted" if worker.is_restarting else "must be restarted, and has no nanny to do it"
            worker.failure = f"{cure}: {reply.error}"
            self._event_log.note_error(f"worker {worker.name}", worker.failure)
            if worker.is_restarting:
                self.in_background(self._restart(worker))
        raise WorkerLostError(f"{worker} {worker.failure}")

    async def _register(self, worker: PoolWorker) -> None:
        async def run_there(function: Any, *arguments: object) -> Any:
            answers = await (await self.submitter.client()).run(function, *arguments, workers=[worker.address])
            return answers[worker.address]

        while not (worker.profile or worker.problem or worker.gone.done()):
            try:
                if mismatch := await find_mismatch(run_there):
                    worker.mismatch = f"{mismatch}; install the scheduler's there and restart it"
                else:
                    worker.profile = await run_there(register)
            except OSError:
                await asyncio.sleep(RECHECK_SECONDS)
            except Exception as error:
                worker.mismatch = f"cannot run shardpress: {one_line(error)}"
        if worker.mismatch:
            self._event_log.note_error(f"worker {worker.name}", worker.mismatch)
        self._announce_change()

    async def _restart(self, worker: PoolWorker) -> None:
        with suppress(Exception):  # if its nanny is gone too, so is the worker
            await (await self.submitter.client()).restart_workers([worker.address], raise_for_error=False)

    def _announce_change(self) -> None:
        self._change.set_result(None)
        self._change = asyncio.get_running_loop().create_future()


def _is_new(worker: PoolWorker) -> bool:
    return not (worker.profile or worker.problem) and time.monotonic() < worker.joined + REGISTER_SECONDS


async def _ask_all(workers: list[PoolWorker], method: str, argument: object) -> list[Any]:
    """Ask all at once. The answer of a worker that is lost is its `WorkerLostError`."""
    return await asyncio.gather(*(worker.ask(method, argument) for worker in workers), return_exceptions=True)
