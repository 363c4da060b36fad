"""A lane is a stream with its buffers. One thread at a time takes batches through it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

from shardpress.cuda.device import Array, Device, HostBytes
from shardpress.engine.memory import Budget, Claim
from shardpress.engine.passes import Pass
from shardpress.engine.recipe import Recipe
from shardpress.engine.stages import StageClock
from shardpress.sizes import MIB, round_up

P = TypeVar("P", bound=Pass)
Tick = Callable[[int, int], None]
"""Told the decoded and the stored bytes that are done. It raises to stop the work."""

KEPT_PASSES = 8
USES_BEFORE_RECORDING = 2


def no_tick(nbytes: int, stored_nbytes: int) -> None:
    pass


class Lane:
    """A stream and its buffers, in which one task at a time does its work.

    It allocates on first use, so a small job pays for small buffers. Its pool sets the attributes for each task.
    """

    def __init__(self, device: Device, budget: Budget, pinned_budget: Budget) -> None:
        self.device, self.stream, self.clock = device, device.new_stream(), StageClock(device)
        self.claim = Claim({budget, pinned_budget}, self.free)
        self.batch_nbytes = self.large_batch_nbytes = self.piece_nbytes = 0
        self.tick: Tick = no_tick
        self.is_on_callers_stream = False
        self.is_downloading = self.has_lent_output = False
        """Whether a piece is on the bus, and whether a format may have queued copies of its own."""
        self._budget, self._pinned_budget = budget, pinned_budget
        self._buffers: dict[Budget, dict[tuple[str, bool], Array]] = {budget: {}, pinned_budget: {}}
        self._passes: dict[tuple[type[Pass], Recipe, int, bool], tuple[Pass, int]] = {}

    @property
    def budget_nbytes(self) -> float:
        """What all the lanes of its device may hold."""
        return self._budget.limit

    def enlarge(self) -> None:
        """Take longer batches for the rest of this task, if the budget has room for every lane to do so.

        A launch lasts as long as its slowest chunk, so it takes hundreds of large chunks to fill a GPU.
        """
        self.batch_nbytes = self.large_batch_nbytes

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """Keep the bytes that pass meanwhile out of the job's progress."""
        tick, self.tick = self.tick, lambda *_: tick(0, 0)
        try:
            yield
        finally:
            self.tick = tick

    def wait(self) -> None:
        """Wait for the device. A job's thread sleeps, since the other lanes need the cores; a caller's spins."""
        (self.device.wait_awake if self.is_on_callers_stream else self.device.wait)()
        self.is_downloading = False

    def on_device(self, name: str, nbytes: int) -> Array:
        """The buffer of that name, which has at least `nbytes`. If it has to grow, its content is lost."""
        return self._reserve(self._budget, (name, False), nbytes)

    def pinned(self, name: str, nbytes: int) -> HostBytes:
        return cast(HostBytes, self._reserve(self._pinned_budget, (name, True), nbytes))

    def pass_for(self, kind: type[P], recipe: Recipe, count: int, checksums: bool) -> P:
        """The work on `count` chunks in the buffers as they are now. From its third use it runs as a recording."""
        key = (kind, recipe, count, checksums)
        kept: tuple[Pass, int] | None = self._passes.pop(key, None)
        found, uses = kept or (kind(self, recipe, count, checksums), 0)
        if uses == USES_BEFORE_RECORDING and self.device.runs_kernels:
            found.record()
        self._passes[key] = (found, uses + 1)
        if len(self._passes) > KEPT_PASSES:
            del self._passes[next(iter(self._passes))]
        return cast(P, found)

    def free(self) -> None:
        if any(self._buffers.values()):
            self._passes.clear()
            for buffers in self._buffers.values():
                buffers.clear()
            self.device.release(self.stream)

    def _reserve(self, budget: Budget, key: tuple[str, bool], nbytes: int) -> Array:
        buffers, (_, is_pinned) = self._buffers[budget], key
        if key in buffers and buffers[key].size >= nbytes:
            return buffers[key]
        self.wait()
        self._passes.clear()  # they would keep the old buffer alive
        if key in buffers and buffers.pop(key).size >= MIB:
            self.device.release(self.stream)
        # Sizes are rounded up, so that a buffer seldom grows again: to a power of two, or past a batch to an eighth.
        power = 1 << max(nbytes - 1, 1).bit_length()
        is_small = nbytes <= self.batch_nbytes
        nbytes = min(power, self.batch_nbytes) if is_small else round_up(nbytes, max(power // 16, 1))
        self.claim.extend(budget, nbytes + sum(buffer.size for buffer in buffers.values()))
        with self.device.activate(self.stream):  # CuPy keeps a pool for each stream, and `release` empties this one
            buffers[key] = (self.device.pinned if is_pinned else self.device.empty)(nbytes)
            self.device.wait_awake()  # the allocator may be ordered by this stream, and the caller have another
        return buffers[key]
