"""A job, wherever it runs."""

import html
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, TypeVar

from shardpress.coordinator.handle import Handle
from shardpress.coordinator.progress import Progress
from shardpress.coordinator.record import JobRecord, JobStatus
from shardpress.coordinator.reports import Report
from shardpress.display import printable
from shardpress.service.pending_job import PendingJob

T = TypeVar("T")


class Job(Generic[T]):
    """Made by `submit` and `get_job`."""

    def __init__(self, handle: Handle, deliver: Callable[[Any], T]) -> None:
        self.id = handle.record.id
        self._handle = handle
        self._outcome: Future[T] = Future()
        handle.at_end(partial(self._settle, deliver))  # before another job can replace its dataset

    @property
    def status(self) -> JobStatus:
        return self._handle.fresh_record().status

    @property
    def progress(self) -> Progress:
        return self._handle.fresh_record().progress

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the job has ended, in any way."""
        return self._handle.ended.wait(timeout)

    def result(self, timeout: float | None = None) -> T:
        """Wait, then return the result or raise the job's error. After a `TimeoutError` the job goes on."""
        if not self.wait(timeout):
            raise TimeoutError(f"job {self.id} is still {self.status}")
        return self._outcome.result()

    def cancel(self) -> bool:
        """Stop the job and wait until it has stopped. False if it ended otherwise first."""
        self._handle.stop()
        return self.status == "cancelled"

    def __repr__(self) -> str:
        record = self._handle.fresh_record()
        return f"<Job {self.id} {record.status}, {record.progress.fraction:.0%}>"

    def _repr_html_(self) -> str:
        return _as_html(self._handle.fresh_record())

    def _settle(self, deliver: Callable[[Any], T]) -> None:
        try:
            self._outcome.set_result(deliver(report_of(self._handle)))
        except BaseException as error:
            self._outcome.set_exception(error)


def report_of(handle: Handle) -> Report:
    """Of a job that has ended."""
    if isinstance(handle.ending, BaseException):
        raise handle.ending
    assert handle.ending
    return handle.ending


def start_job(pending: PendingJob, deliver: Callable[[Any], T], *, wait: bool) -> Job[T]:
    """Ctrl-C cancels the job, which the caller could not reach any more."""
    try:
        job = Job(pending.start(is_awaited=wait), deliver)
        if wait:
            job.wait()
        return job
    except BaseException as error:
        pending.caller.has_left = True  # before any call
        if (handle := pending.stop()) and isinstance(handle.ending, Report):
            error.add_note(f"It was too late to cancel: {describe_end(handle)}.")
        raise


def describe_end(handle: Handle) -> str:
    """For someone who has interrupted a job that is done all the same."""
    record = handle.record
    return f"{record.dataset!r} was committed" if record.kind == "compress" else f"the {record.kind} job is done"


def _as_html(record: JobRecord) -> str:
    def text(value: str) -> str:
        return html.escape(printable(value))

    progress = record.progress
    notes = "".join(f"<div>{text(note)}</div>" for note in (*record.warnings, *filter(None, [record.error])))
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'  # dollar signs in a name are no TeX
        f"<div><b>{record.kind}</b> <code>{text(record.dataset)}</code>: job {record.id}, <b>{record.status}</b></div>"
        f'<progress value="{progress.fraction:.3f}"></progress> {text(record.describe_progress())}{notes}</div>'
    )
