"""Ratio and speed of the codecs for numbers on one CPU core: python -m benchmarks.kernels.numbers_on_cpu FILE...

A file's suffix is its dtype, as in field.f32 or weights.bf16.xz. Any other file is taken as bytes.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import shardpress as sp
from benchmarks.common import MIB, files_in, item_type_in_name, publish, read_sample
from shardpress.codecs.ans import Ans
from shardpress.codecs.bitpack import Bitpack
from shardpress.codecs.cascaded import Cascaded
from shardpress.codecs.codec import Codec
from shardpress.codecs.numeric.item_types import BYTES, ItemType


def codecs_for(item: ItemType, bounds: list[float]) -> dict[str, Codec]:
    codecs: dict[str, Codec] = {
        "ans": Ans(dtype=item.name),
        "bitpack": Bitpack(dtype=item.name),
        "cascaded": Cascaded(dtype=item.name),
        "cascaded, level 2": Cascaded(dtype=item.name, level=2),
    }
    if item.is_float and item.nbytes > 1:
        codecs |= {f"bitpack, within {bound:g}": Bitpack(dtype=item.name, error_bound=bound) for bound in bounds}
    return codecs


def cpu_seconds(call: Callable[[], object], repeats: int) -> float:
    """The best of several. It is the process's own time, so other work on the machine matters little."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def measure(codec: Codec, data: bytes, chunk_size: int, repeats: int) -> dict[str, Any]:
    chunks = sp.Batch.split(np.frombuffer(data, np.uint8), chunk_size)
    encoded = codec.encode_batch(chunks)
    decoded = codec.decode_batch(encoded, chunks.sizes)
    decoded.check()
    if not codec.lossy and b"".join(decoded) != data:
        raise SystemExit(f"{codec} did not give back its input")
    encode_seconds = cpu_seconds(lambda: codec.encode_batch(chunks, out=encoded), repeats)
    decode_seconds = cpu_seconds(lambda: codec.decode_batch(encoded, out=decoded), repeats)
    return {
        "ratio": round(len(data) / int(encoded.sizes.sum()), 3),
        "encode_MB/s": round(len(data) / encode_seconds / 1e6),
        "decode_MB/s": round(len(data) / decode_seconds / 1e6),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="yours, or a folder of them; .xz files are unpacked first")
    parser.add_argument("--error-bound", type=float, action="append", default=[], help="adds a lossy row for floats")
    parser.add_argument("--chunk-size", type=int, default=64 << 10)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()

    rows = []
    for path in files_in(options.files):
        data = read_sample(path, 64 * MIB)
        for name, codec in codecs_for(item_type_in_name(path) or BYTES, options.error_bound).items():
            rows.append({"file": path.name, "codec": name, **measure(codec, data, options.chunk_size, options.repeats)})
    publish("Codecs for numbers, on one core", rows, options.json, chunk_size=options.chunk_size)


if __name__ == "__main__":
    main()
