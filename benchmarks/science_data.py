"""`from_hdf5` and `from_zarr` on netCDF-4, detector files and Zarr v2, beside their stock readers.

    python -m benchmarks.science_data field.f32.xz --gib 4 --dir /dev/shm

The sample is repeated to fill each array. Our time runs from the call until the array is in the device's memory. The
peers stop at host memory, and h5py's processes drop what they read. h5py alone is timed once, and for netCDF on an
eighth of the array. Every other figure is the best of three rounds.
"""

import argparse
import multiprocessing
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numcodecs
import numpy as np
import zarr

import shardpress as sp
from benchmarks.common import GIB, MIB, cores, publish, read_sample
from benchmarks.zarr_stores import ROUNDS, timed
from shardpress.cuda.discovery import is_installed

FRAME, PERIOD_FRAMES = (512, 512), 16  # a frame is 1 MiB
NETCDF = {"compression": "gzip", "compression_opts": 4, "shuffle": True}
FILES: dict[str, dict[str, Any]] = {
    "netCDF-4, 1 MiB": NETCDF | {"chunks": (1, *FRAME)},
    "netCDF-4, 4 MiB": NETCDF | {"chunks": (4, *FRAME)},
    "netCDF-4, 64 KiB": NETCDF | {"chunks": (1, 128, 128)},
    "HDF5 bitshuffle LZ4, 4 MiB": dict(hdf5plugin.Bitshuffle()) | {"chunks": (4, *FRAME)},
    "HDF5 contiguous": {},
}
STORES = {
    "Zarr v2 Blosc lz4, 4 MiB": (numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE), 4),
    "Zarr v2 Blosc zstd, 4 MiB": (numcodecs.Blosc("zstd", 3, numcodecs.Blosc.BITSHUFFLE), 4),
    "Zarr v2 zstd, 1 MiB": (numcodecs.Zstd(3), 1),
    "Zarr v2 zstd, 4 MiB": (numcodecs.Zstd(3), 4),
}


def write_file(path: Path, period: np.ndarray, frames: int, settings: dict[str, Any]) -> int:
    """h5py compresses one period, whose records are then repeated. Return the size."""
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("v", (frames, *FRAME), period.dtype, **settings)
        dataset[:PERIOD_FRAMES] = period
        origins = (
            [tuple(axis.start for axis in box) for box in dataset.iter_chunks(np.s_[:PERIOD_FRAMES, :, :])]
            if settings
            else []
        )
        records = {origin: dataset.id.read_direct_chunk(origin)[1] for origin in origins}
        for first in range(PERIOD_FRAMES, frames, PERIOD_FRAMES):
            if not settings:
                dataset[first : first + PERIOD_FRAMES] = period
            for (frame, *inner), record in records.items():
                dataset.id.write_direct_chunk((first + frame, *inner), record)
    return path.stat().st_size


def write_store(path: Path, period: np.ndarray, frames: int, compressor: Any, chunk_frames: int) -> int:
    settings = {"chunks": (chunk_frames, *FRAME), "compressors": compressor, "zarr_format": 2}
    zarr.create_array(path, shape=(frames, *FRAME), dtype=period.dtype, **settings)[:PERIOD_FRAMES] = period
    distinct = PERIOD_FRAMES // chunk_frames
    for number in range(distinct, frames // chunk_frames):
        shutil.copyfile(path / f"{number % distinct}.0.0", path / f"{number}.0.0")
    return sum(own.stat().st_size for own in path.iterdir())


def read_with_h5py(path: Path, frames: range) -> None:
    with h5py.File(path) as file:
        file["v"][frames.start : frames.stop]


def read_in_processes(processes: Executor, path: Path, frames: int) -> None:
    parts = [range(first, first + 4 * PERIOD_FRAMES) for first in range(0, frames, 4 * PERIOD_FRAMES)]
    list(processes.map(partial(read_with_h5py, path), parts))


def read_with_tensorstore(path: Path) -> None:
    import tensorstore

    tensorstore.open({"driver": "zarr", "kvstore": {"driver": "file", "path": str(path)}}).result().read().result()


def best(call: Callable[[], object]) -> float:
    return min(timed(call) for _ in range(ROUNDS))


def our_seconds(opener: Callable[..., Any], device: str, period: np.ndarray) -> float:
    times = []
    for _ in range(ROUNDS):
        loaded, start = None, time.perf_counter()
        lazy = opener(device=device)
        loaded = lazy.persist()
        times.append(time.perf_counter() - start)
    assert {route.decoder for route in lazy.report.routes.values()} == {device}
    expected = np.asarray(period, like=lazy._meta).view("u4")
    for block in loaded.dask.values():
        assert (block.view("u4").reshape(-1, *period.shape) == expected).all()
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sample", type=Path, help="bare float32 values")
    parser.add_argument("--gib", type=float, default=4)
    parser.add_argument("--dir", type=Path, default=Path("/dev/shm"))
    parser.add_argument("--devices", nargs="+", choices=("gpu", "cpu"), default=["gpu", "cpu"])
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    frames, rows = max(round(options.gib * GIB / MIB / PERIOD_FRAMES), 1) * PERIOD_FRAMES, []
    period = np.resize(np.frombuffer(read_sample(options.sample, PERIOD_FRAMES * MIB), "f4"), (PERIOD_FRAMES, *FRAME))

    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as processes:
        for case in [case for case in (*FILES, *STORES) if options.only in case]:
            with tempfile.TemporaryDirectory(dir=options.dir) as folder:
                path, seconds = Path(folder, "a"), {}
                if case in FILES:
                    size, opener = write_file(path, period, frames, FILES[case]), partial(sp.from_hdf5, path, "v")
                else:
                    size, opener = write_store(path, period, frames, *STORES[case]), partial(sp.from_zarr, path)
                seconds |= {device: our_seconds(opener, device, period) for device in options.devices}
                if case in FILES and not options.no_peers:
                    parts = 8 if case.startswith("netCDF") else 1
                    seconds["h5py"] = parts * timed(partial(read_with_h5py, path, range(frames // parts)))
                    seconds["h5py_processes"] = best(partial(read_in_processes, processes, path, frames))
                elif not options.no_peers:
                    seconds["zarr"] = best(partial(zarr.open_array(path).__getitem__, ...))
                    if is_installed("tensorstore"):
                        seconds["tensorstore"] = best(partial(read_with_tensorstore, path))
            rates = {name: round(frames * MIB / taken / 1e9, 2) for name, taken in seconds.items()}
            rows.append({"case": case, "ratio": round(frames * MIB / size, 2), **rates})
            print(rows[-1], flush=True)
    title = f"{options.sample.name}, {frames * MIB / GIB:g} GiB, in GB/s"
    publish(title, rows, options.json, h5py=h5py.__version__, zarr=zarr.__version__)


if __name__ == "__main__":
    main()
