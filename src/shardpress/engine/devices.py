"""Choosing a device, and the one executor that this process has for each."""

import os
import threading

import numpy as np

from shardpress.cuda.device import HOST, Device
from shardpress.cuda.discovery import gpu_is_present, open_gpu, parse_place
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Executor
from shardpress.engine.memory import Budget
from shardpress.engine.pipeline import Source
from shardpress.engine.recipe import Recipe
from shardpress.engine.sizing import cores_per_gpu, host_budget_nbytes, size_for_cpu, size_for_gpu, usable_cores
from shardpress.errors import DeviceError, PoisonedDeviceError, UsageError
from shardpress.retry import warn
from shardpress.storage.files import filling_from

DEVICE_CHOICES = ("auto", "gpu", "cpu")


class Executors:
    """The executors of this process, one for each device. Each executor is made when it is first needed."""

    def __init__(self) -> None:
        self._worker_threads: dict[str, int] = {}
        self._by_device: dict[Device, Executor] = {}
        self._inherited: list[Executor] = []
        self.reset()

    def reset(self) -> None:
        """Start afresh, as a forked child must. It has none of the threads, and may not free a GPU's streams."""
        self._inherited += self._by_device.values()
        self._by_device = {}
        self._tested: set[Executor] = set()
        self._pinned_budget: Budget | None = None
        self._lock, self._test_lock = threading.Lock(), threading.Lock()

    def of(self, device: Device) -> Executor:
        with self._lock:
            if device is HOST and device not in self._by_device:
                self._by_device[device] = Executor(HOST, size_for_cpu(self._cpu_lanes()))
            elif device not in self._by_device:
                self._pinned_budget = self._pinned_budget or Budget(host_budget_nbytes())
                sizing = size_for_gpu(cores_per_gpu(), device.free_nbytes())
                self._by_device[device] = Executor(device, sizing, self._pinned_budget)
            return self._by_device[device]

    def get(self, choice: str) -> Executor:
        """The executor for "auto", "gpu" or "cpu". A GPU has passed its self-test."""
        check_device_choice(choice)
        if choice == "gpu" or (choice == "auto" and gpu_is_present()):
            try:
                return self._gpu()
            except DeviceError as error:
                # A worker with a poisoned GPU is restarted instead.
                if choice == "gpu" or (self._worker_threads and isinstance(error, PoisonedDeviceError)):
                    raise
                warn(fallback_warning(error))
        return self.of(HOST)

    def has_started_gpu(self) -> bool:
        return any(executor.device is not HOST for executor in self._tested.copy())

    def at(self, place: str) -> Executor:
        """The executor for a name such as "cpu", "gpu" or "cuda:1"."""
        is_gpu, ordinal = parse_place(place)
        return self.get("gpu" if is_gpu else "cpu") if ordinal is None else self._tested_on(open_gpu(ordinal))

    def for_job(self, context: JobContext, choice: str, place: Device = HOST) -> Executor:
        """The executor for a job's data at `place`, which the report then names. Data on a GPU is worked on there."""
        if place is not HOST and choice == "cpu":
            raise UsageError(f"the device is 'cpu', but an array lies on {place.label}; move it to the host first")
        executor = context.retry(lambda: self.get(choice) if place is HOST else self._tested_on(place))
        context.notes.devices.add(executor.device.label)
        return executor

    def set_worker_threads(self, worker: str, threads: int) -> None:
        """Give the CPU a lane for each thread of the Dask workers in this process. A worker that leaves has none."""
        with self._lock:
            self._worker_threads[worker] = threads
            self._worker_threads = {name: count for name, count in self._worker_threads.items() if count}
            if executor := self._by_device.get(HOST):
                executor.lanes = size_for_cpu(self._cpu_lanes()).lanes

    def _cpu_lanes(self) -> int:
        return sum(self._worker_threads.values()) or usable_cores()

    def _gpu(self) -> Executor:
        return self._tested_on(open_gpu())

    def _tested_on(self, device: Device) -> Executor:
        executor = self.of(device)
        with self._test_lock:
            if executor not in self._tested:
                self_test(executor)
                self._tested.add(executor)
        return executor


def self_test(executor: Executor, codec: str | None = None) -> None:
    """Encode on the device, then decode both there and on the CPU. Other codecs' kernels load on first use."""
    recipe, data = Recipe.from_options(codec, None), (np.arange(5000) // 7 % 101).astype(np.uint8)
    data[::2] = 0  # so that a codec for sparse data takes it too
    with executor.lane() as lane:
        sizes = ChunkTable.covering(data.size, recipe.chunk_size)
        [(chunks, stored)] = pipeline.encode(lane, recipe, sizes, Source(filling_from(data)))
        records = Source(filling_from(stored.copy()))
    for decoder in (executor, EXECUTORS.of(HOST)):
        with decoder.lane() as lane:
            [decoded] = pipeline.decode(lane, recipe, chunks, records)
            if decoded.damaged() or not np.array_equal(decoded.data, data):
                raise DeviceError(f"{executor.device.label} gave wrong bytes in its self-test")


def fallback_warning(error: DeviceError) -> str:
    return f"using the CPU, since the GPU is unusable: {str(error).splitlines()[0]}"


def check_device_choice(choice: str) -> None:
    if choice not in DEVICE_CHOICES:
        raise UsageError(f"device must be one of {', '.join(DEVICE_CHOICES)}, not {choice!r}")


EXECUTORS = Executors()
os.register_at_fork(after_in_child=EXECUTORS.reset)
