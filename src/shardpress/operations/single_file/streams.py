"""Writing to descriptors: standard output, FIFOs and devices, whose readers may be slow."""

import errno
import io
import os
import select
import stat
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice

from shardpress.engine.progress import Tracker
from shardpress.errors import UsageError, storage_errors
from shardpress.sources.pipe import WAKE_MILLISECONDS, enlarge_pipe
from shardpress.storage.files import Buffer, Input
from shardpress.storage.paths import open_without_blocking

MOST_BUFFERS = 1024  # in one system call

Write = Callable[[Sequence[Buffer]], None]


def refuse_the_source(status: os.stat_result, source: Input) -> None:
    if source.status and os.path.samestat(status, source.status):
        raise UsageError(f"{source.name!r} is both the input and the output")


@contextmanager
def open_stream(path: str | None, source: Input, tracker: Tracker, is_compressed: bool) -> Iterator[Write]:
    """Open a FIFO or a device for writing, or standard output if there is no path."""
    name = path or "standard output"
    with ExitStack() as opened:
        descriptor = _named_stream(path, tracker, opened) if path else _standard_output(opened)
        if descriptor is None:
            yield sys.stdout.buffer.writelines
            return
        if is_compressed and os.isatty(descriptor):
            raise UsageError(f"{name} is a terminal; redirect it, or give a file's name")
        refuse_the_source(os.fstat(descriptor), source)
        enlarge_pipe(descriptor)
        yield partial(write_all, descriptor, name, tracker)


def _standard_output(opened: ExitStack) -> int | None:
    """Return its descriptor, if it has one."""
    if not hasattr(sys.stdout, "buffer"):
        raise UsageError("standard output is closed, or takes only text")
    sys.stdout.flush()
    try:
        descriptor = sys.stdout.fileno()
    except io.UnsupportedOperation:
        return None
    with suppress(OSError):  # a descriptor of our own can wait without blocking, and so be cancelled
        if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            descriptor = open_without_blocking(f"/proc/self/fd/{descriptor}", os.O_WRONLY)
            opened.callback(os.close, descriptor)
    return descriptor


def _named_stream(path: str, tracker: Tracker, opened: ExitStack) -> int:
    """Open it, and wait for a reader if it is a named FIFO that has none yet."""
    with storage_errors("write", path):
        while True:
            try:
                descriptor = open_without_blocking(path, os.O_WRONLY | os.O_APPEND)
                opened.callback(os.close, descriptor)
                return descriptor
            except OSError as error:
                if not (error.errno == errno.ENXIO and stat.S_ISFIFO(os.lstat(path).st_mode)):
                    raise
            tracker.sleep(WAKE_MILLISECONDS / 1000)


def write_all(descriptor: int, name: str, tracker: Tracker, buffers: Sequence[Buffer]) -> None:
    rest = deque(filter(None, buffers))
    with storage_errors("write", name):
        while rest:
            try:
                written = os.writev(descriptor, list(islice(rest, MOST_BUFFERS)))
            except BlockingIOError:
                _await_room(descriptor, tracker)
                continue
            while rest and written >= len(rest[0]):
                written -= len(rest.popleft())
            if written:
                rest[0] = memoryview(rest[0])[written:]


def _await_room(descriptor: int, tracker: Tracker) -> None:
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT)
    while not poller.poll(WAKE_MILLISECONDS):
        tracker.raise_if_stopped()
