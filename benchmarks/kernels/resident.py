"""Time our codecs beside nvCOMP, with the data already on the GPU.

Each file is cut to whole chunks and repeated to fill the batch. A small batch stays in the L2 cache, for both.
Rates are decoded GB/s, the median of CUDA events. Ratios are of the file once. Every round trip is compared.
"""

import argparse
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import zstandard

import shardpress as sp
from benchmarks.common import MIB, cores, files_in, publish, read_sample
from benchmarks.kernels import nvcomp
from shardpress.codecs.codec import LEVELS
from shardpress.codecs.primitives.crc32 import crc32
from shardpress.cuda.discovery import open_gpu

REPEATS = 7
POISON = 0xA5
RATES = ("encode", "decode", "decode_stock")
LIBZSTD_LEVEL = 3
PEERED_CODECS = ["zstd", "lz4", "deflate", "snappy"]
# The host queues every run meanwhile. Otherwise a small batch would time the calls, not the kernels.
HOLD_THE_GPU = cupy.RawKernel(
    'extern "C" __global__ void hold() { for (auto start = clock64(); clock64() - start < 5000000;) {} }', "hold"
)


class Ours:
    """A codec, in the shape of `nvcomp.Nvcomp`."""

    def __init__(self, codec: sp.Codec, count: int, chunk_size: int) -> None:
        self._codec = codec
        self.max_encoded_size = codec.max_encoded_size
        self.scratch_nbytes = codec.scratch_size(count, chunk_size)
        self._scratch = cupy.empty(self.scratch_nbytes, np.uint8)

    def encoder(self, chunks: sp.Batch, out: sp.Output) -> Callable[[], object]:
        return partial(self._codec.encode_batch, chunks, out=out, scratch=self._scratch)

    def decoder(self, chunks: sp.Batch, out: sp.Output) -> Callable[[], object]:
        return partial(self._codec.decode_batch, chunks, out=out, scratch=self._scratch)


Coder = Ours | nvcomp.Nvcomp


def gbps(run: Callable[[], object], nbytes: int) -> float:
    events = [cupy.cuda.Event() for _ in range(REPEATS + 1)]
    run()  # loads the kernels
    HOLD_THE_GPU((1,), (1,), ())
    for event in events:
        run()
        event.record()
    events[-1].synchronize()
    milliseconds = statistics.median(map(cupy.cuda.get_elapsed_time, events[:-1], events[1:]))
    rate = nbytes / milliseconds / 1e6
    return round(rate, 1 if rate > 10 else 2)


def repeat_rows(rows: Any, count: int) -> cupy.ndarray:
    return cupy.asarray(rows)[cupy.arange(count) % len(rows)]


