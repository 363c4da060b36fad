"""What a plan and its tasks look like to whatever runs them."""

from collections.abc import Iterator
from typing import Any, Protocol

from shardpress.coordinator.effort import Effort
from shardpress.coordinator.reports import Report
from shardpress.dataset.shard_reader import Tick
from shardpress.engine.lane import Lane


class Task(Protocol):
    """Small enough to pickle, and safe to run twice, even at once."""

    def run(self, lane: Lane, tick: Tick) -> Any: ...


class Plan(Protocol):
    """Making one reads, and writes nothing. Once `tasks` was called, `finish` or `abandon` must follow."""

    @property
    def nbytes(self) -> int:
        """The decoded bytes that the tasks will go through."""

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        """How many there are, and the tasks, made as they are needed."""

    def finish(self, results: list[Any], effort: Effort) -> Report:
        """`results` are the tasks', in any order."""

    def abandon(self) -> None:
        """No task is running any more. It may raise a better explanation of the failure."""
