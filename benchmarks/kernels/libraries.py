"""Time `shardpress.cuda.compile` of examples/column_sum.cu, until its kernel is on the GPU.

Cold is with an empty cache. Warm is the first call of a new process, in which CUDA has already started, and again is
the median of its later calls. Each of them reads the source, its headers and the cache, and loads a new library.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cupy

import shardpress as sp
from benchmarks.common import publish
from benchmarks.kernels.fused_sum import SOURCE
from shardpress.cuda.discovery import open_gpu

ROUTES = {"nvrtc": [], "lto": ["__device__ int linked_variable;"]}
REPEATS = 7


def milliseconds_in_this_process(route: str, cache: str) -> list[float]:
    os.environ["SHARDPRESS_CACHE_DIR"] = cache
    with open_gpu().activate():
        cupy.cuda.Device().synchronize()
    times = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        with sp.cuda.compile(SOURCE, defines={"CODEC": "Bitpack", "VALUE": "int"}, link=ROUTES[route]) as library:
            library.kernel("sum_column")
            times.append(1e3 * (time.perf_counter() - start))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    options, rows = parser.parse_args(), []
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC's own cache would warm the cold call
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for route in ROUTES:
            with tempfile.TemporaryDirectory() as cache:
                (cold, *_), (warm, *again) = processes.map(milliseconds_in_this_process, [route] * 2, [cache] * 2)
            times = {"cold": cold, "warm": warm, "again": statistics.median(again)}
            rows.append({"route": route, **{name: round(time_ms, 1) for name, time_ms in times.items()}})
    device = open_gpu().label
    publish(f"Milliseconds on {device}", rows, options.json, device=device)


if __name__ == "__main__":
    main()
