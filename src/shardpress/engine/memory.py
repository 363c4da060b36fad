"""Budgets: how much of a device's memory, and of pinned memory, all the lanes of this process may hold."""

import itertools
import threading
from collections.abc import Callable, Mapping

from shardpress.latch import WAKE_SECONDS
from shardpress.retry import raise_if_stopped


class Budget:
    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.shares: dict[Claim, int] = {}

    def fits(self, claim: "Claim", nbytes: int) -> bool:
        return sum(self.shares.values()) - self.shares.get(claim, 0) + nbytes <= self.limit


class Claim:
    """A lane's shares of the budgets. It keeps them while it is idle, until another lane needs the room."""

    changed = threading.Condition()  # one for all claims, since the lanes of every GPU share the pinned budget
    _tickets = itertools.count(1)

    def __init__(self, budgets: set[Budget], free_buffers: Callable[[], None]) -> None:
        self._budgets, self._free_buffers = budgets, free_buffers
        self._job: str | None = None
        self._ticket = 0  # in the order in which lanes began their work; 0 while idle

    def begin(self, job: str | None, shares: Mapping[Budget, int]) -> None:
        """Wait for all the shares at once, so that no two lanes each hold what the other waits for."""
        with self.changed:
            while not all(self._make_room(*share) or self._is_alone_in(share[0]) for share in shares.items()):
                self._wait()
            for budget, nbytes in shares.items():
                budget.shares[self] = max(nbytes, budget.shares.get(self, 0))
            self._job, self._ticket = job, next(self._tickets)

    def extend(self, budget: Budget, nbytes: int) -> None:
        """Raise a share to `nbytes`, for a chunk that is larger than a batch.

        A job's oldest lane never waits, since the others may be waiting for it. So it alone can overdraw the budget.
        """
        with self.changed:
            while not self._make_room(budget, nbytes) and any(map(self._comes_after, budget.shares)):
                self._wait()
            budget.shares[self] = max(nbytes, budget.shares[self])

    def end(self) -> None:
        with self.changed:
            self._ticket = 0
            if not all(budget.fits(self, budget.shares.get(self, 0)) for budget in self._budgets):
                self.give_back()
            self.changed.notify_all()

    def give_back(self) -> None:
        """Free the buffers of an idle lane."""
        with self.changed:
            self._free_buffers()
            for budget in self._budgets:
                budget.shares.pop(self, None)

    def _make_room(self, budget: Budget, nbytes: int) -> bool:
        while nbytes > budget.shares.get(self, 0) and not budget.fits(self, nbytes):
            if not (idle := [other for other in budget.shares if not other._ticket and other is not self]):
                return False
            idle[0].give_back()
        return True

    def _is_alone_in(self, budget: Budget) -> bool:
        return budget.shares.keys() <= {self}

    def _comes_after(self, other: "Claim") -> bool:
        return other._job == self._job and 0 < other._ticket < self._ticket

    def _wait(self) -> None:
        raise_if_stopped()
        self.changed.wait(WAKE_SECONDS)
