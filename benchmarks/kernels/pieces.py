"""Time cutting data into pieces, and hashing and copying those, with the data already on the device.

The file is repeated to fill the buffer. Each figure is GB/s, from the median wall time of one lane's call. "both" finds
the cuts and hashes the pieces between them. The cuts and the digests are compared with the CPU's.
"""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import MIB, publish, read_sample
from shardpress.codecs.batch import split_sizes, starts_of
from shardpress.cuda.device import HOST, Array, Device
from shardpress.cuda.discovery import open_gpu
from shardpress.engine.lane import Lane
from shardpress.engine.memory import Budget
from shardpress.engine.pieces import MAX_PIECE_NBYTES, copy_pieces, find_cuts, hash_pieces

BATCH_MIB, SMALL_PIECE_NBYTES = 64, 4096


def lane_on(device: Device) -> Lane:
    lane = Lane(device, budget := Budget(math.inf), budget)
    lane.claim.begin(None, {budget: 0})
    return lane


def pieces_of(lane: Lane, data: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and sizes of the pieces between the cuts. Those that are too long are split."""
    edges = np.concatenate([[0], find_cuts(lane, data), [data.size]])
    counts = -(-np.diff(edges) // MAX_PIECE_NBYTES)
    starts = np.repeat(edges[:-1] - starts_of(counts) * MAX_PIECE_NBYTES, counts)
    starts += np.arange(len(starts)) * MAX_PIECE_NBYTES
    return starts, np.diff(starts, append=data.size)


def rows_for(lane: Lane, on_host: np.ndarray, repeats: int) -> list[dict[str, Any]]:
    data, out, cpu = lane.device.from_host(on_host), lane.device.empty(on_host.size), lane_on(HOST)

    def rate(call: Callable[[], object]) -> float:
        seconds = []
        for _ in range(1 + repeats):  # the first compiles and allocates
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
        return round(data.size / statistics.median(seconds[1:]) / 1e9, 2)

    def row(kind: str, starts: np.ndarray, sizes: np.ndarray) -> dict[str, Any]:
        if not np.array_equal(hash_pieces(lane, data, starts, sizes), hash_pieces(cpu, on_host, starts, sizes)):
            sys.exit("the digests differ from the CPU's")
        return {
            "mib": data.size // MIB,
            "pieces": kind,
            "count": len(sizes),
            "hash": rate(lambda: hash_pieces(lane, data, starts, sizes)),
            "copy": rate(lambda: (copy_pieces(lane, data, starts, sizes, out, starts), lane.wait())),
        }

    if not np.array_equal(find_cuts(lane, data), find_cuts(cpu, on_host)):
        sys.exit("the cuts differ from the CPU's")
    by_content = row("by content", *pieces_of(lane, data))
    by_content["cut"] = rate(lambda: find_cuts(lane, data))
    by_content["both"] = rate(lambda: hash_pieces(lane, data, *pieces_of(lane, data)))
    small = split_sizes(data.size, SMALL_PIECE_NBYTES)
    return [by_content, row("4 KiB", starts_of(small), small)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="an .xz file is unpacked first")
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--mib", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    data = np.resize(np.frombuffer(read_sample(options.file, options.mib * MIB), np.uint8), options.mib * MIB)
    lane = lane_on(device := open_gpu() if options.device == "gpu" else HOST)
    mibs = dict.fromkeys([options.mib, min(options.mib, BATCH_MIB)])
    with device.activate(lane.stream):
        rows = [row for mib in mibs for row in rows_for(lane, data[: mib * MIB], options.repeats)]
    publish(f"GB/s on {device.label}", rows, options.json, device=device.label)


if __name__ == "__main__":
    main()
