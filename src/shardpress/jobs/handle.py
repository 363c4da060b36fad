"""A job as the process that asked for it sees it, wherever it runs."""

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from shardpress.engine.context import JobContext
from shardpress.jobs.record import JobRecord
from shardpress.jobs.reports import Report
from shardpress.latch import Latch

AWAITED_AT_EXIT: weakref.WeakSet["Handle"] = weakref.WeakSet()
"""The interpreter waits for these jobs before it exits. Whatever runs or follows a job keeps its handle alive."""


class Handle(ABC):
    """The caller's hold on a job.

    It exists before its job starts, so `withdraw` reaches the job wherever Ctrl-C broke into `start`.

    The caller and the launch each set a flag before they read the other's, so no job starts unseen by a caller who
    leaves. The caller's is `caller_has_left` of the context's tracker.
    """

    _is_daemon: bool | None = None
    """Whether the thread that launches the job is one. By default it is if the caller's thread is."""

    def __init__(self, record: JobRecord) -> None:
        self._record, self.context = record, JobContext(record.id)
        self.ended, self._launched = Latch(), Latch()
        self._has_confirmed = self._was_refused = False
        self.when_done: Callable[[Report], object] | None = None
        """Is called if the job succeeds, before anyone else learns of that. Its errors are dropped."""

    @property
    def record(self) -> JobRecord:
        return self._record

    def describe(self, sources: Iterable[str], settings: Mapping[str, Any]) -> None:
        """Add to what a cluster will show of the job."""
        self._record = self._record.about(sources, settings)

    def fresh_record(self) -> JobRecord:
        """Return the record as it is now, whereas `record` may lag by a fraction of a second."""
        return self.record

    def start(self, *, is_awaited: bool) -> None:
        """Launch the job. `is_awaited` promises that the caller waits for the end, and withdraws on Ctrl-C."""
        self.context.tracker.awaited = self.ended if is_awaited else None
        # Signals raise only in the main thread, so another one launches the job whole or not at all.
        # It is kept, since freeing it runs a finaliser, where Python would drop the interrupt.
        name = f"shardpress-job-{self._record.id}"
        self._thread = threading.Thread(target=self._try_launch, name=name, daemon=self._is_daemon)
        try:
            self._thread.start()
        except RuntimeError as error:
            if isinstance(error.__context__, KeyboardInterrupt):  # it broke into the locking in there
                raise error.__context__ from None
            raise
        self._launched.wait()
        if self._was_refused:
            self._record.report()  # which raises the reason

    def withdraw(self) -> None:
        """Leave the job. Return once it has ended, or is sure never to start."""
        self.context.tracker.caller_has_left = True
        if self._has_confirmed:
            self._launched.wait()
            self.stop()

    @abstractmethod
    def ask_to_stop(self) -> None: ...

    def stop(self) -> None:
        """Ask the job to stop, and wait until it has ended in any way."""
        if not self.ended.is_set():
            self.ask_to_stop()
        self.ended.wait()

    def end(self, record: JobRecord) -> None:
        if self.when_done and isinstance(record.ending, Report):
            with suppress(Exception):
                self.when_done(record.ending)
        self._record, self.when_done = record, None
        self.ended.set()

    @abstractmethod
    def _launch(self) -> None:
        """Set the job going. To let `start` return before this does, set `_launched`."""

    def _confirm(self) -> None:
        """Raise if the caller has left. The launch calls it before it does anything that would have to be undone."""
        self._has_confirmed = True
        self.context.raise_if_stopped()

    def _try_launch(self) -> None:
        try:
            self._launch()
        except BaseException as error:
            self._was_refused = True
            self.end(self._record.ended(error, self.context))
        self._launched.set()


def _wait_for_jobs() -> None:
    for handle in list(AWAITED_AT_EXIT):
        handle.ended.wait()


# Python shuts its executors down before it joins threads, and a Dask client cannot work without them.
# No public hook runs early enough.
with suppress(RuntimeError):  # a thread may import this module after the main thread has ended
    import concurrent.futures.thread  # noqa: F401  (its exit hook must be older than ours, to run later)

    threading._register_atexit(_wait_for_jobs)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=AWAITED_AT_EXIT.clear)
