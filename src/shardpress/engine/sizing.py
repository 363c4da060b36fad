"""How many lanes a device gets, and how large their batches are."""

import glob
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from shardpress.errors import UsageError
from shardpress.sizes import MIB, parse_size

MAX_GPU_LANES = 16
MAX_GPU_BATCH_NBYTES = 64 * MIB
MIN_GPU_BATCH_NBYTES = 4 * MIB
DEVICE_BYTES_PER_BATCH_BYTE = 6  # decoded bytes, codec slots, scratch, and the smaller buffers that they outgrew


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


def size_gpu_lanes(cores: int, free_nbytes: int) -> tuple[int, int]:
    """The number of lanes and their batch size, within half of the free device memory."""
    lanes = gpu_lanes(cores)
    batch_nbytes = _setting("SHARDPRESS_BATCH_SIZE", parse_size, MAX_GPU_BATCH_NBYTES)
    budget = free_nbytes // 2 // DEVICE_BYTES_PER_BATCH_BYTE
    while lanes * batch_nbytes > budget and batch_nbytes > MIN_GPU_BATCH_NBYTES:
        batch_nbytes //= 2
    return max(min(lanes, budget // batch_nbytes), 1), batch_nbytes


def _setting(name: str, parse: Callable[[str, str], int], default: int) -> int:
    """A variable's value. Every job on a GPU reads these, so they do without pydantic, which is slow to import."""
    if not (text := os.environ.get(name, "").strip()):
        return default
    if (value := parse(text, name)) < 1:
        raise UsageError(f"{name} must be at least 1, not {text!r}")
    return value


def _parse_count(text: str, name: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"{name} must be a whole number, not {text!r}") from None
