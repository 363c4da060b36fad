"""Printing results, and exiting."""

import io
import json
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TextIO

from shardpress.display import printable
from shardpress.errors import ShardpressError

EXIT_FAILED, EXIT_MISUSED, EXIT_DOUBTED, EXIT_INTERRUPTED = 1, 2, 3, 130


def show(value: object, lines: Iterable[str], as_json: bool, file: TextIO | None = None) -> None:
    for line in [json.dumps(value)] if as_json else map(printable, lines):
        print(line, file=file)
    sys.stdout.flush()


def is_standard_output(path: str) -> bool:
    """Whether the path is - or another name for standard output, such as /dev/stdout."""
    try:
        return path == "-" or os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno()))
    except (OSError, ValueError):
        return False


class _Lenient(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def survive_lost_readers() -> None:
    """Ignore broken pipes from now on. Ctrl-C also ends a `tee` of our output, and that must not change the status."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__"):
            raw = _Lenient(stream.fileno(), "w", closefd=False)
            setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(raw), stream.encoding, stream.errors, None, True))


def exit_soon(seconds: float, status: int, message: str, condition: Callable[[], bool] = lambda: True) -> None:
    """Exit by force after `seconds`, if the condition then holds.

    Storage that does not answer cannot be interrupted. A dataset is safe from any exit, and workers follow ours.
    """

    def give_up() -> None:
        with suppress(ShardpressError):
            if condition():
                print(printable(message), file=sys.stderr, flush=True)
                os._exit(status)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
