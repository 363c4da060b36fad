"""The last minutes of each worker, from its heartbeats."""

import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from shardpress.cluster.monitor.overview import Gpu, Sample, WorkerFigures
from shardpress.cluster.scheduler.pool_worker import Member
from shardpress.engine.progress import DONE, Counts
from shardpress.engine.stages import STAGES

KEPT_SAMPLES = 300
RATE_BEATS = 3
STAGE_BEATS = 30


@dataclass
class _Trace:
    beats: deque[tuple[float, Counts]] = field(default_factory=lambda: deque(maxlen=STAGE_BEATS))
    samples: deque[Sample] = field(default_factory=lambda: deque(maxlen=KEPT_SAMPLES))

    def hear(self, clock: float, totals: Counts) -> None:
        """A retry takes its bytes back, but a counter must not fall."""
        if not self.beats:
            self.beats.append((clock - 1, {}))  # it had done nothing at the last sample
        last_clock, last = self.beats[-1]
        if clock != last_clock:
            self.beats.append((clock, {name: max(count, last.get(name, 0)) for name, count in totals.items()}))

    def growth(self, name: str, beats: int) -> tuple[float, float]:
        """How much a count grew over the last beats, and in how many seconds."""
        if not self.beats:
            return 0.0, 0.0
        (start, before), (end, after) = self.beats[-min(beats, len(self.beats))], self.beats[-1]
        return after.get(name, 0) - before.get(name, 0), end - start


class History:
    def __init__(self) -> None:
        self._traces: dict[Member, _Trace] = {}

    def sample(self, members: Iterable[Member]) -> None:
        self._traces = {member: self._traces.get(member) or _Trace() for member in members}
        for member, trace in self._traces.items():
            if heartbeat := member.heartbeat:
                trace.hear(heartbeat["clock"], heartbeat["totals"])
            nbytes, seconds = trace.growth(DONE, RATE_BEATS)
            trace.samples.append(Sample(time.time(), nbytes / seconds if seconds else 0.0, _gpu_of(member)))

    def figures(self, members: Iterable[Member]) -> list[WorkerFigures]:
        ordered = sorted(members, key=lambda member: (len(member.name), member.name))
        return [_figures_of(member, self._traces.get(member) or _Trace()) for member in ordered]


def _figures_of(member: Member, trace: _Trace) -> WorkerFigures:
    return WorkerFigures(
        name=member.name,
        devices=member.heartbeat.get("devices", []),
        problem=member.problem,
        totals=trace.beats[-1][1] if trace.beats else {},
        recent_stage_seconds={stage: trace.growth(stage, STAGE_BEATS)[0] for stage in STAGES},
        samples=list(trace.samples),
        gpu=_gpu_of(member),
    )


def _gpu_of(member: Member) -> Gpu | None:
    """Dask asks NVML already. It counts every process on the card."""
    use, used, total = map(member.state.metrics.get, ("gpu_utilization", "gpu_memory_used", "gpu-memory-total"))
    return Gpu((use or 0) / 100, used, total) if member.uses_gpu("auto") and used is not None and total else None
