"""Time `encode` and `decode` of a device array, from the call to its return. A suffix such as .f32 gives the dtype."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cupy
import numpy as np

import shardpress as sp
from benchmarks.common import MIB, item_type_in_name, publish, read_sample

CODECS = ("bitpack", "ans", "lz4", "zstd")
WARM_UP_CALLS = 3


def median_microseconds(call: Callable[[], object], calls: int) -> int:
    times = []
    for _ in range(WARM_UP_CALLS + calls):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return round(1e6 * statistics.median(times[WARM_UP_CALLS:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path)
    parser.add_argument("--mib", type=int, nargs="+", default=[1, 1024])
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    item, rows = item_type_in_name(options.sample), []
    for mib in options.mib:
        data = cupy.resize(cupy.asarray(np.frombuffer(read_sample(options.sample, mib * MIB), np.uint8)), mib * MIB)
        for codec in CODECS:
            encode = partial(sp.encode, data, codec, dtype=item.name if item and codec in CODECS[:2] else None)
            blob, calls = encode(), max(200 // mib, 5)
            assert (sp.decode(blob) == data).all()
            times = {"encode_us": encode, "decode_us": partial(sp.decode, blob)}
            rows.append({"mib": mib, "codec": codec, **{k: median_microseconds(c, calls) for k, c in times.items()}})
    gpu = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    publish(f"{options.sample.name} on {gpu}", rows, options.json, gpu=gpu)


if __name__ == "__main__":
    main()
