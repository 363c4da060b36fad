"""Printing results, and exiting."""

import json
import os
import sys
import threading
from collections.abc import Iterable

from shardpress.display import printable

EXIT_FAILED, EXIT_MISUSED, EXIT_INTERRUPTED = 1, 2, 130


def show(value: object, lines: Iterable[str], as_json: bool) -> None:
    for line in [json.dumps(value)] if as_json else map(printable, lines):
        print(line)
    sys.stdout.flush()


def exit_soon(seconds: float, status: int, problem: str) -> None:
    """Storage that does not answer cannot be interrupted. A dataset is safe from any exit, and workers follow ours."""

    def give_up() -> None:
        print(f"error: {problem}", file=sys.stderr, flush=True)
        os._exit(status)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
