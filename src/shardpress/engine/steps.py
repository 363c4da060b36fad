"""Taking one long stream through a lane, a step at a time.

A step's content depends on the step before, so one lane does them all, and the parallel work lies within each:

1. The input is uploaded, and the format's kernels measure its pieces.
2. The host places as many pieces as fit. The format's kernels write their cells (see cells.cuh), which are resolved.

While the kernels run, this thread reads the next input, and hands out the content of the step before.

A step takes only as much input as it has room to decode, so the ratio does not affect memory.
"""

from collections import deque
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardpress.cuda.device import HOST, Array, Device, HostBytes, Kernel, address_of
from shardpress.cuda.headers import PACKAGE_ROOT
from shardpress.engine.lane import Lane
from shardpress.engine.stages import KERNEL, READ, WRITE
from shardpress.errors import DamageError
from shardpress.retry import retrying
from shardpress.sizes import KIB, MIB

LEAST_CAPACITY, MOST_CAPACITY = 256 * KIB, 256 * MIB
CELL_NBYTES = 4
FIRST_INPUT_NBYTES = 4 * MIB  # what is read past the end of a short stream must be given back
MOST_INPUT_SHARE = 1 / 2  # of the capacity
AIMED_FILL = 0.9  # of the capacity, so that a step seldom measures input that it has no room for
MOST_GROWTH = 8  # of the input, from one step to the next
RESOLVERS_PER_MULTIPROCESSOR = 5
NOT_FAILED = 0xFFFFFFFF

_RESOLVE = Kernel(PACKAGE_ROOT / "codecs/lz/resolve.cu", "resolve_cells", 256)

Content = Generator[Array, None, None]
"""Pieces that are valid until the next is asked for: memoryviews on the host, or else arrays on the lane's device.

Those that `Steps` gives on the host may be empty, and stay valid for one piece longer.
"""


def capacity_of(lane: Lane) -> int:
    """The most content of a step. With its cells and input, that takes the lane's share of the budget."""
    return min(max(1 << lane.batch_nbytes.bit_length() >> 1, LEAST_CAPACITY), MOST_CAPACITY)