def encode_on_cpu(codec: sp.Codec, sample: np.ndarray, count: int) -> sp.Batch:
    """What the stock library writes, repeated on the GPU."""
    encoded = codec.encode_batch(list(sample)).check()
    slots = np.zeros((len(sample), -(-int(encoded.sizes.max()) // 256) * 256), np.uint8)
    for slot, chunk in zip(slots, encoded, strict=True):
        slot[: chunk.size] = chunk
    offsets = cupy.arange(count) * slots.shape[1]
    return sp.Batch(repeat_rows(slots, count).ravel(), offsets, repeat_rows(encoded.sizes, count))


def load_batch(path: Path, nbytes: int, chunk_size: int) -> tuple[np.ndarray, sp.Batch] | None:
    """A file's whole chunks as rows, and those repeated on the GPU."""
    data = np.frombuffer(read_sample(path, nbytes), np.uint8)
    sample = data[: data.size // chunk_size * chunk_size].reshape(-1, chunk_size)
    if not sample.size:
        print(f"skipping {path.name!r}: smaller than a chunk", file=sys.stderr)
        return None
    return sample, sp.Batch.split(repeat_rows(sample, nbytes // chunk_size), chunk_size)


def time_encode(coder: Coder, sample: np.ndarray, chunks: sp.Batch) -> tuple[sp.Output, dict[str, float]]:
    encoded = sp.Output.allocate(np.full(len(chunks), coder.max_encoded_size(sample.shape[1])), like=chunks)
    rate = gbps(coder.encoder(chunks, encoded), chunks.data.size)
    return encoded, {"ratio": round(sample.size / int(encoded.sizes[: len(sample)].sum()), 3), "encode": rate}


def time_decode(coder: Coder, encoded: sp.Batch, chunks: sp.Batch, agree: Callable = cupy.array_equal) -> float:
    decoded = sp.Output.allocate(chunks.sizes, like=chunks)
    decoded.data.fill(POISON)
    rate = gbps(coder.decoder(encoded, decoded), chunks.data.size)
    if not (agree(decoded.data, chunks.data) and cupy.array_equal(decoded.sizes, chunks.sizes)):
        sys.exit(f"{type(coder).__name__}: the round trip differs")
    return rate


def measure(coder: Coder, sample: np.ndarray, chunks: sp.Batch, stock: sp.Batch) -> dict[str, float]:
    encoded, figures = time_encode(coder, sample, chunks)
    return {
        **figures,
        "decode": time_decode(coder, encoded, chunks),
        "decode_stock": time_decode(coder, stock, chunks),
        "scratch_per_byte": round(coder.scratch_nbytes / chunks.data.size, 2),
    }


def peer_algorithm(name: str, level: int) -> int:
    """nvCOMP has a choice for Deflate alone: its default, and a dense one to set beside our densest."""
    return 0 if name != "deflate" else 4 if level == LEVELS[-1] else 1


def measure_codec(name: str, levels: list[int], sample: np.ndarray, chunks: sp.Batch) -> list[dict[str, Any]]:
    """Every decoder also gets the same chunks from the stock library, at the codec's default level."""
    stock, peers = encode_on_cpu(sp.get_codec(name), sample, len(chunks)), {}
    if nvcomp.library() and name in PEERED_CODECS:
        for algorithm in sorted({peer_algorithm(name, level) for level in levels}):
            peers[algorithm] = measure(nvcomp.Nvcomp(name, algorithm), sample, chunks, stock)
    rows = []
    for level in levels:
        ours = measure(Ours(sp.get_codec(name, level=level), len(chunks), sample.shape[1]), sample, chunks, stock)
        peer = peers.get(peer_algorithm(name, level))
        speedups = {f"{key}_x": round(ours[key] / peer[key], 2) for key in RATES if peer}
        rows.append({"by": "shardpress", "level": level, **ours, **speedups})
    return rows + [{"by": f"nvcomp {number or ''}".strip(), **peer} for number, peer in peers.items()]


def measure_libzstd(sample: np.ndarray) -> dict[str, Any]:
    """The same chunks in host memory, on all cores. Each core encodes the whole sample."""

    def encode_sample(_: int) -> int:
        compressor = zstandard.ZstdCompressor(level=LIBZSTD_LEVEL)
        return sum(len(compressor.compress(chunk.data)) for chunk in sample)

    seconds = []
    with ThreadPoolExecutor(cores()) as pool:
        for _ in range(REPEATS):
            start = time.perf_counter()
            [nbytes] = set(pool.map(encode_sample, range(cores())))
            seconds.append(time.perf_counter() - start)
    rate = round(cores() * sample.size / statistics.median(seconds) / 1e9, 2)
    ratio = round(sample.size / nbytes, 3)
    return {"by": f"libzstd, {cores()} cores", "level": LIBZSTD_LEVEL, "ratio": ratio, "encode": rate}


def measure_crc32(sample: np.ndarray, chunks: sp.Batch) -> float:
    checksums = cupy.zeros(len(chunks), np.int64)
    rate = gbps(partial(crc32, chunks, checksums), chunks.data.size)
    if not cupy.array_equal(checksums, repeat_rows([zlib.crc32(chunk) for chunk in sample], len(chunks))):
        sys.exit("the CRC-32 differs from zlib's")
    return rate


def parse_with_batch_options(parser: argparse.ArgumentParser, has_peer: bool = True) -> argparse.Namespace:
    parser.add_argument("--mib", type=int, default=1024, help="the size of a batch")
    parser.add_argument("--chunk-kib", type=int, default=64)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if has_peer and not nvcomp.library():
        print(f"nvCOMP is not installed, so there is no peer: {nvcomp.INSTALL_HINT}", file=sys.stderr)
    return options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="yours, or a folder of them; .xz files are unpacked first")
    parser.add_argument("--codecs", nargs="+", choices=[*PEERED_CODECS, "gzip", "zlib"], default=PEERED_CODECS)
    parser.add_argument("--levels", nargs="+", type=int, choices=LEVELS, help="by default, each codec's own")
    options = parse_with_batch_options(parser)

    device, chunk_size = open_gpu().label, options.chunk_kib << 10
    rows: list[dict[str, Any]] = []
    for path in files_in(options.files):
        if not (loaded := load_batch(path, options.mib * MIB, chunk_size)):
            continue
        sample, chunks = loaded
        file = path.name.removesuffix(".xz")
        for name in options.codecs:
            measured = measure_codec(name, options.levels or [sp.get_codec(name).level], sample, chunks)
            if name == "zstd" and options.levels:
                measured.append(measure_libzstd(sample))
            rows += [{"file": file, "codec": name, **row} for row in measured]
        rows.append({"file": file, "codec": "crc32", "by": "shardpress", "encode": measure_crc32(sample, chunks)})

    title = f"GB/s on {device}, {options.mib} MiB in chunks of {options.chunk_kib} KiB"
    publish(title, rows, options.json, device=device, batch_mib=options.mib, chunk_kib=options.chunk_kib)


if __name__ == "__main__":
    main()
