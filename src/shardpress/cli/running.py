"""Following a job from the command line."""

import sys
import time
from typing import TextIO

from shardpress.cli import text
from shardpress.cli.output import EXIT_FAILED, EXIT_INTERRUPTED, exit_soon, is_standard_output, show
from shardpress.cli.progress import show_progress
from shardpress.coordinator.handle import Handle
from shardpress.errors import DamageError, StorageError
from shardpress.service.job import report_of
from shardpress.service.pending_job import PendingJob

STOP_SECONDS = 10.0
PLANNING_SECONDS = 2.0
WAKE_SECONDS = 0.05


def follow(job: Handle, as_json: bool, quiet: bool, file: TextIO | None = None) -> None:
    """Wait for the job, and print its report or raise its error."""
    if not quiet:
        show_progress(job)
    job.ended.wait()
    try:
        report = report_of(job)
    except DamageError as error:
        if error.report:
            show(error.report.to_dict(), text.describe_report(error.report), as_json, file)
        raise
    show(report.to_dict(), [] if quiet else text.describe_report(report), as_json, file)


def run(job: PendingJob, as_json: bool, quiet: bool, output: str = "") -> None:
    """Start and `follow`; Ctrl-C cancels the job. If its `output` takes standard output, the report goes to stderr."""
    is_piped = is_standard_output(output)
    try:
        follow(job.start(is_awaited=True), as_json, quiet, sys.stderr if is_piped else None)
    except StorageError as error:
        if is_piped and isinstance(error.__cause__, BrokenPipeError):  # as after `| head`, which needs no message
            sys.exit(EXIT_FAILED)
        raise
    except KeyboardInterrupt:
        _stop(job)
        raise


def leave(pending: PendingJob, as_json: bool) -> None:
    """Start the job and print its id, but first give it a moment to fail on a missing source or the like."""
    try:
        job = pending.start(is_awaited=False)
        deadline = time.monotonic() + PLANNING_SECONDS
        while job.record.progress.total is None and time.monotonic() < deadline and not job.ended.wait(WAKE_SECONDS):
            pass
    except KeyboardInterrupt:  # nobody has its id yet
        _stop(pending)
        raise
    if job.record.status == "failed":
        follow(job, as_json, quiet=True)
    show(job.record.to_dict(), [job.record.id], as_json)


def _stop(job: PendingJob) -> None:
    exit_soon(STOP_SECONDS, EXIT_INTERRUPTED, f"job {job.id} did not stop in time; on a cluster it may go on")
    job.stop()
