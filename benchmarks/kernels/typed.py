"""Time the codecs for numbers beside nvCOMP's ANS, Bitcomp and Cascaded, with the data already on the GPU.

A suffix such as .f32 or .bf16 gives a file's dtype. The method is that of `resident.py`. Lossy rows take the
powers of two nearest to 1e-2 and 1e-4 of the values' range as the bound, and every value is checked against it.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np

import shardpress as sp
from benchmarks.common import MIB, files_in, item_type_in_name, publish
from benchmarks.kernels import nvcomp
from benchmarks.kernels.resident import Coder, Ours, load_batch, parse_with_batch_options, time_decode, time_encode
from shardpress.codecs.numeric.item_types import BYTES, ItemType
from shardpress.cuda.discovery import open_gpu

CODECS = ["ans", "bitpack", "cascaded"]
SHARES_OF_RANGE = [1e-2, 1e-4]
LOSSY_DTYPES = ["float32", "float64"]


def bounds_for(sample: np.ndarray, item: ItemType) -> list[float]:
    if item.name not in LOSSY_DTYPES:
        return []
    values = sample.view(item.name)
    span = np.ptp(values[np.isfinite(values)])
    return [2.0 ** round(np.log2(span * share)) for share in SHARES_OF_RANGE if span]


def are_within(bound: float, dtype: str, decoded: cupy.ndarray, original: cupy.ndarray) -> bool:
    same_bits = decoded.view(f"u{np.dtype(dtype).itemsize}") == original.view(f"u{np.dtype(dtype).itemsize}")
    return bool((same_bits | (abs(decoded.view(dtype).astype(np.float64) - original.view(dtype)) <= bound)).all())


def measure(
    coder: Coder, sample: np.ndarray, chunks: sp.Batch, item: ItemType, bound: float | None
) -> dict[str, float]:
    encoded, figures = time_encode(coder, sample, chunks)
    agree = partial(are_within, bound, item.name) if bound else cupy.array_equal
    return {**figures, "decode": time_decode(coder, encoded, chunks, agree)}


def measure_codec(name: str, item: ItemType, sample: np.ndarray, chunks: sp.Batch) -> Iterator[dict[str, Any]]:
    variants = {
        "bitpack": [{"error_bound": bound} for bound in bounds_for(sample, item)],
        "cascaded": [{"level": 2}],
    }
    for options in [{}, *variants.get(name, [])]:
        codec, bound = sp.get_codec(name, dtype=item.name, **options), options.get("error_bound")
        row = measure(Ours(codec, len(chunks), sample.shape[1]), sample, chunks, item, bound)
        if peer := nvcomp.library() and nvcomp.Nvcomp.for_numbers(name, item, bound):
            theirs = measure(peer, sample, chunks, item, bound)
            row |= {f"nvcomp_{key}": value for key, value in theirs.items()}
            row |= {f"{way}_x": round(row[way] / theirs[way], 2) for way in ("encode", "decode")}
        yield {"codec": name, "options": " ".join(f"{key}={value:g}" for key, value in options.items()), **row}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="yours, or a folder of them; .xz files are unpacked first")
    parser.add_argument("--codecs", nargs="+", choices=CODECS, default=CODECS)
    options = parse_with_batch_options(parser)

    device = open_gpu().label
    rows: list[dict[str, Any]] = []
    for path in files_in(options.files):
        if loaded := load_batch(path, options.mib * MIB, options.chunk_kib << 10):
            file, item = path.name.removesuffix(".xz"), item_type_in_name(path) or BYTES
            rows += [{"file": file, **row} for name in options.codecs for row in measure_codec(name, item, *loaded)]

    title = f"GB/s on {device}, {options.mib} MiB in chunks of {options.chunk_kib} KiB"
    publish(title, rows, options.json, device=device, batch_mib=options.mib, chunk_kib=options.chunk_kib)


if __name__ == "__main__":
    main()
