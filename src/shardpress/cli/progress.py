"""A job's progress on stderr: a bar on a terminal, and now and then a line in a log."""

import sys

from shardpress.coordinator.handle import Handle

REFRESH_SECONDS = 0.1
LOG_SECONDS = 10.0
VERBS = {"compress": "Compressing", "decompress": "Restoring", "verify": "Verifying"}


def show_progress(job: Handle) -> None:
    """Until the job ends."""
    verb = VERBS[job.record.kind]
    if not sys.stderr.isatty():
        while not job.ended.wait(LOG_SECONDS):
            print(f"{verb}: {job.record.describe_progress()}", file=sys.stderr, flush=True)
    elif not job.ended.wait(REFRESH_SECONDS):
        _show_bar(job, verb)


def _show_bar(job: Handle, verb: str) -> None:
    from rich import progress as bars
    from rich.console import Console

    columns = (verb, bars.BarColumn(bar_width=None), "{task.description}")
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=None)
        while not job.ended.wait(REFRESH_SECONDS):
            now = job.record
            total, done = now.progress.total, now.progress.done
            bar.update(task, description=now.describe_progress(), total=total, completed=done, refresh=True)
