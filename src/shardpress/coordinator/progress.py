"""How far a job has come, and the switch that stops it."""

import threading
import time
from dataclasses import dataclass

from shardpress.errors import CancelledError


@dataclass(frozen=True)
class Progress:
    """Sizes are in bytes. `total` is None until the job is planned."""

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
    """Shared between the threads of a job."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._done = self._stored = 0
        self._total: int | None = None
        self._started = time.monotonic()
        self._ended: float | None = None
        self._stop_reason: BaseException | None = None

    def start(self, total: int) -> None:
        self._total, self._started = total, time.monotonic()

    def end(self, *, is_complete: bool) -> None:
        self._ended = time.monotonic()
        if is_complete:
            self._done = self._total or 0

    def stop(self, reason: BaseException | None = None) -> None:
        """The first reason stands."""
        with self._lock:
            self._stop_reason = self._stop_reason or reason or CancelledError("the job was cancelled")

    def raise_if_stopped(self) -> None:
        if self._stop_reason:
            raise self._stop_reason

    def tick(self, nbytes: int, stored_nbytes: int) -> None:
        with self._lock:
            self._done += nbytes
            self._stored += stored_nbytes
        self.raise_if_stopped()

    def reach(self, nbytes: int, stored_nbytes: int) -> None:
        """For totals that are counted elsewhere, and may arrive out of order."""
        with self._lock:
            self._done, self._stored = max((self._done, self._stored), (nbytes, stored_nbytes))

    def snapshot(self) -> Progress:
        with self._lock:
            done = self._done if self._total is None else min(self._done, self._total)
            return Progress(done, self._total, self._stored, (self._ended or time.monotonic()) - self._started)
