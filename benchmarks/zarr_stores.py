"""`to_zarr` and `from_zarr` against stock zarr on all cores, with the same chunks, shards and codecs.

    python -m benchmarks.zarr_stores field.f32.xz --gib 8 --dir /dev/shm

Stock zarr takes a shard at a time, in a pool of threads and in one of processes, and the better of the two counts. Its
processes already hold the array when they write, and drop what they read. It reads into host memory only.
On the whole array it runs once in each pool; everything else is the best of three rounds.
"""

import argparse
import multiprocessing
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, ZstdCodec

import shardpress as sp
from benchmarks.common import GIB, MIB, cores, item_type_in_name, publish, read_sample

ROW_ITEMS = 512
SHARD_CHUNKS, BLOCK_CHUNKS = 64, 256  # a chunk is one frame of 1 MiB
SMALL_CHUNKS = 16
ROUNDS = 3
LEVEL = 3
COMPRESSORS = {
    "zstd": [ZstdCodec(level=LEVEL), Crc32cCodec()],
    "gzip": [GzipCodec(level=LEVEL), Crc32cCodec()],
    "blosc lz4 shuffle": [BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")],
    "blosc zstd bitshuffle": [BloscCodec(cname="zstd", clevel=1, shuffle="bitshuffle")],
}


@cache
def shard_of(sample: Path) -> np.ndarray:
    """What every shard holds: the sample, repeated. No chunk holds any of it twice if it is 1 MiB or more."""
    item = item_type_in_name(sample)
    items = np.frombuffer(read_sample(sample, SHARD_CHUNKS * MIB), np.uint8)
    dtype = np.dtype(f"u{item.nbytes if item else 1}")
    items = np.resize(items[: items.size // dtype.itemsize * dtype.itemsize], SHARD_CHUNKS * MIB)
    return items.view(dtype).reshape(SHARD_CHUNKS, -1, ROW_ITEMS)


def prepare_process(sample: Path) -> None:
    zarr.config.set({"threading.max_workers": 1})  # the processes fill the cores
    shard_of(sample)


def write_shard(sample: Path, store: Path, first: int) -> None:
    zarr.open_array(store, mode="r+")[first : first + SHARD_CHUNKS] = shard_of(sample)


def read_shard(store: Path, first: int) -> None:
    zarr.open_array(store, mode="r")[first : first + SHARD_CHUNKS]


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def size_of(store: Path) -> int:
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())


class Contest:
    def __init__(self, sample: Path, folder: Path, frames: int, device: str, pools: dict[str, Executor]) -> None:
        self.sample, self.folder, self.frames, self.device, self.pools = sample, folder, frames, device, pools
        self.shard = shard_of(sample)
        self.shapes = {"chunks": (1, *self.shard.shape[1:]), "shards": self.shard.shape}
        self.xp: Any = np
        if device == "gpu":
            import cupy

            self.xp = cupy

    def rows(self, codec: str) -> Iterator[dict[str, Any]]:
        ours, theirs = self.folder / "ours", self.folder / "theirs"
        stock = self.stock_write(theirs, codec)
        for place, library in {"host": np, self.device.replace("cpu", "host"): self.xp}.items():
            seconds = self.write(library, ours, codec)
            yield self.row(f"write {codec} from {place}", seconds, stock, self.frames) | {
                "ratio": round(self.frames * MIB / size_of(ours), 3),
                "size_vs_stock": round(size_of(ours) / size_of(theirs), 4),
            }
        for first in (0, self.frames - SHARD_CHUNKS):
            assert np.array_equal(zarr.open_array(ours)[first : first + SHARD_CHUNKS], self.shard)
        stock = self.stock_read(theirs)
        yield self.row(f"read our {codec}", self.read(ours), stock, self.frames)
        yield self.row(f"read stock's {codec}", self.read(theirs), stock, self.frames)
        yield from self.small_rows(ours, theirs, codec)
        for name in [name for name in COMPRESSORS if name.startswith("blosc")]:
            self.stock_write(theirs, name, ["processes"])
            yield self.row(f"read stock's {name}", self.read(theirs), self.stock_read(theirs), self.frames)

    def small_rows(self, ours: Path, theirs: Path, codec: str) -> Iterator[dict[str, Any]]:
        """Too few chunks for a GPU. Stock zarr is called plainly, and uses its own threads."""
        lazy, stored = sp.from_zarr(theirs, device=self.device), zarr.open_array(theirs)
        for count in (1, SMALL_CHUNKS):
            seconds = min(timed(lazy[:count].persist) for _ in range(ROUNDS))
            stock = min(timed(partial(stored.__getitem__, slice(count))) for _ in range(ROUNDS))
            yield self.row(f"read {count} MiB", seconds, {"threads": stock}, count)
            seconds = min(timed(partial(lazy.direct.__getitem__, slice(count))) for _ in range(ROUNDS))
            yield self.row(f"read {count} MiB without Dask", seconds, {"threads": stock}, count)
        for count in (1, SMALL_CHUNKS):
            small = self.shard[:count]
            settings = {"chunks": self.shapes["chunks"], "shards": small.shape, "overwrite": True}
            write = partial(sp.to_zarr, small, ours, codec=codec, level=LEVEL, device=self.device, **settings)
            stock_write = partial(zarr.create_array, ours, data=small, compressors=COMPRESSORS[codec], **settings)
            shutil.rmtree(ours)
            seconds, stock = (min(timed(call) for _ in range(ROUNDS)) for call in (write, stock_write))
            yield self.row(f"write {count} MiB", seconds, {"threads": stock}, count)

    def row(self, case: str, seconds: float, stock: dict[str, float], frames: int) -> dict[str, Any]:
        rates = {"ours": seconds} | {f"stock_{pool}": taken for pool, taken in stock.items()}
        rates = {f"{name}_GB/s": round(frames * MIB / taken / 1e9, 2) for name, taken in rates.items()}
        return {"case": case, "ms": round(1000 * seconds, 1), **rates, "times": round(min(stock.values()) / seconds, 2)}

    def write(self, library: Any, store: Path, codec: str) -> float:
        """From distinct blocks in memory."""
        shard = library.asarray(self.shard)
        blank = da.empty((self.frames, *shard.shape[1:]), dtype=shard.dtype, chunks=(BLOCK_CHUNKS, -1, -1))
        blocks = blank.map_blocks(lambda block: library.tile(shard, (len(block) // len(shard), 1, 1)), meta=shard[:0])
        blocks, times = blocks.persist(), []
        for _ in range(ROUNDS):
            shutil.rmtree(store, ignore_errors=True)
            times.append(sp.to_zarr(blocks, store, codec=codec, level=LEVEL, device=self.device, **self.shapes).seconds)
        return min(times)

    def read(self, store: Path) -> float:
        """Until the whole array is in the device's memory."""
        times, expected = [], self.xp.asarray(self.shard)
        for _ in range(ROUNDS):
            loaded, start = None, time.perf_counter()
            lazy = sp.from_zarr(store, device=self.device)
            loaded = lazy.persist()
            times.append(time.perf_counter() - start)
        assert lazy.report.routes[""].decoder == self.device
        for block in loaded.dask.values():
            assert (block.reshape(-1, *expected.shape) == expected).all()
        return min(times)

    def stock_write(self, store: Path, codec: str, pools: list[str] | None = None) -> dict[str, float]:
        shape, times = (self.frames, *self.shard.shape[1:]), {}
        for pool in pools or self.pools:
            shutil.rmtree(store, ignore_errors=True)
            zarr.create_array(store, shape=shape, dtype=self.shard.dtype, compressors=COMPRESSORS[codec], **self.shapes)
            times[pool] = self.on_each_shard(pool, partial(write_shard, self.sample, store))
        return times

    def stock_read(self, store: Path) -> dict[str, float]:
        return {pool: self.on_each_shard(pool, partial(read_shard, store)) for pool in self.pools}

    def on_each_shard(self, pool: str, call: Callable[[int], None]) -> float:
        """Threads are timed on one shard each, since they are slow; their time is scaled to the whole."""
        frames = min(self.frames, cores() * SHARD_CHUNKS) if pool == "threads" else self.frames
        return timed(lambda: list(self.pools[pool].map(call, range(0, frames, SHARD_CHUNKS)))) * self.frames / frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sample", type=Path)
    parser.add_argument("--gib", type=float, default=8)
    parser.add_argument("--dir", type=Path, default=Path("/dev/shm"))
    parser.add_argument("--codec", choices=("zstd", "gzip"), default="zstd")
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    frames = max(round(arguments.gib * GIB / MIB / SHARD_CHUNKS), 1) * SHARD_CHUNKS

    rows, spawn = [], multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory(dir=arguments.dir) as folder,
        ThreadPoolExecutor(cores()) as threads,
        ProcessPoolExecutor(cores(), spawn, prepare_process, (arguments.sample,)) as processes,
    ):
        list(processes.map(time.sleep, [0.5] * 2 * cores()))  # so that all have started
        pools: dict[str, Executor] = {"threads": threads, "processes": processes}
        for row in Contest(arguments.sample, Path(folder), frames, arguments.device, pools).rows(arguments.codec):
            print(row, flush=True)
            rows.append(row)
    title = f"{arguments.sample.name}, {frames * MIB / GIB:g} GiB in chunks of 1 MiB, ours on the {arguments.device}"
    publish(title, rows, arguments.json, zarr=zarr.__version__)


if __name__ == "__main__":
    main()
