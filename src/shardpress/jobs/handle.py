"""A job as the process that asked for it sees it, wherever it runs."""

import concurrent.futures.thread  # noqa: F401  (its exit hook must be older than ours, to run later)
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable

from shardpress.jobs.record import Ending, JobRecord
from shardpress.jobs.reports import Report
from shardpress.latch import Latch

AWAITED_AT_EXIT: weakref.WeakSet["Handle"] = weakref.WeakSet()
"""The interpreter waits for these jobs before it exits. Whatever runs or follows a job keeps its handle alive."""


class Handle(ABC):
    def __init__(self, record: JobRecord) -> None:
        self._record = record
        self.ending: Ending | None = None
        self.ended = Latch()
        self._lock = threading.Lock()
        self._at_end: list[Callable[[], None]] = []

    @property
    def record(self) -> JobRecord:
        return self._record

    def fresh_record(self) -> JobRecord:
        """Return the record as it is now, whereas `record` may lag by a fraction of a second."""
        return self.record

    def report(self) -> Report:
        """Return the report of a job that has ended, or raise its error."""
        if isinstance(self.ending, BaseException):
            raise self.ending
        assert self.ending
        return self.ending

    @abstractmethod
    def ask_to_stop(self) -> None: ...

    def stop(self) -> None:
        """Ask the job to stop, and wait until it has ended in any way."""
        if not self.ended.is_set():
            self.ask_to_stop()
        self.ended.wait()

    def at_end(self, call: Callable[[], None]) -> None:
        """Make the call when the job ends, before anyone else learns of that; or at once, if it has ended."""
        with self._lock:
            if not self.ended.is_set():
                self._at_end.append(call)
                return
        call()

    def end(self, record: JobRecord, ending: Ending) -> None:
        with self._lock:
            self.ending = ending
            while self._at_end:
                self._at_end.pop()()
            self._record = record
            self.ended.set()


def _wait_for_jobs() -> None:
    for handle in list(AWAITED_AT_EXIT):
        handle.ended.wait()


# Python shuts its executors down before it joins threads, and a Dask client cannot work without them.
# No public hook runs early enough.
threading._register_atexit(_wait_for_jobs)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=AWAITED_AT_EXIT.clear)
