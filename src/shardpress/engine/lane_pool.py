"""A device's lanes: lending them within the budgets, and giving their memory back when they are idle."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from shardpress.cuda.device import HOST, Device
from shardpress.engine.lane import Lane, no_tick
from shardpress.engine.memory import Budget, Claim
from shardpress.engine.sizing import CPU_BATCH_NBYTES, MIN_BATCH_NBYTES, SHARE_PER_BATCH_BYTE, SPARE_LANES, Sizing
from shardpress.errors import DeviceError, DeviceMemoryError
from shardpress.sizes import MIB

IDLE_SECONDS = 15.0  # pinning takes time, so jobs in a row keep their buffers
MAX_GROWTH = 4
PIECES_PER_BATCH = 2
FIRST_PIECE_NBYTES, EXPECTED_PER_PIECE_BYTE = 4 * MIB, 16
PINNED_PER_PIECE_BYTE = 2.25  # two pieces, and tables
SHRINK_FACTOR = 4
SHRUNK_SECONDS = 60.0


class LanePool:
    def __init__(self, device: Device, sizing: Sizing, pinned_budget: Budget | None) -> None:
        self.device, self.budget = device, Budget(sizing.budget_nbytes)
        self._pinned_budget, self._batch_nbytes = pinned_budget or self.budget, sizing.batch_nbytes
        shares = (sizing.lanes + SPARE_LANES) * sizing.batch_nbytes * SHARE_PER_BATCH_BYTE
        self.growth = max(int(min(sizing.budget_nbytes / shares, MAX_GROWTH)), 1)
        """How many times longer an enlarged lane's batches are."""
        self._shrunk_nbytes, self._shrunk_until = self._batch_nbytes, 0.0
        self.expected_nbytes, self._lanes = 0.0, sizing.lanes
        """The size of the jobs since the pool was last idle. Pieces grow with it, so a short job pins little."""
        self._idle: list[Lane] = []
        self._keepable = threading.Semaphore(sizing.lanes // 2)
        self._lock = threading.Lock()
        self._last_use, self._is_watched = 0.0, False

    @contextmanager
    def borrowed(self, job_id: str | None) -> Iterator[Lane]:
        """Wait until the budgets have room for a lane. It must be `activated` before it is used."""
        with self._lock:
            lane = self._idle.pop() if self._idle else Lane(self.device, self.budget, self._pinned_budget)
        try:
            self._size(lane)
            pinned_share = int(lane.piece_nbytes * PINNED_PER_PIECE_BYTE)
            shares = {self._pinned_budget: pinned_share, self.budget: lane.batch_nbytes * SHARE_PER_BATCH_BYTE}
            lane.claim.begin(job_id, shares)
            yield lane
        finally:
            lane.tick = no_tick
            lane.claim.end()
            self._take_back(lane, keeps_memory=job_id is not None or self.device is not HOST)

    @contextmanager
    def kept(self, job_id: str) -> Iterator[Lane]:
        """A lane for a caller who may sit idle on it, and so must hold up neither jobs nor others like it.

        Half of the pool's lanes can be kept. Any further one is small, and lies outside the budgets.
        """
        if self._keepable.acquire(blocking=False):
            try:
                with self.borrowed(job_id) as lane:
                    yield lane
            finally:
                self._keepable.release()
            return
        lane = Lane(self.device, budget := Budget(self.budget.limit), budget)
        lane.batch_nbytes = lane.large_batch_nbytes = lane.piece_nbytes = min(self._batch_nbytes, CPU_BATCH_NBYTES)
        lane.claim.begin(job_id, {budget: 0})
        try:
            yield lane
        finally:
            lane.claim.give_back()

    @contextmanager
    def activated(self, lane: Lane, *, on_callers_stream: bool = False) -> Iterator[None]:
        """Make the lane current, and wait for its device at the end.

        A caller with a stream of its own has made the device current itself. If the device runs out of memory, all
        lanes take smaller batches for a while.
        """
        lane.is_on_callers_stream, lane.has_lent_output = on_callers_stream, False
        try:
            with nullcontext() if on_callers_stream else self.device.activate(lane.stream):
                try:
                    yield
                except BaseException:
                    with suppress(Exception):  # the first error says more
                        lane.wait()
                    raise
                # A needless wait costs milliseconds, since streams share the GPU's queues.
                if on_callers_stream or lane.is_downloading or lane.has_lent_output:
                    lane.wait()
        except DeviceMemoryError:
            self._shrink(lane)
            raise

    def give_back(self) -> None:
        """Free the memory of the lanes that are idle."""
        with self._lock, Claim.lock, suppress(DeviceError):  # a poisoned device frees nothing
            for lane in self._idle:
                lane.claim.give_back()

    def _size(self, lane: Lane) -> None:
        is_shrunk = time.monotonic() < self._shrunk_until
        if is_shrunk and lane.large_batch_nbytes > self._shrunk_nbytes:
            with Claim.lock:  # another lane may be taking this one's memory
                lane.free()  # it was busy when another lane ran out of memory
        lane.batch_nbytes = self._shrunk_nbytes if is_shrunk else self._batch_nbytes
        lane.large_batch_nbytes = lane.batch_nbytes * (1 if is_shrunk else self.growth)
        earned = int(min(self.expected_nbytes / self._lanes / EXPECTED_PER_PIECE_BYTE, lane.batch_nbytes))
        earned = max(1 << earned.bit_length() >> 1, FIRST_PIECE_NBYTES)
        lane.piece_nbytes = min(lane.batch_nbytes // PIECES_PER_BATCH, earned)

    def _shrink(self, failed: Lane) -> None:
        smaller = max(failed.batch_nbytes // SHRINK_FACTOR, min(MIN_BATCH_NBYTES, self._batch_nbytes))
        is_shrunk = time.monotonic() < self._shrunk_until
        self._shrunk_nbytes = min(smaller, self._shrunk_nbytes if is_shrunk else self._batch_nbytes)
        self._shrunk_until = time.monotonic() + SHRUNK_SECONDS
        self._size(failed)
        failed.free()
        self.give_back()

    def _take_back(self, lane: Lane, *, keeps_memory: bool) -> None:
        """The CPU's lanes are freed by whoever used them last, so that no thread outlives a call and hinders a fork."""
        if not keeps_memory:
            lane.claim.give_back()
        with self._lock:
            self._idle.append(lane)
            self._last_use = time.monotonic()
            if self.device is not HOST and not self._is_watched:
                with suppress(RuntimeError):  # the interpreter is exiting
                    threading.Thread(target=self._give_back_when_idle, name="shardpress-idle", daemon=True).start()
                    self._is_watched = True

    def _give_back_when_idle(self) -> None:
        while True:
            time.sleep(max(self._last_use + IDLE_SECONDS - time.monotonic(), 0))
            with self._lock:
                is_idle = time.monotonic() >= self._last_use + IDLE_SECONDS
                self._is_watched = not is_idle
            if is_idle:
                self.expected_nbytes = 0.0
                return self.give_back()
