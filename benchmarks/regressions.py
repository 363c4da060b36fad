"""Time the whole-job rows of the other benchmarks with this source and with another, turn by turn, on one GPU.

Each source has a process and a cluster of its own. Two separate runs differ by more than most changes do, since the
host's speed drifts. `change` is the median of the rounds' ratios, and is negative where this source is slower.

Both do the same work: they write chunks of 64 KiB and seekable files at level 3, whatever their defaults.
"""

import argparse
import inspect
import itertools
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import cupy
import dask
import dask.array as da
import numpy as np
import zarr
from distributed import Client

import shardpress as sp
from benchmarks.common import GIB, MIB, cores, publish, read_sample
from benchmarks.end_to_end import Plain, remove, start_cluster, write_sources
from benchmarks.zarr_stores import BLOCK_CHUNKS, COMPRESSORS, SHARD_CHUNKS, shard_of

Call = Callable[[], object]
Row = tuple[str, int, Callable[[], Call]]
"""A name, the bytes of a call, and what prepares the call."""

CHUNK_SIZE = 64 << 10
TURN_SECONDS = 0.03  # a shorter call is repeated, and its median counts
ROW_SECONDS = 2.0  # a shorter row gets more rounds


class Rows:
    """What they read is made once, by whichever source comes first, and what they write goes to `out`."""

    def __init__(self, corpus: Path, folder: Path, nbytes: int) -> None:
        self.corpus, self.folder, self.nbytes, self.out = corpus, folder, nbytes, folder / "out"

    def __iter__(self) -> Iterator[Row]:
        whole, half, out = self.nbytes, self.nbytes // 2, self.out
        for codec in ("zstd", "lz4"):
            for job in ("compress", "verify", "restore"):
                for where in ("copy only", "cluster", "in process"):
                    yield f"{job} {codec}, {where}", whole, partial(self.job, job, codec, where)
        for codec in ("ans", "bitpack", "cascaded", "auto"):
            yield f"numbers {codec}", half, partial(self.numbers, codec)
        for codec in ("auto", "ans", "zstd"):
            yield f"save {codec}", half, lambda codec=codec: partial(sp.compress, self.weights(), out, codec=codec)
            yield f"load {codec}", half, partial(self.load, codec)
        save = partial(sp.compress, dest=out, codec="zstd", chunk_size=CHUNK_SIZE)
        yield "save a Dask array", half, lambda: partial(save, self.on_cluster(), client=self.client())
        for library in (np, cupy):
            yield f"zarr write from {library.__name__}", half, partial(self.write_zarr, library)
        for name in ("zstd", "blosc lz4 shuffle", "blosc zstd bitshuffle"):
            yield f"zarr read {name}", half, partial(self.read_zarr, name)
        for mib in (1, 16):
            yield f"zarr read {mib} MiB", mib * MIB, partial(self.read_zarr, "zstd", mib)
            yield f"zarr write {mib} MiB", mib * MIB, partial(self.write_small_zarr, mib)
        for suffix in ("zst", "gz", "lz4", "sz"):
            for job in ("compress", "verify", "decompress"):
                yield f"file {job} .{suffix}", whole // 16, partial(self.single_file, job, suffix)
        for nbytes in (MIB, GIB):
            for codec in ("bitpack", "ans", "lz4", "zstd"):
                for job in ("encode", "decode"):
                    yield f"blob {job} {codec}, {nbytes // MIB} MiB", nbytes, partial(self.blob, job, codec, nbytes)

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (path := self.folder / name).exists():
            make(path)
        return path

    def sample(self, name: str) -> Path:
        [found] = self.corpus.glob(f"{name}*")
        return self.made(name, lambda path: path.write_bytes(read_sample(found, GIB)))

    def files(self, name: str = "mixed.bin", share: int = 1) -> Path:
        return self.made(
            f"{name}s", lambda path: write_sources(self.sample(name).read_bytes(), path, self.nbytes // share)
        )

    def on_gpu(self, name: str, nbytes: int) -> Any:
        return cupy.resize(cupy.asarray(np.fromfile(self.sample(name), np.uint8)), nbytes)

    @cache  # noqa: B019
    def client(self) -> Client:
        return Client(start_cluster(), set_as_default=False)

    @cache  # noqa: B019
    def weights(self) -> dict[str, Any]:
        return dict(enumerate(cupy.split(self.on_gpu("weights.bf16", self.nbytes // 2).view(np.float16), 256)))

    def on_cluster(self) -> Any:
        items, length = np.fromfile(self.sample("field.f32"), np.uint8)[:MIB], 256 * MIB
        blank = da.empty(self.nbytes // 2, dtype=np.uint8, chunks=length)
        return self.client().persist(blank.map_blocks(lambda _: cupy.resize(cupy.asarray(items), length), meta=items))

    def job(self, job: str, codec: str, where: str) -> Call:
        source = self.files()
        dataset = self.made(codec, partial(sp.compress, source, codec=codec, chunk_size=CHUNK_SIZE))
        if where == "copy only":
            info, plain = sp.open(dataset).info(shards=True), Plain()
            shards = list(map(Path, info["shard_files"]))
            if job == "compress":
                return partial(plain.copy, sorted(source.iterdir()), self.out, 1 / info["ratio"])
            return (
                partial(plain.read, shards) if job == "verify" else partial(plain.copy, shards, self.out, info["ratio"])
            )
        place = {"device": "gpu", "client": self.client() if where == "cluster" else None}
        if job == "compress":
            return partial(sp.compress, source, self.out, codec=codec, chunk_size=CHUNK_SIZE, **place)
        return (
            partial(sp.verify, dataset, **place)
            if job == "verify"
            else partial(sp.decompress, dataset, self.out, **place)
        )

    def numbers(self, codec: str) -> Call:
        return partial(sp.compress, self.files("detector.i32", 2), self.out, codec=codec, dtype="int32")

    def load(self, codec: str) -> Call:
        dataset = self.made(f"weights-{codec}", partial(sp.compress, self.weights(), codec=codec))
        return lambda: sp.open(dataset).load(device="gpu")

    def write_zarr(self, library: Any) -> Call:
        shard = library.asarray(shard_of(self.sample("field.f32")))
        blank = da.empty((self.nbytes // 2 // MIB, *shard.shape[1:]), dtype=shard.dtype, chunks=(BLOCK_CHUNKS, -1, -1))
        blocks = blank.map_blocks(lambda block: library.tile(shard, (len(block) // len(shard), 1, 1)), meta=shard[:0])
        return partial(sp.to_zarr, blocks.persist(), self.out, chunks=(1, *shard.shape[1:]), shards=shard.shape)

    def write_small_zarr(self, count: int) -> Call:
        small = shard_of(self.sample("field.f32"))[:count]
        return partial(sp.to_zarr, small, self.out, chunks=(1, *small.shape[1:]), shards=small.shape, overwrite=True)

    def read_zarr(self, name: str, count: int | None = None) -> Call:
        def write(path: Path) -> None:
            shard, frames = shard_of(self.sample("field.f32")), self.nbytes // 2 // MIB
            shapes = {"shape": (frames, *shard.shape[1:]), "chunks": (1, *shard.shape[1:]), "shards": shard.shape}
            zarr.create_array(path, dtype=shard.dtype, compressors=COMPRESSORS[name], **shapes)[:SHARD_CHUNKS] = shard
            copies = [path / f"c/{number}/0/0" for number in range(1, frames // SHARD_CHUNKS)]
            data = (path / "c/0/0/0").read_bytes()
            with ThreadPoolExecutor(cores()) as pool:
                list(pool.map(lambda copy: (copy.parent.mkdir(parents=True), copy.write_bytes(data)), copies))

        lazy = sp.from_zarr(self.made(f"zarr {name}", write), device="gpu")
        return lazy[:count].persist

    def single_file(self, job: str, suffix: str) -> Call:
        source = self.files() / "00.bin"
        must_ask = suffix in ("zst", "gz") and "seekable" in inspect.signature(sp.compress).parameters
        options = {"seekable": True} if must_ask else {}
        compress = partial(sp.compress, source, format="file", level=3 if suffix == "gz" else None, **options)
        file = self.made(f"file.{suffix}", compress)
        if job == "compress":
            return partial(compress, self.out / file.name)
        return partial(sp.verify, file) if job == "verify" else partial(sp.decompress, file, self.out / "file")

    def blob(self, job: str, codec: str, nbytes: int) -> Call:
        dtype = "float32" if codec in ("bitpack", "ans") else None
        encode = partial(sp.encode, self.on_gpu("field.f32", nbytes), codec, dtype=dtype)
        return encode if job == "encode" else partial(sp.decode, encode())


_side: dict[str, Any] = {}


def start_side(*arguments: Any) -> None:
    dask.config.set(scheduler="threads")
    _side["rows"] = Rows(*arguments)


def prepare(name: str) -> str:
    _side["call"] = None
    _side["call"] = next(make for own, _, make in _side["rows"] if own == name)()
    take_turn()
    return sp.__file__


def take_turn() -> float:
    seconds: list[float] = []
    while sum(seconds) < TURN_SECONDS:
        start = time.perf_counter()
        _side["call"]()
        seconds.append(time.perf_counter() - start)
        if _side["rows"].out.exists():
            remove(_side["rows"].out)
    return statistics.median(seconds)


def end_side() -> None:
    if Rows.client.cache_info().currsize:
        _side["rows"].client().shutdown()


def process_with(source: Path, *arguments: Any) -> ProcessPoolExecutor:
    """A process that imports shardpress from that folder, as its workers do."""
    sys.path.insert(0, str(source))
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_side, arguments)
    process.submit(int)  # which starts it
    sys.path.pop(0)
    return process


def compare(sides: dict[Path, ProcessPoolExecutor], name: str, nbytes: int, rounds: int) -> dict[str, Any]:
    for source, side in sides.items():
        assert Path(side.submit(prepare, name).result()).is_relative_to(source)
    seconds: dict[Path, list[float]] = {source: [] for source in sides}
    end = time.monotonic() + ROW_SECONDS
    for number in itertools.takewhile(lambda number: number < rounds or time.monotonic() < end, itertools.count()):
        for source in list(sides)[:: -1 if number % 2 else 1]:
            seconds[source].append(sides[source].submit(take_turn).result())
    other, this = seconds.values()
    rates = [round(nbytes / statistics.median(own) / 1e9, 2) for own in (other, this)]
    change = round(statistics.median(theirs / ours for theirs, ours in zip(other, this, strict=True)) - 1, 3)
    print(name, *rates, change, file=sys.stderr)
    return {"row": name, "other_gbps": rates[0], "gbps": rates[1], "change": change}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with mixed.bin, detector.i32, field.f32 and weights.bf16")
    parser.add_argument("other", type=Path, help="the folder src of another checkout")
    parser.add_argument("--rows", default="", help="a regular expression for the names of the rows")
    parser.add_argument("--dir", default="/dev/shm", help="where to work; it needs 6 times --gib")
    parser.add_argument("--gib", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        arguments = options.corpus, Path(folder), options.gib * GIB
        sources = options.other.resolve(), Path(sp.__file__).parent.parent
        sides = {source: process_with(source, *arguments) for source in sources}
        chosen = [(name, nbytes) for name, nbytes, _ in Rows(*arguments) if re.search(options.rows, name)]
        rows = [compare(sides, name, nbytes, options.rounds) for name, nbytes in chosen]
        for side in sides.values():
            side.submit(end_side)
            side.shutdown()
    publish(f"{options.gib} GiB in {options.dir}", rows, options.json, gib=options.gib)


if __name__ == "__main__":
    main()
