"""Following a job from the command line."""

import sys
import time
from collections.abc import Callable
from typing import TextIO

from shardpress.api.job import describe_end
from shardpress.cli import text
from shardpress.cli.output import (
    EXIT_FAILED,
    EXIT_INTERRUPTED,
    exit_soon,
    is_standard_output,
    show,
    survive_lost_readers,
)
from shardpress.cli.progress import show_progress
from shardpress.cli.signals import outlast_interrupts
from shardpress.display import readable
from shardpress.errors import PartialError, StorageError
from shardpress.jobs.handle import Handle
from shardpress.jobs.reports import Report

STOP_SECONDS = 10.0
LOOK_SECONDS = 2.0  # for reading the root of a job that has not stopped
PLANNING_SECONDS = 2.0
WAKE_SECONDS = 0.05

HasCommitted = Callable[[str], bool]
"""Says whether the job with the given id has committed, from a look at its destination."""


def follow(job: Handle, as_json: bool, quiet: bool) -> None:
    """Wait for the job, and print its report or raise its error."""
    _wait_for(job, quiet)
    show_end(job.record.report, as_json, quiet)


def run(job: Handle, as_json: bool, quiet: bool, output: str = "", has_committed: HasCommitted | None = None) -> None:
    """Start and `follow`; Ctrl-C cancels the job. If its `output` takes standard output, the report goes to stderr."""
    is_piped = is_standard_output(output)
    try:
        job.start(is_awaited=True)
        _wait_for(job, quiet)
        outlast_interrupts()
    except KeyboardInterrupt:
        _stop(job, has_committed)
    try:
        show_end(job.record.report, as_json, quiet, sys.stderr if is_piped else None)
    except StorageError as error:
        if is_piped and isinstance(error.__cause__, BrokenPipeError):  # as after `| head`, which needs no message
            sys.exit(EXIT_FAILED)
        raise


def step(job: Handle, quiet: bool, has_committed: HasCommitted | None = None) -> Report:
    """Run one of a command's several jobs, and return its report or raise its error. Ctrl-C ends the command."""
    try:
        job.start(is_awaited=True)
        _wait_for(job, quiet)
    except KeyboardInterrupt:
        _stop(job, has_committed)
        raise
    return job.record.report()


def leave(job: Handle, as_json: bool, has_committed: HasCommitted | None = None) -> None:
    """Start the job and print its id, but first give it a moment to fail on a missing source or the like."""
    try:
        job.start(is_awaited=False)
        deadline = time.monotonic() + PLANNING_SECONDS
        while job.record.progress.total is None and time.monotonic() < deadline and not job.ended.wait(WAKE_SECONDS):
            pass
        outlast_interrupts()
    except KeyboardInterrupt:  # nobody has its id yet
        _stop(job, has_committed)
    if job.record.status == "failed":
        follow(job, as_json, quiet=True)
    show(job.record.to_dict(), [job.record.id], as_json)


def show_end(get_report: Callable[[], Report], as_json: bool, quiet: bool, file: TextIO | None = None) -> None:
    """Print a report. That of a failure is printed even if `quiet`, and its error is raised again."""
    try:
        report = get_report()
    except PartialError as error:
        if error.report:
            show(error.report.to_dict(), text.describe_report(error.report), as_json, file)
            error.args = (text.with_short_shard_names(str(error), error.report),)
        raise
    show(report.to_dict(), [] if quiet else text.describe_report(report), as_json, file)


def _wait_for(job: Handle, quiet: bool) -> None:
    if not quiet:
        show_progress(job)
    job.ended.wait()


def _stop(job: Handle, has_committed: HasCommitted | None) -> None:
    """Stop an interrupted job. Return if it came to its end all the same; else say so, and raise the interrupt."""
    outlast_interrupts()
    survive_lost_readers()
    is_stopping = True
    if has_committed:
        late = "warning: interrupted too late to cancel: the dataset was committed; the next job will clean up after it"
        exit_soon(STOP_SECONDS, 0, late, lambda: is_stopping and has_committed(job.record.id))
    unknown = f"error: job {job.record.id} did not stop in time, so it may or may not take effect; run it again to see"
    exit_soon(STOP_SECONDS + LOOK_SECONDS, EXIT_INTERRUPTED, unknown, lambda: is_stopping)
    job.withdraw()
    is_stopping = False
    if job.record.status == "done":
        _tell(f"warning: interrupted too late to cancel: {describe_end(job)}")
        return
    if isinstance(ending := job.record.ending, PartialError) and ending.report:
        return
    if job.record.error:
        _tell(f"error: interrupted, and {job.record.error}")
    else:
        _tell("interrupted: nothing was committed" if has_committed else "interrupted before the end")
    exit_soon(STOP_SECONDS, EXIT_INTERRUPTED, "error: the command did not end in time")
    raise KeyboardInterrupt


def _tell(message: str) -> None:
    print(readable(message), file=sys.stderr)
