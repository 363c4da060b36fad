"""A job, wherever it runs."""

import inspect
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar

from shardpress.display import printable
from shardpress.engine.progress import Progress
from shardpress.jobs.handle import Handle
from shardpress.jobs.record import JobRecord, JobStatus
from shardpress.jobs.reports import Report

T = TypeVar("T")
P = ParamSpec("P")
Prepared = tuple[Handle, Callable[[Report], Any]]
"""A job that has not started, and what makes its result from its report."""


class Job(Generic[T]):
    """Made by `submit`, `submit_zarr`, `Dataset.submit_load` and `get_job`."""

    def __init__(self, handle: Handle, deliver: Callable[[Any], T]) -> None:
        self.id = handle.record.id
        self._handle = handle
        self._outcome: Future[T] = Future()
        handle.at_end(partial(self._deliver, deliver))  # before another job can replace its dataset

    @property
    def status(self) -> JobStatus:
        return self._handle.fresh_record().status

    @property
    def progress(self) -> Progress:
        return self._handle.fresh_record().progress

    @property
    def report(self) -> Report | None:
        """What the job says of its work, once it is done."""
        ending = self._handle.ending if self._handle.ended.is_set() else None
        return ending if isinstance(ending, Report) else None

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

    def _deliver(self, deliver: Callable[[Any], T]) -> None:
        try:
            self._outcome.set_result(deliver(self._handle.report()))
        except BaseException as error:
            self._outcome.set_exception(error)


def started(job: Job[T], *, wait: bool) -> Job[T]:
    """Start the job, and wait for it if asked to. Ctrl-C cancels it, since the caller could not reach it any more."""
    handle = job._handle
    try:
        handle.start(is_awaited=wait)
        if wait:
            job.wait()
        return job
    except BaseException as error:
        handle.context.tracker.caller_has_left = True  # before any call
        handle.withdraw()
        if isinstance(handle.ending, Report):
            error.add_note(f"It was too late to cancel: {describe_end(handle)}.")
        raise


def public_calls(
    prepare: Callable[P, Prepared], submit_name: str, wait_name: str, result: str
) -> tuple[Callable[P, Job[Any]], Callable[P, Any]]:
    """Make two calls with the arguments of `prepare`: one that starts its job, and one that also waits for it."""

    def submit(*arguments: P.args, **options: P.kwargs) -> Job[Any]:
        return started(Job(*prepare(*arguments, **options)), wait=False)

    def wait(*arguments: P.args, **options: P.kwargs) -> Any:
        return started(Job(*prepare(*arguments, **options)), wait=True).result()

    submit.__doc__, wait.__doc__ = prepare.__doc__, f"`{submit_name}`, then wait for {result}.\n\n    {prepare.__doc__}"
    prepare.__qualname__ = submit_name  # which the error for a wrong argument shows
    for call, name in ((submit, submit_name), (wait, wait_name)):
        call.__name__, call.__qualname__, call.__module__ = name, name, prepare.__module__  # so that it pickles by name
        returned = call.__annotations__["return"]
        call.__annotations__ = prepare.__annotations__ | {"return": returned}
        signature = inspect.signature(prepare).replace(return_annotation=returned)
        call.__signature__ = signature  # type: ignore[union-attr]
    return submit, wait


def as_it_is(report: Report) -> Report:
    return report


def describe_end(handle: Handle) -> str:
    """Say what a job has done, for someone who interrupted it too late."""
    record = handle.record
    return (
        f"{record.dataset!r} was committed"
        if record.kind in ("compress", "to_zarr")
        else f"the {record.kind} job is done"
    )


def _as_html(record: JobRecord) -> str:
    import html

    def text(value: str) -> str:
        return html.escape(printable(value))

    progress = record.progress
    notes = "".join(f"<div>{text(note)}</div>" for note in (*record.warnings, *filter(None, [record.error])))
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'  # dollar signs in a name are no TeX
        f"<div><b>{record.kind}</b> <code>{text(record.dataset)}</code>: job {record.id}, <b>{record.status}</b></div>"
        f'<progress value="{progress.fraction:.3f}"></progress> {text(record.describe_progress())}{notes}</div>'
    )
