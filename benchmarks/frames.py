"""Our datasets beside the `zstd` program on the whole file, and what each chunk size costs in size and range reads.

    python -m benchmarks.frames text.txt reads.fastq tree.tar --levels 1 3 9

A size counts the shards and their indexes. A range read takes 4 KiB on the CPU, from a chunk that it has not read
before, and its time is the best of three. The worst place is the end of a chunk.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import shardpress as sp
from benchmarks.common import MIB, cores, files_in, publish, read_sample
from shardpress.cuda.discovery import gpu_is_present
from shardpress.formats.dataset.long_chunks import KEPT_CHUNKS
from shardpress.sizes import format_size

CHUNK_SIZES = (MIB // 16, MIB, 4 * MIB, 16 * MIB)
DEFAULT_LEVEL = 3
READ_NBYTES = 4096
RANDOM_READS, CHUNK_ENDS, ROUNDS = 15, 4, 3
TOTAL = "total"


def stock_size(file: Path, level: int) -> int:
    return len(subprocess.run(["zstd", f"-{level}", "-c", file], check=True, stdout=subprocess.PIPE).stdout)


def compressed(file: Path, device: str, **options: Any) -> tuple[sp.Dataset, int]:
    folder = file.parent.with_name("dataset")
    sp.compress(file, folder, device=device, overwrite=True, **options)
    return sp.open(folder), sum(path.stat().st_size for path in (folder / "shards").iterdir())


def read_seconds(dataset: sp.Dataset, name: str, offset: int) -> float:
    KEPT_CHUNKS.clear()
    start = time.perf_counter()
    dataset.read(name, offset, READ_NBYTES)
    return time.perf_counter() - start


def range_reads(dataset: sp.Dataset, file: Path, chunk_size: int) -> dict[str, float]:
    size = file.stat().st_size
    places = np.random.default_rng(0).integers(size, size=RANDOM_READS).tolist()
    ends = [max(min(start + chunk_size, size) - READ_NBYTES, 0) for start in range(0, size, chunk_size)[:CHUNK_ENDS]]
    times = [1000 * min(read_seconds(dataset, file.name, at) for _ in range(ROUNDS)) for at in places + ends]
    return {"median_ms": round(statistics.median(times[:RANDOM_READS]), 2), "worst_ms": round(max(times), 2)}


def rows_of(file: Path, levels: list[int], devices: list[str]) -> Iterator[dict[str, Any]]:
    with ThreadPoolExecutor(cores()) as pool:
        wanted = sorted({*levels, DEFAULT_LEVEL})
        stock = dict(zip(wanted, pool.map(partial(stock_size, file), wanted), strict=True))
    cases = [(level, None) for level in levels] + [(DEFAULT_LEVEL, chunk_size) for chunk_size in CHUNK_SIZES]
    for device in devices:
        for level, chunk_size in cases:
            dataset, nbytes = compressed(file, device, level=level, chunk_size=chunk_size)
            chunks = format_size(chunk_size) if chunk_size else "default"
            row = {"file": file.name, "device": device, "level": level, "chunks": chunks}
            yield (
                row
                | sizes(nbytes, stock[level])
                | (range_reads(dataset, file, chunk_size) if chunk_size and device == devices[0] else {})
            )


def sizes(ours: int, stock: int) -> dict[str, Any]:
    return {"ours": ours, "stock": stock, "size_vs_stock": round(ours / stock, 4)}


def totals(rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A row for each case over all the files, with its size on the file where it does worst."""
    cases: dict[tuple[str, int, str], list[dict[str, Any]]] = {}
    for row in rows:
        cases.setdefault((row["device"], row["level"], row["chunks"]), []).append(row)
    for own in cases.values():
        total = own[0] | {"file": TOTAL} | sizes(*(sum(row[side] for row in own) for side in ("ours", "stock")))
        if "worst_ms" in total:
            total["median_ms"] = round(statistics.median(row["median_ms"] for row in own), 2)
            total["worst_ms"] = max(row["worst_ms"] for row in own)
        yield total | {"worst_vs_stock": max(row["size_vs_stock"] for row in own)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+", help="files, or folders of them; .xz is unpacked first")
    parser.add_argument("--levels", type=int, nargs="+", default=[DEFAULT_LEVEL, 9])
    parser.add_argument("--devices", nargs="+", choices=("cpu", "gpu"), help="by default, all that exist")
    parser.add_argument("--dir", help="where to work")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    devices, rows = options.devices or ["cpu", *["gpu"] * gpu_is_present()], []
    for path in files_in(options.files):
        with tempfile.TemporaryDirectory(dir=options.dir) as folder:
            (file := Path(folder, "source", path.name.removesuffix(".xz"))).parent.mkdir()
            file.write_bytes(read_sample(path, -1))
            rows += rows_of(file, options.levels, devices)
    version = subprocess.run(["zstd", "-qV"], check=True, capture_output=True, text=True).stdout.strip()
    publish("Datasets beside zstd on the whole file", [*rows, *totals(rows)], options.json, zstd=version)


if __name__ == "__main__":
    main()
