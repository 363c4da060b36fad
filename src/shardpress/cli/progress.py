"""A job's progress on stderr: a bar on a terminal, and now and then a line in a log."""

import sys
from datetime import timedelta
from typing import Any

from shardpress.cli.text import format_rate
from shardpress.coordinator.progress import Progress
from shardpress.service.job import Job
from shardpress.sizes import format_size

REFRESH_SECONDS = 0.1
LOG_SECONDS = 10.0


def describe_progress(progress: Progress) -> str:
    if progress.total is None:
        return "preparing"
    parts = [f"{progress.fraction:.0%} of {format_size(progress.total)}", format_rate(progress.rate)]
    if progress.ratio:
        parts.append(f"ratio {progress.ratio:.2f}")
    if progress.seconds_left is not None:
        parts.append(f"{timedelta(seconds=round(progress.seconds_left))} left")
    return ", ".join(parts)


def show_progress(job: Job[Any], verb: str) -> None:
    """Until the job ends."""
    if not sys.stderr.isatty():
        while not job.wait(LOG_SECONDS):
            print(f"{verb}: {describe_progress(job.progress)}", file=sys.stderr, flush=True)
    elif not job.wait(REFRESH_SECONDS):
        _show_bar(job, verb)


def _show_bar(job: Job[Any], verb: str) -> None:
    from rich import progress as bars
    from rich.console import Console

    columns = (verb, bars.BarColumn(bar_width=None), "{task.description}")
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=None)
        while not job.wait(REFRESH_SECONDS):
            now = job.progress
            bar.update(task, description=describe_progress(now), total=now.total, completed=now.done, refresh=True)
