"""Progress on stderr: a bar on a terminal, and now and then a line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shardpress.display import printable
from shardpress.jobs.handle import Handle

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
