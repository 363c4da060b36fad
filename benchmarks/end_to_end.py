"""Time whole jobs, from files to shards and back, beside the codec's CPU library and loops that only copy the bytes.

The sample is repeated into sixteen files. Rates are decoded GB/s. The contenders take turns, after one round
that warms everything up, and the median counts. The cluster has dask-cuda's default arguments.
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cramjam
import deflate
import numpy as np
import zstandard
from distributed import Client, LocalCluster

import shardpress as sp
from benchmarks.common import GIB, MIB, cores, publish, read_sample, time_command
from shardpress.codecs.codec import LEVELS
from shardpress.codecs.registry import DEFAULT_CODEC, resolve_codec
from shardpress.cuda.discovery import can_try_gpu

FILES = 16
COPY_NBYTES = 32 * MIB
LIBRARY_BLOCK_NBYTES = 4 * MIB
COPY_ONLY = "copy only"

Contenders = dict[str, Callable[[], object]]
Encode = Callable[[np.ndarray, np.ndarray], Any]
"""Given a block and a spare buffer."""

_per_thread = threading.local()


def _by_libzstd(block: np.ndarray, spare: np.ndarray) -> bytes:
    if not hasattr(_per_thread, "compressor"):
        _per_thread.compressor = zstandard.ZstdCompressor(level=1)
    return _per_thread.compressor.compress(block.data)


# Large blocks and no checksums, which is each library at its fastest from Python.
LIBRARIES: dict[str, tuple[str, Encode]] = {
    "zstd": ("libzstd, level 1", _by_libzstd),
    "lz4": ("liblz4", lambda block, spare: spare[: cramjam.lz4.compress_block_into(block, spare)]),
    "gzip": ("libdeflate, level 1", lambda block, spare: deflate.deflate_compress(block, 1)),
    "snappy": ("snap", lambda block, spare: spare[: cramjam.snappy.compress_raw_into(block, spare)]),
}


class Plain:
    """Jobs without shardpress: a thread for each core, each with a warm buffer and files of its own."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(cores())
        self._buffers = [np.ones(COPY_NBYTES, np.uint8) for _ in range(cores())]

    def read(self, sources: list[Path]) -> None:
        self._each(sources, lambda source, thread: all(_pieces(source, self._buffers[thread])))

    def copy(self, sources: list[Path], out: Path, scale: float) -> None:
        """Write `scale` bytes for each byte read."""

        def copy_file(source: Path, thread: int) -> None:
            buffer = self._buffers[thread]
            with open(out / source.name, "wb", 0) as target:
                for nbytes in _pieces(source, buffer[: int(COPY_NBYTES / max(scale, 1))]):
                    target.write(buffer[: int(nbytes * scale)])

        out.mkdir()
        self._each(sources, copy_file)

    def compress(self, sources: list[Path], out: Path, encode: Encode) -> None:
        def compress_file(source: Path, thread: int) -> None:
            block, spare = np.split(self._buffers[thread], [LIBRARY_BLOCK_NBYTES])
            with open(out / source.name, "wb", 0) as target:
                for nbytes in _pieces(source, block):
                    target.write(encode(block[:nbytes], spare))

        out.mkdir()
        self._each(sources, compress_file)

    def _each(self, sources: list[Path], work: Callable[[Path, int], object]) -> None:
        def share(thread: int) -> None:
            for source in sources[thread :: cores()]:
                work(source, thread)

        list(self._pool.map(share, range(cores())))


def _pieces(source: Path, buffer: np.ndarray) -> Iterator[int]:
    with open(source, "rb", 0) as file:
        while nbytes := file.readinto(buffer):
            yield nbytes


