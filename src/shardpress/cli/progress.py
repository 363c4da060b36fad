"""Progress on stderr: a bar on a terminal, and now and then a line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from shardpress.display import printable
from shardpress.engine.progress import Progress
from shardpress.jobs.handle import Handle
from shardpress.jobs.record import JobRecord

REFRESH_SECONDS = 0.1
LOG_SECONDS = 10.0
VERBS = {
    "compress": "Compressing",
    "decompress": "Restoring",
    "verify": "Verifying",
    "repair": "Repairing",
    "forget": "Forgetting",
    "remove": "Removing",
    "diff": "Comparing",
    "load": "Loading",
    "to_zarr": "Writing",
}


def show_progress(job: Handle) -> None:
    """Show the job's progress until it ends."""
    verb = VERBS[job.record.kind]
    if not sys.stderr.isatty():
        while not job.ended.wait(LOG_SECONDS):
            print(f"{verb}: {job.record.describe_progress()}", file=sys.stderr, flush=True)
    elif not job.ended.wait(REFRESH_SECONDS):
        with _bar(verb, job.record) as draw:
            while not job.ended.wait(REFRESH_SECONDS):
                draw(job.record)


@contextmanager
def showing_bytes(total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar for a read that is no job, and yield the call that takes the bytes done so far."""
    started, record = time.monotonic(), replace(JobRecord.new("decompress", ""), status="running")
    with _bar(VERBS[record.kind], record) as draw:
        yield lambda done: draw(replace(record, progress=Progress(done, total, 0, time.monotonic() - started)))


@contextmanager
def _bar(verb: str, first: JobRecord) -> Iterator[Callable[[JobRecord], None]]:
    """Show a bar that vanishes at the end, and yield the call that draws a record's progress on it."""
    from rich import progress as bars
    from rich.console import Console

    def draw(record: JobRecord) -> None:
        total, done = record.progress.total, record.progress.done
        bar.update(task, description=record.describe_progress(), total=total, completed=done, refresh=True)

    columns = (verb, bars.BarColumn(bar_width=None), "{task.description}")
    console = Console(stderr=True)
    bar = bars.Progress(*columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False)
    task = bar.add_task(first.describe_progress(), total=first.progress.total, completed=first.progress.done)
    with bar:
        yield draw


@contextmanager
def showing_steps(verb: str, quiet: bool) -> Iterator[Callable[[str], None]]:
    """Show a spinner for work that is no job, and yield the call that names its current step."""
    if sys.stderr.isatty() and not quiet:
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(verb) as status:
            yield lambda step: status.update(Text(f"{verb} {printable(step)} (a GPU compiles a codec at first use)"))
        return
    logged = time.monotonic()

    def log(step: str) -> None:
        nonlocal logged
        if not quiet and time.monotonic() - logged >= LOG_SECONDS:
            print(f"{verb}: {printable(step)}", file=sys.stderr, flush=True)
            logged = time.monotonic()

    yield log
