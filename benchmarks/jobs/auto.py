"""What `auto` chooses for each file, how near that is to the best single choice, and what choosing costs.

A suffix such as .f32 or .bf16 gives a file's dtype. A typed file also runs untyped behind a header of odd length, as
HDF5 stores arrays. Each is repeated to one shard that stays on the device. Ratios are of the file once. Rates are
decoded GB/s by the host's clock, and include the choice. The chosen recipes pass a round trip.
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import shardpress as sp
from benchmarks.common import MIB, cores, files_in, item_type_in_name, publish, read_sample
from shardpress.codecs.registry import CODECS
from shardpress.cuda.device import HOST
from shardpress.cuda.discovery import open_gpu
from shardpress.engine.auto import PREFERENCES, Auto
from shardpress.engine.auto.candidates import FILTER_CHAINS
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
from shardpress.operations.analyze.round_trip import RoundTrip

HEADER_NBYTES = 2051
REPEATS = {"gpu": 7, "cpu": 3}
SHARD_MIB = {"gpu": 1024, "cpu": 64}


def single_choices(dtype: str | None) -> Iterator[Recipe]:
    """Those that take any data."""
    for codec in (*(name for name in CODECS if name != "sparse24"), sp.get_codec("cascaded", level=2)):
        yield Recipe.from_options(codec, None).with_items(dtype)
    for chain in FILTER_CHAINS if dtype else ():
        for codec in ("zstd", "lz4", "gzip", "snappy", "ans"):
            yield Recipe.from_options(codec, None, chain).with_items(dtype)


def name_of(recipe: Recipe) -> str:
    steps = "+".join([*(step.name for step in recipe.filters), recipe.codec.name])
    return f"{steps} {getattr(recipe.codec, 'level', '')}".strip()


def ratio_of(lane: Lane, data: np.ndarray, recipe: Recipe) -> float:
    return data.size / RoundTrip(lane, data, 1).encode(recipe)[0].stored_size


def time_auto(shard: RoundTrip, auto: Auto, repeats: int) -> tuple[Recipe, dict[str, float]]:
    choose = partial(auto.choose, shard.lane, shard.nbytes, shard.source)
    recipe = choose()
    encode_seconds = shard.nbytes / shard.measure(recipe).encode_rate
    choosing = []
    for _ in range(repeats):
        start = time.perf_counter()
        if choose() != recipe:
            raise SystemExit("the choice changed between runs")
        choosing.append(time.perf_counter() - start)
    rate = shard.nbytes / (statistics.median(choosing) + encode_seconds) / 1e9
    return recipe, {"choose_ms": round(statistics.median(choosing) * 1e3, 1), "encode": round(rate, 2)}


def measure_file(lane: Lane, path: Path, shard_nbytes: int, repeats: int) -> Iterator[dict[str, Any]]:
    file, item = path.name.removesuffix(".xz"), item_type_in_name(path)
    dtype = item.name if item else None
    data = np.frombuffer(read_sample(path, shard_nbytes), np.uint8)
    best_ratio, best = max((ratio_of(lane, data, recipe), name_of(recipe)) for recipe in single_choices(dtype))

    cases = [(file, data, dtype)]
    if dtype:
        cases.append((f"header + {file}", np.pad(data, (HEADER_NBYTES, 0)), None))
    for name, content, declared in cases:
        shard = RoundTrip(lane, content, max(shard_nbytes // content.size, 1))
        for prefer in PREFERENCES:
            recipe, speeds = time_auto(shard, Auto(prefer, None, declared), repeats)
            ratio = ratio_of(lane, content, recipe)
            choice = {"choice": name_of(recipe), "items": recipe.item_dtype or "", "ratio": round(ratio, 3)}
            rival = {"best": best, "best_ratio": round(best_ratio, 3), "of_best": round(ratio / best_ratio, 3)}
            yield {"file": name, "prefer": prefer, **choice, **rival, **speeds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="yours, or a folder of them; .xz files are unpacked first")
    parser.add_argument("--device", choices=SHARD_MIB, default="gpu")
    parser.add_argument("--mib", type=int, help="the size of the shard (default: 1024, or 64 on the CPU)")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    mib, device = options.mib or SHARD_MIB[options.device], HOST if options.device == "cpu" else open_gpu()
    if device is not HOST:
        from shardpress.cuda.compiler import fill_cache

        fill_cache(device.architecture, cores())

    rows: list[dict[str, Any]] = []
    with EXECUTORS.of(device).lane() as lane:
        for path in files_in(options.files):
            if path.stat().st_size:
                rows += measure_file(lane, path, mib * MIB, REPEATS[options.device])
    publish(f"auto on {device.label}, one shard of {mib} MiB", rows, options.json, device=device.label, shard_mib=mib)


if __name__ == "__main__":
    main()
