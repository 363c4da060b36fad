"""Budgets: how much of a device's memory, and of pinned memory, all the lanes of this process may hold."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import ClassVar

from shardpress.latch import WAKE_SECONDS
from shardpress.retry import raise_if_stopped

PATIENCE_SECONDS = 30.0


class Budget:
    def __init__(self, limit: float) -> None:
        self.limit, self.used = limit, 0
        self.shares: dict[Claim, int] = {}


class Claim:
    """A lane's shares of the budgets. It keeps them while it is idle, until another lane needs the room."""

    lock: ClassVar["threading.RLock"]
    """One for all claims, since the lanes of every GPU share the pinned budget."""
    _changed: ClassVar[threading.Condition]
    _tickets = itertools.count(1)

    @classmethod
    def make_lock(cls) -> None:
        cls.lock = threading.RLock()
        cls._changed = threading.Condition(cls.lock)

    def __init__(self, budgets: set[Budget], free_buffers: Callable[[], None]) -> None:
        self._budgets, self._free_buffers = budgets, free_buffers
        self._job: str | None = None
        self._ticket = 0  # in the order in which lanes began their work; 0 while idle

    def begin(self, job: str | None, shares: Mapping[Budget, int]) -> None:
        """Wait for all the shares at once, so that no two lanes each hold what the other waits for.

        A job that has no lane overdraws in the end, since those that hold the memory may wait for it behind a pipe.
        """
        deadline = time.monotonic() + PATIENCE_SECONDS
        with self.lock:
            while lacking := [share for share in shares.items() if share[1] > share[0].shares.get(self, -1)]:
                fits = all(self._make_room(budget, size) or budget.shares.keys() <= {self} for budget, size in lacking)
                if fits or (time.monotonic() > deadline and not self._has_lane(job)):
                    for share in lacking:
                        self._take(*share)
                else:
                    self._wait()
            self._job, self._ticket = job, next(self._tickets)

    def extend(self, budget: Budget, nbytes: int) -> None:
        """Raise a share to `nbytes`, for a chunk that is larger than a batch.

        A job's oldest lane never waits, since the others may be waiting for it. So it alone can overdraw the budget.
        """
        with self.lock:
            while not self._make_room(budget, nbytes) and any(map(self._comes_after, budget.shares)):
                self._wait()
            self._take(budget, max(nbytes, budget.shares[self]))

    def end(self) -> None:
        with self.lock:
            self._ticket = 0
            for budget in self._budgets:
                if budget.used > budget.limit:
                    self.give_back()
            self._changed.notify_all()

    def give_back(self) -> None:
        """Free the buffers of an idle lane."""
        with self.lock:
            self._free_buffers()
            for budget in self._budgets:
                budget.used -= budget.shares.pop(self, 0)

    def _make_room(self, budget: Budget, nbytes: int) -> bool:
        while (more := nbytes - budget.shares.get(self, 0)) > 0 and budget.used + more > budget.limit:
            if not (idle := [other for other in budget.shares if not other._ticket and other is not self]):
                return False
            idle[0].give_back()
        return True

    def _take(self, budget: Budget, nbytes: int) -> None:
        budget.used += nbytes - budget.shares.get(self, 0)
        budget.shares[self] = nbytes

    def _has_lane(self, job: str | None) -> bool:
        return any(other._ticket and other._job == job for budget in self._budgets for other in budget.shares)

    def _comes_after(self, other: "Claim") -> bool:
        return other._job == self._job and 0 < other._ticket < self._ticket

    def _wait(self) -> None:
        raise_if_stopped()
        self._changed.wait(WAKE_SECONDS)


Claim.make_lock()
os.register_at_fork(after_in_child=Claim.make_lock)
