"""Running a load: as a job if it is long, and otherwise as a call."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from shardpress.api.array_job import ArrayJob
from shardpress.api.job import Job, started
from shardpress.api.runner import Runner
from shardpress.cluster.in_task import is_in_task, run_in_task
from shardpress.engine.context import JobContext
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.operations.load import LoadPlan, NamedPiece
from shardpress.sizes import MIB

T = TypeVar("T")

JOB_FROM_NBYTES = 64 * MIB  # a data loader's many small reads would crowd out the jobs that people look for


class Load(Generic[T]):
    def __init__(self, reader: DatasetReader, pieces: Iterable[NamedPiece], result: Callable[[], T]) -> None:
        self._reader, self._plan, self._result = reader, LoadPlan(reader, pieces), result

    def submit(self, *, wait: bool = False) -> Job[T]:
        """The thread that calls the job's `result` makes the library's arrays, since JAX's settings are per thread."""
        runner, location = Runner.choose(self._reader.device_choice, None, None), self._reader.location
        job = Job(ArrayJob("load", location, lambda _: self._plan, runner), lambda _: self._result())
        return started(job, wait=wait, delivers_early=False)

    def run(self, *, is_own_task: bool = False) -> T:
        """Wait for the result. A block of `to_dask` is its own task: a part of the user's graph, and no job."""
        if self._plan.nbytes >= JOB_FROM_NBYTES and not (is_own_task or is_in_task()):
            return self.submit(wait=True).result()
        return self.run_as_call(may_secede=is_own_task)

    def run_as_call(self, *, may_secede: bool = False) -> T:
        """Run it without a job, however long it is."""
        is_distant = self._reader.manifest.storage.filesystem.is_distant
        for place, tasks in self._plan.groups:
            executor = self._plan.executor_for(place, self._reader.device_choice, JobContext(""))
            run_in_task(executor, tasks(executor), may_secede=may_secede, is_distant=is_distant)
        return self._result()
