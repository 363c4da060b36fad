"""Run a shardpress command, and print when it reached each step, in seconds since the time that comes first.

It is the command's own code, with a note taken at each step. `benchmarks.real_work` runs it.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import shardpress.cli
from shardpress.cli.process import importing_quickly

LAUNCHED = float(sys.argv.pop(1))
moments: dict[str, float] = {}


def note(step: str) -> None:
    moments.setdefault(step, round(time.time() - LAUNCHED, 2))


def watch(owner: Any, name: str, after: Callable[..., object]) -> None:
    real = getattr(owner, name)

    def watched(*arguments: Any, **options: Any) -> Any:
        result = real(*arguments, **options)
        after(*arguments)
        return result

    setattr(owner, name, watched)


def commit(*_: object) -> None:
    note("commit")
    print(json.dumps(moments), flush=True)


if __name__ == "__main__":
    with importing_quickly():
        from shardpress.engine.head_start import HeadStart
        from shardpress.engine.progress import DONE, Tracker
        from shardpress.jobs.local_job import LocalJob

    watch(LocalJob, "_confirm", lambda *_: note("start"))
    watch(HeadStart, "__init__", lambda *_: note("scan"))
    watch(Tracker, "add", lambda _, counts: counts.get(DONE) and note("first byte"))
    watch(HeadStart, "_hand_over", lambda start, _: start.executor.device.runs_kernels and note("GPU ready"))
    watch(HeadStart, "run", lambda *_: note("last byte"))
    watch(Tracker, "end", commit)
    shardpress.cli.main()
