"""How many lanes a device gets, how large their batches are, and how much memory they may hold."""

import glob
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shardpress.errors import UsageError
from shardpress.sizes import MIB, format_size, parse_size

MAX_GPU_LANES = 16
DISTANT_LANES = 8  # the least on the CPU for a job whose lanes wait for round trips
SPARE_LANES = 1  # for a job that arrives while another holds all the rest
GPU_BATCH_NBYTES = 64 * MIB
CPU_BATCH_NBYTES = 4 * MIB  # stays in a core's share of the cache
MIN_FAST_BATCH_NBYTES = 4 * MIB  # below it, fewer lanes are better: a batch of files is a frame of this size
MIN_BATCH_NBYTES = MIB // 4
SHARE_PER_BATCH_BYTE = 6  # of a lane: one for input, one for the codec's slots, three for output or scratch, and tables
MIN_MEMORY_NBYTES = 16 * MIB


class Sizing(NamedTuple):
    lanes: int
    batch_nbytes: int
    budget_nbytes: float = float("inf")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # no cgroup, or "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


def cores_per_gpu() -> int:
    """A dask-cuda worker is pinned to the cores near its GPU, but shares them with that GPU's neighbours."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = len(visible.split(",") if visible else glob.glob("/dev/nvidia[0-9]*"))
    return max(min(usable_cores(), (os.cpu_count() or 1) // max(gpus, 1)), 1)


def gpu_lanes(cores: int) -> int:
    return _setting("SHARDPRESS_LANES", _parse_count, min(max(cores, 2), MAX_GPU_LANES))


def size_for_gpu(cores: int, free_nbytes: int) -> Sizing:
    batch_nbytes = _setting("SHARDPRESS_BATCH_SIZE", parse_size, GPU_BATCH_NBYTES)
    return _fitted(gpu_lanes(cores), batch_nbytes, memory_setting(max(free_nbytes // 2, MIN_MEMORY_NBYTES)))


def size_for_cpu(cores: int) -> Sizing:
    return _fitted(cores, CPU_BATCH_NBYTES, host_budget_nbytes())


def distant_lanes(sizing: Sizing) -> int:
    """Return how many lanes read from remote storage: as many of `DISTANT_LANES` as fit the budget."""
    return int(min(DISTANT_LANES, sizing.budget_nbytes / (CPU_BATCH_NBYTES * SHARE_PER_BATCH_BYTE) - SPARE_LANES))


def host_budget_nbytes() -> int:
    """The budget for pinned memory, and that for the CPU's lanes. By default it is a quarter of the machine's."""
    return memory_setting(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4)


def memory_setting(default: int) -> int:
    return _setting("SHARDPRESS_MEMORY", parse_size, default, MIN_MEMORY_NBYTES)


def _fitted(lanes: int, batch_nbytes: int, budget_nbytes: int) -> Sizing:
    """Take as many lanes as the budget has room for with fast batches, and shrink the batches until all fit."""
    room = budget_nbytes // SHARE_PER_BATCH_BYTE
    lanes = max(min(lanes, room // min(batch_nbytes, MIN_FAST_BATCH_NBYTES) - SPARE_LANES), 1)
    while (lanes + SPARE_LANES) * batch_nbytes > room and batch_nbytes > MIN_BATCH_NBYTES:
        batch_nbytes //= 2
    return Sizing(lanes, batch_nbytes, budget_nbytes)


def _setting(name: str, parse: Callable[[str, str], int], default: int, least: int = 1) -> int:
    """A variable's value."""
    if not (text := os.environ.get(name, "").strip()):
        return default
    if (value := parse(text, name)) < least:
        raise UsageError(f"{name} must be at least {format_size(least) if least > 1 else 1}, not {text!r}")
    return value


def _parse_count(text: str, name: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"{name} must be a whole number, not {text!r}") from None
