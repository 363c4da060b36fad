"""Time `zstd` frames of megabytes, with the data already on the GPU.

The file is repeated to fill the batch. It must be longer than our frames and than libzstd's window, so that no frame
holds a repeat. Each level is timed in its default frames, beside libzstd on all cores. Then libzstd's own frames are
decoded, beside nvCOMP. Rates are decoded GB/s, and every round trip is compared.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import zstandard

import shardpress as sp
from benchmarks.common import GIB, MIB, cores, publish, read_sample
from benchmarks.kernels import nvcomp
from benchmarks.kernels.resident import LIBZSTD_LEVEL, Ours, time_decode, time_encode
from shardpress.codecs.codec import LEVELS
from shardpress.cuda.discovery import open_gpu

STOCK_FRAME_MIBS, BATCH_MIBS = (1, 4, 16), (64, 1024)
FRAMES_PER_CORE = 4


def on_all_cores(frames: np.ndarray, level: int) -> tuple[list[bytes], float]:
    """Return libzstd's frames, and its rate."""
    compressors = [zstandard.ZstdCompressor(level) for _ in range(cores())]
    idle = list(compressors)

    def encode(frame: np.ndarray) -> bytes:
        encoded = (compressor := idle.pop()).compress(frame.data)
        idle.append(compressor)
        return encoded

    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(encode, frames[: cores()]))  # so that their tables are in memory
        start = time.perf_counter()
        encoded = list(pool.map(encode, frames))
        return encoded, round(frames.size / (time.perf_counter() - start) / 1e9, 2)


def level_row(data: np.ndarray, on_gpu: cupy.ndarray, level: int) -> dict[str, Any]:
    codec = sp.get_codec("zstd", level=level)
    frames, chunks = data.reshape(-1, codec._long_chunk_size), sp.Batch.split(on_gpu, codec._long_chunk_size)
    ours = Ours(codec, *frames.shape)
    encoded, figures = time_encode(ours, frames, chunks)
    row = {"level": level, "frame_mib": frames.shape[1] // MIB, **figures, "decode": time_decode(ours, encoded, chunks)}
    _, row["libzstd_encode"] = on_all_cores(frames[: FRAMES_PER_CORE * cores()], level)
    return row | {"scratch_per_byte": round(ours.scratch_nbytes / data.size, 2)}


def stock_rows(data: np.ndarray, on_gpu: cupy.ndarray, frame_mib: int) -> list[dict[str, Any]]:
    frames, _ = on_all_cores(data.reshape(-1, frame_mib * MIB), LIBZSTD_LEVEL)
    rows = []
    for batch_mib in BATCH_MIBS:
        chunks = sp.Batch.split(on_gpu[: batch_mib * MIB], frame_mib * MIB)
        stock = sp.Batch.of([cupy.asarray(np.frombuffer(frame, np.uint8)) for frame in frames[: len(chunks)]])
        ours = Ours(sp.get_codec("zstd"), len(chunks), frame_mib * MIB)
        row = {"frame_mib": frame_mib, "batch_mib": batch_mib, "decode_stock": time_decode(ours, stock, chunks)}
        rows.append(row | ({"nvcomp": time_decode(nvcomp.Nvcomp("zstd"), stock, chunks)} if nvcomp.library() else {}))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="an .xz file is unpacked first")
    parser.add_argument("--levels", nargs="+", type=int, choices=LEVELS, default=LEVELS)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    sample = np.frombuffer(read_sample(options.file, GIB), np.uint8)
    if sample.size < (longest := sp.get_codec("zstd", level=max(options.levels))._long_chunk_size):
        sys.exit(f"the file needs at least {longest // MIB} MiB")
    device, data = open_gpu().label, np.resize(sample, GIB)
    on_gpu = cupy.asarray(data)
    rows = [level_row(data, on_gpu, level) for level in options.levels]
    rows += [row for frame_mib in STOCK_FRAME_MIBS for row in stock_rows(data, on_gpu, frame_mib)]
    publish(f"GB/s on {device}", rows, options.json, device=device)


if __name__ == "__main__":
    main()
