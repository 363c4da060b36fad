"""Where a lane's time goes, for the dashboard and for NVTX."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable

from shardpress.cuda.device import Device

READ, UPLOAD, KERNEL, DOWNLOAD, WRITE = STAGES = ("read", "upload", "kernel", "download", "write")
HOST_STAGES = (READ, WRITE)
BATCHES_PER_SAMPLE = 64


class StageClock:
    """Between `start` and `stop` a lane is always in one stage.

    A device runs its three stages behind the thread's back. Timing them takes calls that let go of the GIL, so only
    some batches are timed, and the time spent with the device is divided as it was in the last of those.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self.times_every_batch, self.kernel_seconds = False, 0.0
        """`kernel_seconds` adds up the kernels' time in the batches that were timed."""
        self._stage: str | None = None
        self._since = self._with_device = 0.0
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._work: object = None
        self._shares: dict[object, dict[str, float]] = {}
        self._batches: Counter[object] = Counter()
        self._spans: list[tuple[str, object, object]] | None = None

    def start(self, stage: str = READ) -> None:
        self._stage, self._since, self._with_device = stage, time.perf_counter(), 0.0
        self._seconds.clear()
        self._device.push_range(stage)

    def stop(self) -> None:
        self._stage = self._spans = None
        self._device.pop_range()

    def enter(self, stage: str) -> None:
        if self._stage is not None and stage != self._stage:
            self._count_time()
            self._stage = stage
            self._device.pop_range()
            self._device.push_range(stage)

    def begin_batch(self, work: object) -> None:
        """Start a batch. Those of equal `work` are taken to divide their time alike."""
        self.enter(READ)
        self._work = work
        if self.times_every_batch:
            self._spans = []
        elif self._stage is not None:
            self._spans = None if self._batches[work] % BATCHES_PER_SAMPLE else []
            self._batches[work] += 1

    def enqueue(self, stage: str, call: Callable[..., None], *arguments: object) -> None:
        self.enter(stage)
        if self._spans is None:
            call(*arguments)
            return
        start = self._device.timestamp()
        call(*arguments)
        self._spans.append((stage, start, self._device.timestamp()))

    def end_batch(self, next_stage: str) -> None:
        """Divide the time that the batch spent with the device, which must have finished."""
        self.enter(next_stage)
        if self._spans:
            sample: defaultdict[str, float] = defaultdict(float)
            for stage, start, end in self._spans:
                sample[stage] += self._device.seconds_between(start, end)
            self.kernel_seconds += sample[KERNEL]
            if total := sum(sample.values()):
                self._shares[self._work] = {stage: seconds / total for stage, seconds in sample.items()}
        for stage, share in self._shares.get(self._work, {KERNEL: 1.0}).items():
            self._seconds[stage] += share * self._with_device
        self._spans, self._with_device = None, 0.0

    def take(self) -> dict[str, float]:
        """The seconds in each stage since the last call."""
        self._count_time()
        seconds, self._seconds = self._seconds, defaultdict(float)
        return seconds

    def _count_time(self) -> None:
        before, self._since = self._since, time.perf_counter()
        if self._stage in HOST_STAGES:
            self._seconds[self._stage] += self._since - before
        else:
            self._with_device += self._since - before
