"""A job, wherever it runs."""

import inspect
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, get_args

from shardpress.display import printable, readable
from shardpress.engine.progress import Progress
from shardpress.jobs.handle import Handle
from shardpress.jobs.record import JobRecord, JobStatus
from shardpress.jobs.reports import Report

T = TypeVar("T")
P = ParamSpec("P")


class Job(Generic[T]):
    """Made by `submit`, `submit_zarr`, `Dataset.submit_load` and `get_job`."""

    def __init__(self, handle: Handle, deliver: Callable[[Any], T] = lambda report: report) -> None:
        """`deliver` makes the result from the report, once."""
        self.id = handle.record.id
        self._handle, self._deliver, self._delivered = handle, deliver, list[T]()

    @property
    def status(self) -> JobStatus:
        return self._handle.fresh_record().status

    @property
    def progress(self) -> Progress:
        return self._handle.fresh_record().progress

    @property
    def report(self) -> Report | None:
        """What the job says of its work, once it is done."""
        ending = self._handle.record.ending
        return ending if isinstance(ending, Report) else None

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the job has ended, in any way."""
        return self._handle.ended.wait(timeout)

    def result(self, timeout: float | None = None) -> T:
        """Wait, then return the result or raise the job's error. After a `TimeoutError` the job goes on."""
        if not self.wait(timeout):
            raise TimeoutError(f"job {self.id} is still {self.status}")
        return self._result_of(self._handle.record.report())

    def cancel(self) -> bool:
        """Stop the job and wait until it has stopped. False if it ended otherwise first."""
        self._handle.stop()
        return self.status == "cancelled"

    def __repr__(self) -> str:
        record = self._handle.fresh_record()
        return f"<Job {self.id} {record.status}, {record.progress.fraction:.0%}>"

    def _repr_html_(self) -> str:
        return _as_html(self._handle.fresh_record())

    def _result_of(self, report: Report) -> T:
        if not self._delivered:
            self._delivered.append(self._deliver(report))
        return self._delivered[0]


def started(job: Job[T], *, wait: bool, delivers_early: bool = True) -> Job[T]:
    """Start the job, and wait for it if asked to. Ctrl-C cancels it, since the caller could not reach it any more.

    An early result is made as the job ends, before another job can replace its dataset; any other by `result`.
    """
    handle = job._handle
    handle.when_done = job._result_of if delivers_early else None
    try:
        handle.start(is_awaited=wait)
        if wait:
            job.wait()
        return job
    except BaseException as error:
        handle.context.tracker.caller_has_left = True  # before any call
        handle.withdraw()
        if isinstance(handle.record.ending, Report):
            error.add_note(f"It was too late to cancel: {describe_end(handle)}.")
        raise


def starting_call(prepare: Callable[P, Job[T]], name: str) -> Callable[P, Job[T]]:
    """Make a public call with the arguments of `prepare`, which starts the job that `prepare` makes."""

    def call(*arguments: P.args, **options: P.kwargs) -> Job[T]:
        return started(prepare(*arguments, **options), wait=False)

    _present_as(call, prepare, name, prepare.__annotations__["return"], "")
    return call


def waiting_call(prepare: Callable[P, Job[T]], name: str, preface: str = "") -> Callable[P, T]:
    """Like `starting_call`, but the call also waits for the result. `preface` starts its docstring."""

    def call(*arguments: P.args, **options: P.kwargs) -> T:
        return started(prepare(*arguments, **options), wait=True).result()

    _present_as(call, prepare, name, get_args(prepare.__annotations__["return"])[0], preface)
    return call


def _present_as(call: Any, prepare: Callable[..., Any], name: str, returned: object, preface: str) -> None:
    call.__name__, call.__qualname__, call.__module__ = name, name, prepare.__module__  # so that it pickles by name
    call.__doc__ = f"{preface}\n\n    {prepare.__doc__}".lstrip()
    call.__annotations__ = prepare.__annotations__ | {"return": returned}
    call.__signature__ = inspect.signature(prepare).replace(return_annotation=returned)
    if not preface:
        prepare.__qualname__ = name  # which the error for a wrong argument shows


def describe_end(handle: Handle) -> str:
    """Say what a job has done, for someone who interrupted it too late."""
    record = handle.record
    return (
        f"{record.dataset!r} was committed"
        if record.kind in ("compress", "forget", "remove", "to_zarr")
        else f"the {record.kind} job is done"
    )


def _as_html(record: JobRecord) -> str:
    import html

    def text(value: str) -> str:
        return html.escape(printable(value))

    progress = record.progress
    notes = "".join(f"<div>{text(readable(note))}</div>" for note in (*record.warnings, *filter(None, [record.error])))
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'  # dollar signs in a name are no TeX
        f"<div><b>{record.kind}</b> <code>{text(record.dataset)}</code>: job {record.id}, <b>{record.status}</b></div>"
        f'<progress value="{progress.fraction:.3f}"></progress> {text(record.describe_progress())}{notes}</div>'
    )
