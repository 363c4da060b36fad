"""What a plan and its tasks look like to whatever runs them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from shardpress.coordinator.effort import Effort
from shardpress.coordinator.reports import Report
from shardpress.dataset.shard_reader import Tick
from shardpress.engine.lane import Lane
from shardpress.sizes import GIB

T = TypeVar("T")

TASKS_PER_LANE = 4
MAX_RUN_NBYTES = GIB


class Task(Protocol):
    """Small enough to pickle, and safe to run twice, even at once."""

    def run(self, lane: Lane, tick: Tick) -> Any: ...


class Plan(Protocol):
    """Making one reads, and writes nothing. Once `tasks` was called, `finish` or `abandon` must follow."""

    @property
    def nbytes(self) -> int:
        """The decoded bytes that the tasks will go through."""

    def tasks(self, lanes: int) -> Iterator[Task]: ...

    def finish(self, results: list[Any], effort: Effort) -> Report:
        """`results` are the tasks', in any order."""

    def abandon(self) -> None:
        """No task is running any more. It may raise a better explanation of the failure."""


def runs_of(items: Sequence[T], size_of: Callable[[T], int], lanes: int) -> Iterable[list[T]]:
    """Group shards into runs, one for each task: few enough for a scheduler, and enough to even out the lanes.

    Runs that go at the same time lie far apart, since a file system serialises the writes to one file.
    """
    target = min(sum(map(size_of, items)) // (lanes * TASKS_PER_LANE), MAX_RUN_NBYTES)
    runs: list[list[T]] = []
    room = 0
    for item in items:
        if not runs or size_of(item) > room:
            runs.append([])
            room = target
        runs[-1].append(item)
        room -= size_of(item)
    stride = -(-len(runs) // lanes)
    return (run for first in range(stride) for run in runs[first::stride])
