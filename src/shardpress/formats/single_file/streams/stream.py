"""What the streams of all formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.cuda.device import Device
from shardpress.engine.lane import Lane
from shardpress.engine.steps import Content, Steps
from shardpress.errors import DeviceMemoryError
from shardpress.formats.single_file.readers.cursor import Cursor

WINDOW_SHARE = 1 / 2  # of the budget, at most


class Stream(ABC):
    """Bytes from the cursor on, each of which depends on those before it."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self.was_taken, self.size = False, 0

    @abstractmethod
    def decode(self, lane: Lane, to: Device) -> Content:
        """Decode it with the lane's kernels, and move the cursor. It may leave all of it, for lack of memory."""

    def least_size(self) -> int:
        """About the least content that a sound file has from here on. Nothing may rely on it."""
        return max((self._cursor.source.size or 0) - self._cursor.at, 0)

    def _in_steps(
        self,
        loop: Callable[[Steps], Content],
        lane: Lane,
        to: Device,
        window_nbytes: int,
        least_input_nbytes: int,
        watch: Callable[[memoryview], object] | None = None,
    ) -> Content:
        if window_nbytes > WINDOW_SHARE * lane.budget_nbytes:
            return
        try:
            steps = Steps(lane, to, self._cursor.read_into, window_nbytes, least_input_nbytes, watch)
        except DeviceMemoryError:
            return
        self.was_taken = True
        yield from steps.run(loop(steps))
        self.size = steps.size
        self._cursor.go_back(steps.unused_input())


def row_of(names: str) -> np.dtype[Any]:
    """The type of a kernel's struct of 32-bit fields."""
    return np.dtype([(name, np.uint32) for name in names.split()])


def chain_from_first(nexts: NDArray[np.uint32]) -> NDArray[np.intp]:
    """Return the links that follow from the first. Each names a later one, or else one past the last."""
    jumps = np.flatnonzero(nexts != np.arange(1, len(nexts) + 1))
    is_true, end = np.ones(len(nexts), np.bool_), 0
    for jump, target in zip(jumps.tolist(), nexts[jumps].tolist(), strict=True):
        if jump >= end:
            is_true[jump + 1 : (end := target)] = False
    return np.flatnonzero(is_true)


def starts_of_fitting(sizes: NDArray[np.uint32], capacity: int) -> NDArray[np.int64]:
    """Lay as many pieces end to end as fit. Return where each starts, and then where the last ends."""
    bounds = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    return bounds[: np.searchsorted(bounds, capacity, "right")]
