"""A job: a plan that is made and run on a thread of its own."""

import concurrent.futures.thread  # noqa: F401  (its exit hook must be older than ours, to run later)
import secrets
import threading
from collections.abc import Callable
from typing import Any, Generic, Literal, TypeVar

from shardpress.coordinator.effort import Effort
from shardpress.coordinator.plan import Plan
from shardpress.coordinator.progress import Progress, Tracker
from shardpress.coordinator.reports import Report
from shardpress.errors import CancelledError
from shardpress.service.placement import Placement

T = TypeVar("T")

JobStatus = Literal["queued", "running", "done", "failed", "cancelled"]

JOB_THREAD_PREFIX = "shardpress-job-"


class Job(Generic[T]):
    """Made by `submit`. The interpreter waits for it before it exits."""

    def __init__(self, make_plan: Callable[[Effort], Plan], placement: Placement, deliver: Callable[[Any], T]) -> None:
        self.id = secrets.token_hex(6)
        self._status: JobStatus = "queued"
        self._tracker = Tracker()
        self._ended = threading.Event()
        self._error: BaseException | None = None
        self._value: T
        threading.Thread(
            target=self._run, args=(make_plan, placement, deliver), name=JOB_THREAD_PREFIX + self.id
        ).start()

    @property
    def status(self) -> JobStatus:
        return self._status

    @property
    def progress(self) -> Progress:
        return self._tracker.snapshot()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the job has ended, in any way."""
        return self._ended.wait(timeout)

    def result(self, timeout: float | None = None) -> T:
        """Wait, then return the result or raise the job's error. After a `TimeoutError` the job goes on."""
        if not self.wait(timeout):
            raise TimeoutError(f"job {self.id} is still {self.status}")
        if self._error:
            raise self._error
        return self._value

    def cancel(self) -> bool:
        """Stop the job and wait until it has stopped. False if it ended otherwise first."""
        self._tracker.stop()
        self.wait()
        return self.status == "cancelled"

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.status}, {self.progress.fraction:.0%}>"

    def _run(self, make_plan: Callable[[Effort], Plan], placement: Placement, deliver: Callable[[Any], T]) -> None:
        self._status = "running"
        try:
            self._value = deliver(self._carry_out(make_plan, placement))
            self._status = "done"
        except BaseException as error:
            self._error = error
            self._status = "cancelled" if isinstance(error, CancelledError) else "failed"
        self._tracker.end(is_complete=self._error is None)
        self._ended.set()

    def _carry_out(self, make_plan: Callable[[Effort], Plan], placement: Placement) -> Report:
        effort = Effort(self._tracker)
        plan = make_plan(effort)
        self._tracker.raise_if_stopped()
        try:
            results = placement.run(plan, self.id, effort)
            self._tracker.raise_if_stopped()
            return plan.finish(results, effort)
        except BaseException:
            plan.abandon()
            raise


def await_result(job: Job[T], meanwhile: Callable[[], None] | None = None) -> T:
    """Ctrl-C cancels the job rather than leaving it running."""
    try:
        if meanwhile:
            meanwhile()
        job.wait()
    except BaseException:
        job.cancel()
        raise
    return job.result()


def _wait_for_jobs() -> None:
    for thread in threading.enumerate():
        if thread.name.startswith(JOB_THREAD_PREFIX):
            thread.join()


# Python shuts its executors down before it joins threads, and a Dask client cannot work without them.
# No public hook runs early enough.
threading._register_atexit(_wait_for_jobs)  # type: ignore[attr-defined]