class Steps:
    """The buffers of a stream, and the order of its work. `read_into` fills a buffer unless the input ends.

    A match reaches `window_nbytes` at most, and any piece lies within `least_input_nbytes`. `watch` is shown all the
    content on the host, in order, wherever that is wanted.
    """

    def __init__(
        self,
        lane: Lane,
        to: Device,
        read_into: Callable[[HostBytes], int],
        window_nbytes: int,
        least_input_nbytes: int,
        watch: Callable[[memoryview], object] | None = None,
    ) -> None:
        self.lane, self.capacity = lane, capacity_of(lane)
        self.size = self.stored_size = 0
        """Of the steps that were committed."""
        self._to, self._read_into, self._watch, self._least_input = to, read_into, watch, least_input_nbytes
        self._window = lane.on_device("step window", window_nbytes)[:window_nbytes]
        self._cells = lane.on_device("step cells", CELL_NBYTES * self.capacity)
        self.content = lane.on_device("step content", self.capacity)
        """It is free for the format's own use until the cells are resolved."""
        self._wanted, self._has_ended = self._fitted(FIRST_INPUT_NBYTES), False
        self._ahead: HostBytes = np.empty(0, np.uint8)
        self._uploaded: Array = None
        self._nbytes = self._consumed = self._turn = 0
        self._downloaded: deque[memoryview] = deque()

    def run(self, steps: Content) -> Content:
        """Yield from a format's loop over its steps, and then what is still held, even after damage."""
        try:
            try:
                yield from steps
            except DamageError:
                yield from self._hand_out(len(self._downloaded))
                raise
            yield from self._hand_out(len(self._downloaded))
        finally:
            self.lane.wait()  # a reader may stop while copies are under way

    def read(self) -> HostBytes:
        """Begin a step, and return its input."""
        self._read_ahead()
        return self._ahead[: self._wanted]

    def upload(self, carried: HostBytes, data: HostBytes) -> list[int]:
        """Put the input after what the format carries over from earlier steps. Return their address and size."""
        whole = self.table("input", nbytes := carried.size + data.size)
        self.lane.clock.begin_batch(Steps)
        self.lane.clock.enter(KERNEL)
        self.lane.device.copy(whole, self._staged("carried", carried))
        self._uploaded = whole[carried.size :]
        self.lane.device.copy(self._uploaded, data)
        return [address_of(whole), nbytes]

    def table(self, name: str, nbytes: int) -> Array:
        """Memory on the device, until the next step asks for that name."""
        return retrying(partial(self.lane.on_device, f"step {name}", nbytes))[:nbytes]

    def send(self, name: str, rows: NDArray[Any]) -> Array:
        self.lane.device.copy(table := self.table(name, rows.nbytes), self._staged(name, rows))
        return table

    def fetch(self, name: str, table: Array, dtype: DTypeLike) -> NDArray[Any]:
        """Return rows that hold the table after the next `wait` or `advance`."""
        self.lane.device.copy(arrived := self._pinned(name, table.size), table)
        return arrived.view(dtype)

    def wait(self) -> Content:
        """Wait for the kernels. A step waits twice, and hands out half of the content before it each time."""
        yield from self._hand_out(min(len(self._downloaded), 1))
        self.lane.clock.enter(KERNEL)
        self.lane.wait()

    def cells(self, nbytes: int) -> list[int]:
        """Return the arguments for an lz::Cells, now that the size of the step's content is known."""
        self._nbytes, self._status = nbytes, self.send("status", np.array([NOT_FAILED, 0], np.uint32))
        window = [address_of(self._window), self._window.size, self.size % self._window.size]
        return [address_of(self._cells), nbytes, address_of(self._status), *window]

    def resolve(self, cells: list[int]) -> None:
        device = self.lane.device
        resolvers = max(RESOLVERS_PER_MULTIPROCESSOR * device.multiprocessors, 1)
        device.launch(_RESOLVE, resolvers, [*cells, address_of(self.content)])
        self._outcome = self.fetch("outcome", self._status, np.uint32)
        if self._to is HOST or self._watch:
            self._turn ^= 1  # this step's first wait has handed out a piece of the other buffer, so this one is free
            self._arriving = self.fetch(f"content {self._turn}", self.content[: self._nbytes], np.uint8)

    def advance(self, consumed: int, *, is_last: bool = False) -> Content:
        """Pass that much input, and wait for the step's content. What `read` returned is spoilt."""
        self._consumed, self._ahead = consumed, self._ahead[consumed:]
        self._wanted = self._fitted(consumed * min(AIMED_FILL * self.capacity / max(self._nbytes, 1), MOST_GROWTH))
        if not is_last:
            self._read_ahead()
        yield from self.wait()
        self.lane.clock.end_batch(WRITE)

    @property
    def failed_at(self) -> int | None:
        """Where in the step's content a piece starts that has a match from beyond the window."""
        return None if self._outcome[0] == NOT_FAILED else int(self._outcome[0])

    def commit(self) -> Content:
        """Accept the step, as far as it is valid."""
        nbytes = min(self._nbytes, int(self._outcome[0]))
        self._remember(content := self.content[:nbytes])
        self.size, self.stored_size = self.size + nbytes, self.stored_size + self._consumed
        self.lane.tick(nbytes, self._consumed)
        self._consumed = 0
        if self._to is HOST or self._watch:
            self._downloaded += (self._arriving.data[: nbytes // 2], self._arriving.data[nbytes // 2 : nbytes])
        if self._to is not HOST and nbytes:
            yield content

    def unused_input(self) -> list[HostBytes]:
        """All that was read, from the end of the last step that was committed."""
        refused = [self.lane.device.to_host(self._uploaded[: self._consumed])] if self._consumed else []
        return [*refused, self._ahead]

    def last_content(self, nbytes: int) -> bytes:
        """Return the last `nbytes` that were decoded, or as many of them as the window holds."""
        ring = self.lane.device.to_host(self._window)
        return np.roll(ring, -(self.size % ring.size))[max(ring.size - nbytes, 0) :].tobytes()

    def _fitted(self, nbytes: float) -> int:
        return int(max(min(nbytes, MOST_INPUT_SHARE * self.capacity), self._least_input))

    def _read_ahead(self) -> None:
        if (kept := self._ahead.size) >= self._wanted or self._has_ended:
            return
        self.lane.clock.enter(READ)
        buffer = self._pinned("input", self._wanted)
        buffer[:kept] = self._ahead
        self._ahead = buffer[: kept + self._read_into(buffer[kept:])]
        self._has_ended = self._ahead.size < buffer.size

    def _remember(self, content: Array) -> None:
        """Copy the end of the content into the window, which is a ring."""
        ring, copy = self._window, self.lane.device.copy
        skipped = max(content.size - ring.size, 0)
        at = (self.size + skipped) % ring.size
        copy(ring[at:], content[skipped:])
        if (wrapped := skipped + ring.size - at) < content.size:
            copy(ring, content[wrapped:])

    def _hand_out(self, count: int) -> Content:
        for piece in (self._downloaded.popleft() for _ in range(count)):
            self.lane.clock.enter(WRITE)
            if self._watch:
                self._watch(piece)
            if self._to is HOST:
                yield piece

    def _pinned(self, name: str, nbytes: int) -> HostBytes:
        return retrying(partial(self.lane.pinned, f"step {name}", nbytes))[:nbytes]

    def _staged(self, name: str, rows: NDArray[Any]) -> HostBytes:
        (staged := self._pinned(name, rows.nbytes))[:] = rows.reshape(-1).view(np.uint8)
        return staged
