"""How far a job has come, and the switch that stops it."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass

from shardpress.errors import CancelledError
from shardpress.latch import Latch

Counts = dict[str, float]

DONE, STORED, RETRIES = "done", "stored", "retries"
FOUND = "found"  # the entries that a scan has found so far
CALLER_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Progress:
    """How far a job has come, in bytes. `total` is None until the job is planned, or until standard input has ended.

    While a compressed file is read, `total` is an estimate from its ratio so far.
    """

    done: int
    total: int | None
    stored: int
    seconds: float

    @property
    def fraction(self) -> float:
        return 0.0 if self.total is None else self.done / self.total if self.total else 1.0

    @property
    def rate(self) -> float:
        """Decoded bytes a second."""
        return self.done / self.seconds if self.seconds else 0.0

    @property
    def ratio(self) -> float | None:
        return self.done / self.stored if self.stored else None

    @property
    def seconds_left(self) -> float | None:
        return (self.total - self.done) / self.rate if self.total is not None and self.rate else None


class Tracker:
    """Counts a job's bytes, retries and seconds in each stage, and can stop it. All its threads share one."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._counts: Counts = {}
        self._taken_back: Counts = {}
        self._total: int | None = None
        self._stored_total: int | None = None
        self._started = time.monotonic()
        self._ended: float | None = None
        self._stop_reason: BaseException | None = None
        self._stopped, self._is_stoppable = Latch(), True
        self.caller_has_left = False
        """It stops the job. Setting it takes no call, so a second Ctrl-C cannot prevent that."""
        self.awaited: Latch | None = None
        """What the job's caller waits on, if it waits for the end and leaves on Ctrl-C."""

    def start(self, total: int | None, stored_total: int | None = None) -> None:
        self._total, self._stored_total, self._started = total, stored_total, time.monotonic()

    def extend(self, nbytes: int | None) -> None:
        """Expect more bytes, for a further round of the job."""
        self._total = None if self._total is None else self._total + (nbytes or 0)

    def end(self, *, is_complete: bool) -> None:
        self._ended = time.monotonic()
        if is_complete:
            self._counts[DONE] = self._total = self.snapshot().done if self._total is None else self._total

    def stop(self, reason: BaseException | None = None) -> None:
        """Stop the job, unless it is committing. The first reason that is given stands."""
        with self._lock:
            if self._is_stoppable:
                self._stop_reason = self._stop_reason or reason or CancelledError("the job was cancelled")
                self._stopped.set()

    def let_caller_stop(self) -> None:
        """Returns once the caller has been awake, so that a Ctrl-C from before this call has stopped the job."""
        if self.awaited:
            enough = self.awaited.wakes + 2  # the first may have been under way
            while self.awaited.wakes < enough:
                self.sleep(CALLER_POLL_SECONDS)

    def pass_last_stop(self) -> None:
        """Raise if the job is stopped, and otherwise ignore later stops: after a commit it is not truly cancelled."""
        with self._lock:
            self.raise_if_stopped()
            self._is_stoppable = False

    def allow_stops(self) -> None:
        """Take stops again, after a commit that did not land."""
        self._is_stoppable = True

    @property
    def is_stopped(self) -> bool:
        if self.caller_has_left:
            self.stop()
        return self._stopped.is_set()

    def raise_if_stopped(self) -> None:
        if self.is_stopped and self._stop_reason:
            raise self._stop_reason

    def sleep(self, seconds: float) -> None:
        self._stopped.wait(seconds)
        self.raise_if_stopped()

    def add(self, counts: Counts) -> None:
        with self._lock:
            add_counts(self._counts, counts)

    def take_back(self, counts: Mapping[str, float]) -> None:
        """Take the work of a failed attempt off the progress."""
        with self._lock:
            add_counts(self._counts, {name: -count for name, count in counts.items()})
            add_counts(self._taken_back, counts)

    def gross_counts(self) -> Counts:
        """Return the counts with the failed attempts too, so that they never fall."""
        with self._lock:
            add_counts(counts := dict(self._counts), self._taken_back)
            return counts

    def reach(self, counts: Counts) -> None:
        """Raise the counts to totals that were counted elsewhere, and may arrive out of order."""
        with self._lock:
            self._counts.update({name: max(count, self._counts.get(name, 0)) for name, count in counts.items()})

    def counts(self) -> Counts:
        with self._lock:
            return dict(self._counts)

    def snapshot(self) -> Progress:
        counts = self.counts()
        done, stored = int(counts.get(DONE, 0)), int(counts.get(STORED, 0))
        total = self._total
        if total is None and self._stored_total and stored and done:
            total = max(done * self._stored_total // stored, done)
        done = done if total is None else min(done, total)
        return Progress(done, total, stored, (self._ended or time.monotonic()) - self._started)


def add_counts(total: Counts, more: Mapping[str, float]) -> None:
    for name, count in more.items():
        total[name] = total.get(name, 0) + count
