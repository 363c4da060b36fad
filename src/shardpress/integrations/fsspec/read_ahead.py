"""The raw stream below an open file, which decodes windows of its entry on all lanes."""

import io
import os
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from shardpress.cluster.in_task import is_in_task
from shardpress.cuda.device import HOST
from shardpress.errors import DamageError, ShardpressError
from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.integrations.fsspec.ranges import Wanted, fill, read_all
from shardpress.operations.load import MIN_TASK_NBYTES
from shardpress.sizes import KIB, MIB
from shardpress.storage.seekable import Seekable
from shardpress.threads import Threads

FIRST_WINDOW_NBYTES, LONGEST_WINDOW_NBYTES, GROWTH = 64 * KIB, 32 * MIB, 4
LEAST_EARLY_NBYTES = 4 * MIB  # shorter windows are not worth a thread
PAUSE_NBYTES, PAUSE_SECONDS = 2 * MIB, 1e-5


class Window(NamedTuple):
    """Memory that starts with a range of the entry."""

    span: range = range(0)
    memory: memoryview = memoryview(b"")


class Early(NamedTuple):
    """A window that is being decoded while the caller uses the one before it."""

    span: range
    future: Future[Window]
    pid: int


class ReadAheadStream(Seekable, io.RawIOBase):
    """An entry, decoded a window at a time. The windows grow while reads go on in order, and shrink at a jump.

    It has no `name`, since a library might open the local file of that name.
    """

    mode = "rb"
    closed = False  # each line asks for it, and the inherited property is slow

    def __init__(self, reader: DatasetReader, entry: Entry, longest_nbytes: int) -> None:
        self._reader, self._entry, self._longest_nbytes = reader, entry, longest_nbytes
        self._size = entry.size
        self._window_nbytes = 0
        self._window = Window()
        self._early: Early | None = None

    def close(self) -> None:
        self._window, self._early, self.closed = Window(), None, True

    def readinto(self, buffer: Any) -> int:
        target, start, nbytes = memoryview(buffer).cast("B"), self._position, 0
        if start not in self._window.span:
            if not (target := target[: max(self._entry.size - start, 0)]):
                return 0
            nbytes = self._decode(target)
        if not nbytes:
            span, memory = self._window
            nbytes = min(len(target), span.stop - start)
            self._let_lanes_on(start, nbytes)
            # NumPy lets go of the GIL for the copy.
            np.frombuffer(target, np.uint8, nbytes)[:] = np.frombuffer(memory, np.uint8, nbytes, start - span.start)
        self._position += nbytes
        return nbytes

    def readall(self) -> bytes:
        [data] = read_all(self._reader, [Wanted(self._entry, range(self._entry.size)[self._position :])])
        self._position += len(data)
        return data

    def _let_lanes_on(self, start: int, nbytes: int) -> None:
        """Pause now and then while the early window is decoded, since its lanes need the GIL between their batches.

        A loop over lines lets go of the GIL only for short copies, and has it back before a waiting thread wakes.
        """
        is_due = nbytes <= FIRST_WINDOW_NBYTES and start % PAUSE_NBYTES < nbytes
        if is_due and self._early and not self._early.future.done():
            time.sleep(PAUSE_SECONDS)

    def _decode(self, target: memoryview) -> int:
        """Move the window to the position and return 0, or else fill `target` itself and return how much of it."""
        start, (last, spare) = self._position, self._window
        is_in_order = 0 <= start - last.stop <= self._window_nbytes
        self._window_nbytes = self._grown(self._window_nbytes if is_in_order else 0)
        self._window, span = Window(), self._span_from(start, self._window_nbytes)
        try:
            if early := self._take_early():
                self._window = early
            elif len(span) > len(target):
                self._window, spare = self._decoded(span, spare), Window().memory
            else:
                fill(self._reader, [(self._entry, start, target)])
                self._window = Window(range(start + len(target), start + len(target)), spare)
                return len(target)
        except DamageError:
            self._window_nbytes = 0
            return self._up_to_damage(target)
        self._begin_early(spare)
        return 0

    def _grown(self, nbytes: int) -> int:
        return min(max(nbytes * GROWTH, FIRST_WINDOW_NBYTES), self._longest_nbytes)

    def _span_from(self, start: int, nbytes: int) -> range:
        """Return a window's range. A long one ends where a task would, so that its tasks are equal and cut no chunk."""
        entry, stop = self._entry, start + nbytes
        if stop < entry.size and nbytes > MIN_TASK_NBYTES and entry.extents is None:
            stop -= (entry.offset + stop - self._reader.shard_at(entry.offset + stop).offset) % MIN_TASK_NBYTES
        return range(start, min(stop, entry.size))

    def _decoded(self, span: range, spare: memoryview) -> Window:
        memory = spare if len(spare) >= len(span) else HOST.empty(len(span)).data
        fill(self._reader, [(self._entry, span.start, memory[: len(span)])])
        return Window(span, memory)

    def _begin_early(self, spare: memoryview) -> None:
        """Begin the next window, unless the cores are a Dask worker's. Its thread ends with it."""
        span = self._span_from(self._window.span.stop, self._grown(self._window_nbytes))
        if span and self._window_nbytes >= LEAST_EARLY_NBYTES and not is_in_task():
            with suppress(RuntimeError):  # the interpreter is exiting
                future = Threads(1, "shardpress-read-ahead").begin(self._decoded, span, spare)
                self._early = Early(span, future, os.getpid())

    def _take_early(self) -> Window | None:
        """Wait for the early window, if the position is in it. A forked child lacks the thread that fills it."""
        early, self._early = self._early, None
        if early and self._position in early.span and early.pid == os.getpid():
            with suppress(ShardpressError):  # it may be about bytes that nobody wants, or about an outage that is over
                return early.future.result()
        return None

    def _up_to_damage(self, target: memoryview) -> int:
        """Fill `target` as far as the bytes are valid, since the caller may not want those that are damaged."""
        filled = 0

        def take(data: memoryview) -> None:
            nonlocal filled
            target[filled : filled + len(data)] = data
            filled += len(data)

        try:
            self._reader.read(self._entry, range(self._position, self._position + len(target)), take)
        except DamageError:
            if not filled:
                raise
        return filled
