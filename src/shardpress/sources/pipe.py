"""Reading what can be read only once, in order, and may stay silent for long."""

import fcntl
import io
import os
import select
import stat
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from shardpress.cuda.device import HostBytes
from shardpress.engine.progress import Tracker
from shardpress.errors import UsageError, storage_errors
from shardpress.sizes import MIB
from shardpress.storage.access import Access
from shardpress.storage.files import Input

PIPE_NBYTES = MIB
LONGEST_EMPTY_NBYTES = MIB - 1
WAKE_MILLISECONDS = 200


class Pipe(Input):
    def __init__(self, file: Any, name: str, tracker: Tracker, *, is_pipe: bool = True) -> None:
        self.file, self.name, self.is_pipe, self._tracker = file, name, is_pipe, tracker
        self._poller, self._has_ended = _poller_for(file), False
        self._whole = bytearray() if is_pipe else None  # while the input is short enough to be an empty one
        self.status = _regular_status(file)
        if self.status:  # only a file that was redirected to it restricts anything
            self.access = replace(Access.of(f"/proc/self/fd/{file.fileno()}", self.status), cause=name)

    def emptiness(self) -> str | None:
        from shardpress.sources.emptiness import emptiness_of  # with its libraries, which no other job needs

        problem = None if self._whole is None else emptiness_of(bytes(self._whole), LONGEST_EMPTY_NBYTES)
        return problem and f"{self.name} {problem}"

    def close(self) -> None:
        """Do nothing, since standard input stays open."""

    @classmethod
    def standard_input(cls, tracker: Tracker) -> Self:
        if not hasattr(sys.stdin, "buffer") or sys.stdin.isatty():
            raise UsageError("standard input is a terminal or closed; pipe data in, or write ./- for a file named -")
        return cls(sys.stdin.buffer, "standard input", tracker)

    def read_into(self, buffer: HostBytes) -> int:
        """Read until the first end and never again, since a FIFO goes on if another writer opens it."""
        filled = 0
        with storage_errors("read", self.name):
            while filled < buffer.size and not self._has_ended:
                self._tracker.raise_if_stopped()
                if self._poller is None or self._poller.poll(WAKE_MILLISECONDS):
                    if (nbytes := self.file.readinto1(buffer[filled:].data)) == 0:
                        if not self.status:  # Ctrl-C ends a producer too, which looks like the end
                            self._tracker.let_caller_stop()
                        self._has_ended = True
                    filled += nbytes or 0
        if self._whole is not None and len(self._whole) + filled <= LONGEST_EMPTY_NBYTES:
            self._whole += buffer[:filled].data
        else:
            self._whole = None
        return filled


def _regular_status(file: Any) -> os.stat_result | None:
    with suppress(OSError):
        if stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
            return status
    return None


def _poller_for(file: Any) -> "select.poll | None":
    """Return a poller if the file has a descriptor, so that a job can be cancelled while its pipe is silent."""
    try:
        descriptor = file.fileno()
    except io.UnsupportedOperation:
        return None
    enlarge_pipe(descriptor)
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return poller


def enlarge_pipe(descriptor: int) -> None:
    """Enlarge a pipe's buffer, which saves calls. Any other descriptor is left as it is."""
    with suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIPE_NBYTES)