def write_sources(sample: bytes, folder: Path, nbytes: int) -> list[Path]:
    def write(path: Path) -> None:
        with path.open("wb") as file:
            for start in range(0, nbytes // FILES, len(sample)):
                file.write(sample[: nbytes // FILES - start])

    folder.mkdir()
    paths = [folder / f"{number:02}.bin" for number in range(FILES)]
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(write, paths))
    return paths


def remove(folder: Path) -> None:
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(os.unlink, [path for path in folder.rglob("*") if path.is_file()]))
    shutil.rmtree(folder, ignore_errors=True)


def race(job: str, contenders: Contenders, out: Path, nbytes: int, rounds: int) -> list[dict[str, Any]]:
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            rates[name].append(nbytes / (time.perf_counter() - start) / 1e9)
            print(f"{job}, {name}: {rates[name][-1]:.1f} GB/s", file=sys.stderr)
            remove(out)
    medians = {name: statistics.median(values[1:]) for name, values in rates.items()}
    return [
        {
            "job": job,
            "by": name,
            "gbps": round(medians[name], 1),
            "of_copy_only": round(medians[name] / medians[COPY_ONLY], 2),
            "rounds": " ".join(f"{rate:.1f}" for rate in values[1:]),
        }
        for name, values in rates.items()
    ]


def worker_memory() -> dict[str, int]:
    """The peak of host memory, pinned included, and all that is in use on the worker's GPU."""
    memory = {"host_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}
    if cupy := sys.modules.get("cupy"):
        free, total = cupy.cuda.runtime.memGetInfo()
        memory["device_mib"] = (total - free) >> 20
    return memory


def start_cluster() -> Any:
    private = {"host": "127.0.0.1", "protocol": "tls", "security": True, "dashboard_address": "127.0.0.1:0"}
    if not can_try_gpu():
        return LocalCluster(**private)
    from dask_cuda import LocalCUDACluster

    return LocalCUDACluster(**private)


def run(
    sample: bytes, folder: Path, nbytes: int, rounds: int, codec: sp.Codec
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    source, dataset, out = folder / "source", folder / "dataset", folder / "out"
    files, plain = write_sources(sample, source, nbytes), Plain()
    library, encode = LIBRARIES[codec.name]
    compress, level = partial(sp.compress, codec=codec), codec.to_dict()["options"]["level"]
    with start_cluster() as cluster, Client(cluster) as client:
        device = "gpu" if can_try_gpu() else "cpu"
        report = compress(source, dataset, device=device).report
        sp.decompress(dataset, out, device=device)
        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(subprocess.check_call, [["cmp", path, out / source.name / path.name] for path in files]))
        remove(out)
        facts = {
            "codec": codec.name,
            "level": level,
            "devices": report.devices,
            "ratio": round(report.ratio, 3),
            "worker": client.run(worker_memory).popitem()[1],
        }

        def ours(call: Callable[..., object], *arguments: Path) -> Contenders:
            call = partial(call, *arguments, device=device)
            return {"shardpress, cluster": call, "shardpress, in process": partial(call, workers=0)}

        shards = [Path(path) for path in sp.open(dataset).info(shards=True)["shard_files"]]
        jobs: dict[str, Contenders] = {
            "compress": {
                COPY_ONLY: partial(plain.copy, files, out, 1 / report.ratio),
                **ours(compress, source, out),
                library: partial(plain.compress, files, out, encode),
            },
            "verify": {COPY_ONLY: partial(plain.read, shards), **ours(sp.verify, dataset)},
            "restore": {COPY_ONLY: partial(plain.copy, shards, out, report.ratio), **ours(sp.decompress, dataset, out)},
        }
        rows = [row for job, contenders in jobs.items() for row in race(job, contenders, out, nbytes, rounds)]
        facts["worker_host_mib_at_end"] = client.run(worker_memory).popitem()[1]["host_mib"]

    command = ["compress", source, "-o", out, "--codec", codec.name, "--level", level]
    for label, workers in {"cold_command_seconds": 1, "cold_command_in_process_seconds": 0}.items():
        flags = ["--workers", workers]
        facts[label] = round(time_command(*command, *flags), 1)
        remove(out)
    return rows, facts


def option_parser(description: str, room: str, rounds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sample", type=Path, help="a file of your data; .xz is unpacked first")
    parser.add_argument("--dir", default="/dev/shm", help=f"where to work; it needs {room} --gib")
    parser.add_argument("--gib", type=float, default=16)
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--json", type=Path)
    return parser


def source_nbytes(gib: float) -> int:
    """What `write_sources` is to write."""
    return int(gib * GIB) // FILES * FILES


def main() -> None:
    parser = option_parser(__doc__, room="2.5 times", rounds=5)
    parser.add_argument("--codec", choices=LIBRARIES, default=DEFAULT_CODEC)
    parser.add_argument("--level", type=int, choices=LEVELS, help="shardpress's; the library stays at its level 1")
    options = parser.parse_args()
    codec, nbytes = resolve_codec(options.codec, options.level), source_nbytes(options.gib)
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        rows, facts = run(read_sample(options.sample, GIB), Path(folder), nbytes, options.rounds, codec)
    publish(f"{options.gib} GiB in {options.dir}: {facts}", rows, options.json, gib=options.gib, **facts)


if __name__ == "__main__":
    main()
