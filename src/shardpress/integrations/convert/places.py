"""Where a conversion or a comparison works. It is chosen before xarray is imported, so that CUDA starts meanwhile."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from shardpress.api.job import Job, started
from shardpress.api.runner import Runner
from shardpress.cuda.discovery import can_try_gpu
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.head_start import HeadStart, compiles_meanwhile
from shardpress.engine.sizing import memory_setting, usable_cores
from shardpress.sizes import MIB

GPU_FROM_NBYTES_PER_CORE = 16 * MIB  # the cores read, encode and check less in the time that CUDA takes to start
COPIES = 4  # the source, its unpacked floats, and room for the lanes

Wait = Callable[[Job[Any]], Any]
"""Starts one of the jobs that the work consists of, and returns its report."""


def wait_quietly(job: Job[Any]) -> Any:
    return started(job, wait=True, delivers_early=False)._handle.record.report()


@dataclass(frozen=True)
class Workplace:
    runner: Runner
    wants_gpu: bool
    wait: Wait

    @classmethod
    def for_files(cls, paths: list[str], runner: Runner, wait: Wait) -> Self:
        """A cluster's workers may have no GPU, so they read into one only if that is asked for."""
        is_large = not all(map(os.path.isfile, paths)) or (
            sum(map(os.path.getsize, paths)) >= GPU_FROM_NBYTES_PER_CORE * usable_cores()
        )
        is_worth_it = (is_large or EXECUTORS.has_started_gpu()) and can_try_gpu()
        wants_gpu = runner.device == "gpu" or (runner.device == "auto" and not runner.client and is_worth_it)
        if wants_gpu and not (runner.client or runner.asks_for_cluster):
            HeadStart.expect(1 << 62)
        return cls(runner, wants_gpu, wait)

    @cached_property
    def place(self) -> str:
        """Where values are read to. They cannot move halfway, and the CPU is done sooner than the kernels compile."""
        if not self.wants_gpu or self.runner.client or self.runner.asks_for_cluster:
            return "gpu" if self.wants_gpu else "cpu"
        if self.runner.device == "auto" and not EXECUTORS.has_started_gpu() and compiles_meanwhile():
            return "cpu"
        return "gpu" if EXECUTORS.get(self.runner.device).device.runs_kernels else "cpu"

    @property
    def room(self) -> int:
        """Inputs up to this size are read once and kept. Larger ones are read block by block, for each pass."""
        if self.runner.client:
            return 0
        from shardpress.sources.xarray.objects import ROOM_NBYTES

        if self.place == "cpu":
            return min(ROOM_NBYTES, memory_setting(ROOM_NBYTES * COPIES) // COPIES)
        return memory_setting(EXECUTORS.at("gpu").device.free_nbytes()) // COPIES

    @contextmanager
    def for_size(self, nbytes: int) -> Iterator[Self]:
        """Yield it with the device that its jobs use, and with the one cluster that they share if it needs its own."""
        if self.runner.wants_own_cluster(nbytes):
            with self.runner.own_cluster() as client:
                yield replace(self, runner=Runner(self.runner.device, client, None, True))
        else:
            yield self if self.runner.client else replace(self, runner=Runner(self.place, None, 0, False))
