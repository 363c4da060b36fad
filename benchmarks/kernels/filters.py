"""Time the filters beside a copy, with the data already on the device, and show what they gain on typed files.

Rates are GB/s of the chunks, on random bytes: no filter's time depends on their values. They are the median of CUDA
events, or of one core's times. Every round trip is compared, and the first chunks also with the CPU's. Ratios are of
each file's bare chunks.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import shardpress as sp
from benchmarks.common import MIB, files_in, item_type_in_name, publish, read_sample
from shardpress.codecs.filters import FILTERS, Filter, get_filter
from shardpress.codecs.numeric.item_types import parse_item_type
from shardpress.cuda.device import HOST, Array, Device
from shardpress.cuda.discovery import open_gpu
from shardpress.engine.sizing import CPU_BATCH_NBYTES

ITEMS = [("uint8", 0), ("uint16", 0), ("uint32", 0), ("uint64", 0), (">uint32", 1), ("uint64", 3)]
CHAINS = [[], ["shuffle"], ["bitshuffle"], ["delta"], ["delta", "shuffle"], ["delta", "bitshuffle"]]
CODECS = ["zstd", "lz4"]
REPEATS = 7
CHECKED_CHUNKS = 4
SAMPLE_NBYTES = 64 * MIB
GPU_BATCH_NBYTES = 1024 * MIB


def rate_of(run: Callable[[], object], chunks: sp.Batch) -> float:
    device, moments = chunks._device, []
    for _ in range(REPEATS + 1):  # the first run only warms up, and lets the host get ahead
        run()
        moments.append(device.timestamp())
    device.wait()
    rate = chunks.data.size / statistics.median(map(device.seconds_between, moments[:-1], moments[1:])) / 1e9
    return float(round(rate, 1 if rate > 10 else 2))


def measure_filter(step: Filter, chunks: sp.Batch, chunk_size: int) -> dict[str, float]:
    device = chunks._device
    filtered, restored = np.zeros_like(chunks.data), np.zeros_like(chunks.data)
    rates = {
        "apply": rate_of(partial(step._apply, chunks, filtered), chunks),
        "undo": rate_of(partial(step._undo, sp.Batch(filtered, chunks.offsets, chunks.sizes), restored), chunks),
    }
    start = sp.Batch.split(device.to_host(chunks.data[: CHECKED_CHUNKS * chunk_size]), chunk_size)
    expected = np.empty_like(start.data)
    step._apply(start, expected)
    if not np.array_equal(device.to_host(filtered[: expected.size]), expected):
        sys.exit(f"{step}: the device and the CPU differ")
    if not (restored == chunks.data).all():
        sys.exit(f"{step}: the round trip differs")
    return rates


def measure_rates(device: Device, nbytes: int, chunk_size: int) -> list[dict[str, Any]]:
    data, noise = device.empty(nbytes), np.frombuffer(np.random.default_rng(0).bytes(SAMPLE_NBYTES), np.uint8)
    for at in range(0, nbytes, noise.size):
        device.copy(data[at:], noise)
    device.wait()
    chunks = sp.Batch.split(data, chunk_size)
    copy_rate = rate_of(partial(device.copy, device.empty(nbytes), data), chunks)
    rows: list[dict[str, Any]] = [{"filter": "a copy", "dtype": "", "phase": "", "apply": copy_rate}]
    for name in FILTERS:
        for dtype, phase in ITEMS:
            rates = measure_filter(get_filter(name, dtype, phase), chunks, chunk_size)
            shares = {f"{way}_x": round(rate / copy_rate, 2) for way, rate in rates.items()}
            rows.append({"filter": name, "dtype": dtype, "phase": phase, **rates, **shares})
    return rows


def measure_ratios(data: Array, dtype: str, codec: sp.Codec, chunk_size: int) -> dict[str, float]:
    ratios = {}
    for chain in CHAINS:
        chunks = sp.Batch.split(data, chunk_size)
        for name in chain:
            filtered = chunks._device.empty(data.size)
            get_filter(name, dtype)._apply(chunks, filtered)
            chunks = sp.Batch(filtered, chunks.offsets, chunks.sizes)
        sizes = chunks._device.to_host(codec.encode_batch(chunks).check().sizes)
        ratios["+".join(chain) or "none"] = round(data.size / int(sizes.sum()), 3)
    return ratios


def measure_file(device: Device, path: Path, dtype: str | None, chunk_size: int) -> list[dict[str, Any]]:
    file = path.name.removesuffix(".xz")
    if not (item := parse_item_type(dtype) if dtype else item_type_in_name(path)):
        print(f"skipping {file!r}: its suffix is no dtype", file=sys.stderr)
        return []
    data = device.from_host(np.frombuffer(read_sample(path, SAMPLE_NBYTES), np.uint8))
    return [
        {"file": file, "codec": name, **measure_ratios(data, item.name, sp.get_codec(name), chunk_size)}
        for name in CODECS
        if data.size
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="bare arrays, or folders of them; .xz files are unpacked")
    parser.add_argument("--dtype", help="by default each file's suffix, such as .f32, .i64 or .bf16")
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--mib", type=int, help="the size of a batch: by default 1024 on a GPU, and 4 on the CPU")
    parser.add_argument("--chunk-kib", type=int, default=64)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()

    device, chunk_size = HOST if options.device == "cpu" else open_gpu(), options.chunk_kib << 10
    mib = options.mib or (CPU_BATCH_NBYTES if device is HOST else GPU_BATCH_NBYTES) // MIB
    with device.activate():
        rows = measure_rates(device, mib * MIB, chunk_size)
        for path in files_in(options.files):
            rows += measure_file(device, path, options.dtype, chunk_size)

    title = f"GB/s and ratios on {device.label}, {mib} MiB in chunks of {options.chunk_kib} KiB"
    publish(title, rows, options.json, device=device.label, batch_mib=mib, chunk_kib=options.chunk_kib)


if __name__ == "__main__":
    main()
