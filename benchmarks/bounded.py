"""Floats within an error bound, at three shares of each field's range, beside SZ3 through `hdf5plugin`.

    python -m benchmarks.bounded ratios vorticity.npy nc4uvt.nc     # and decoding on one core
    python -m benchmarks.bounded resident vorticity.npy nc4uvt.nc   # needs a GPU
    python -m benchmarks.bounded convert vorticity.npy nc4uvt.nc --gib 4

A field is a `.npy` file, bare floats, or a float variable of at least 32 KiB in a netCDF or HDF5 file.
SZ3 gets each as one chunk, with 1e20 in the place of NaN. For speeds, fields are mirrored until they are large.
"""

import argparse
import io
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
import xarray as xr

import shardpress as sp
from benchmarks.common import GIB, MIB, cores, item_type_in_name, publish, read_sample, time_command

SHARES = (1e-2, 1e-3, 1e-4)
LEAST_NBYTES, ROUNDS = 32 << 10, 5
PLANE, TILE = (512, 512), (64, 64, 64)
WRITE_WITH_SZ3 = """
import sys, hdf5plugin, xarray
dataset = xarray.open_dataset(sys.argv[1], engine="h5netcdf")
encoding = {name: {**hdf5plugin.SZ3(absolute=float(bound)), "chunksizes": (64, 512, 512)}
            for name, bound in zip(dataset, sys.argv[3:])}
dataset.to_netcdf(sys.argv[2], engine="h5netcdf", encoding=encoding)
"""


def fields_in(paths: list[Path]) -> Iterator[tuple[str, np.ndarray]]:
    for path in paths:
        if path.suffix == ".npy":
            yield path.stem, np.load(path)
        elif item := item_type_in_name(path):
            yield path.name.removesuffix(".xz"), np.frombuffer(read_sample(path, GIB), item.name)
        else:
            groups = xr.open_groups(path, engine="shardpress", decode_times=False).values()
            large = [own for group in groups for own in group.values() if own.nbytes >= LEAST_NBYTES]
            for own in {own.values.tobytes(): own for own in large if own.dtype.kind == "f"}.values():  # each once
                yield f"{path.stem} {own.name}", np.ascontiguousarray(own.values.squeeze())


def range_of(field: np.ndarray) -> float:
    return float(np.nanmax(field)) - float(np.nanmin(field))


def mirrored(field: Any, shape: tuple[int, ...]) -> Any:
    """Reflect the field along each axis, so that no seam breaks its smoothness."""
    field = field.reshape((1,) * (len(shape) - field.ndim) + field.shape[-len(shape) :])
    for axis, (length, own) in enumerate(zip(shape, field.shape, strict=True)):
        indices = np.arange(length) % (2 * own)
        field = field.take(np.minimum(indices, 2 * own - 1 - indices).tolist(), axis)
    return field


def seconds_of(call: Callable[[], object], clock: Callable[[], float]) -> float:
    times = []
    for _ in range(ROUNDS + 2):  # the first rounds allocate, and record graphs
        start = clock()
        call()
        times.append(clock() - start)
    return statistics.median(times[2:])


def ratio_rows(name: str, field: np.ndarray) -> Iterator[dict[str, Any]]:
    for share in SHARES:
        bound, buffer = share * range_of(field), io.BytesIO()
        with h5py.File(buffer, "w") as file:
            filled = np.nan_to_num(field, nan=1e20)
            file.create_dataset("v", data=filled, chunks=field.shape, **hdf5plugin.SZ3(absolute=bound))
        blob = sp.encode(field, error_bound=bound)
        assert np.nanmax(np.abs(sp.decode(blob) - field.astype("f8"))) <= bound
        with h5py.File(buffer, rdcc_nbytes=0) as file:
            sizes = {"ours": blob.size, "sz3": file["v"].id.get_storage_size()}
            decoders = {"ours_decode": partial(sp.decode, blob), "sz3_decode": partial(file["v"].__getitem__, ...)}
            rates = {own: field.nbytes / seconds_of(call, time.process_time) / 1e9 for own, call in decoders.items()}
        sizes["bitpack"] = sp.encode(field, "bitpack", error_bound=bound).size
        figures = {own: field.nbytes / size for own, size in sizes.items()} | rates
        yield {"field": name, "share": share} | {own: round(figure, 3) for own, figure in figures.items()}


def resident_rows(name: str, field: np.ndarray, nbytes: int) -> Iterator[dict[str, Any]]:
    """The kernels get tiles that are already cut. The whole calls also cut them, and take checksums."""
    import cupy

    def clock() -> float:
        cupy.cuda.Device().synchronize()
        return time.perf_counter()

    array = mirrored(cupy.asarray(field, "f4"), (nbytes // MIB, *PLANE))
    split = [part for length, own in zip(array.shape, TILE, strict=True) for part in (length // own, own)]
    tiles = sp.Batch.split(array.reshape(split).transpose(0, 2, 4, 1, 3, 5).copy(), MIB)
    for share in SHARES:
        bound = share * range_of(field)
        codec = sp.get_codec("grid", dtype="f4", error_bound=bound, shape=TILE)
        scratch = cupy.empty(codec.scratch_size(len(tiles), MIB), "u1")
        encoded, blob = codec.encode_batch(tiles, scratch=scratch).check(), sp.encode(array, error_bound=bound)
        calls = {
            "kernel_encode": partial(codec.encode_batch, tiles, out=encoded, scratch=scratch),
            "kernel_decode": partial(codec.decode_batch, encoded, out=codec.decode_batch(encoded, MIB).check()),
            "encode": partial(sp.encode, array, error_bound=bound),
            "decode": partial(sp.decode, blob),
        }
        rates = {own: round(nbytes / seconds_of(call, clock) / 1e9, 1) for own, call in calls.items()}
        assert cupy.nanmax(cupy.abs(sp.decode(blob) - array.astype("f8"))) <= bound
        yield {"field": name, "share": share, "ratio": round(nbytes / blob.size, 2)} | rates


def convert_rows(fields: dict[str, np.ndarray], nbytes: int, folder: Path) -> Iterator[dict[str, Any]]:
    """Whole commands, from one contiguous netCDF-4 file. The default is the best of three; the others run once."""
    source, shape, share = folder / "in.nc", (nbytes // MIB // len(fields), *PLANE), SHARES[1]
    arrays = {f"v{i}": (("z", "y", "x"), mirrored(own.astype("f4"), shape)) for i, own in enumerate(fields.values())}
    xr.Dataset(arrays).to_netcdf(source, engine="h5netcdf")
    del arrays

    def row(writer: str, seconds: float, out: Path) -> dict[str, Any]:
        stored = sum(path.stat().st_size for path in (out, *out.rglob("*")) if path.is_file())
        return {"writer": writer, "seconds": round(seconds, 2), "ratio": round(source.stat().st_size / stored, 2)}

    for device in ("auto", "cpu"):
        times, out = [], folder / "out.sp"
        for _ in range(3 if device == "auto" else 1):
            shutil.rmtree(out, ignore_errors=True)
            times.append(time_command("convert", source, "-o", out, "--range-error", share, "--device", device))
        yield row(f"convert on {device}", min(times), out)
    start, bounds = time.perf_counter(), [str(share * range_of(own)) for own in fields.values()]
    subprocess.run([sys.executable, "-c", WRITE_WITH_SZ3, source, folder / "out.nc", *bounds], check=True)
    yield row("xarray with SZ3", time.perf_counter() - start, folder / "out.nc")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("ratios", "resident", "convert"))
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--gib", type=float, default=1)
    parser.add_argument("--dir", type=Path, default=Path("/dev/shm"))
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    fields, nbytes = dict(fields_in(options.files)), int(options.gib * GIB)
    if options.part == "convert":
        with tempfile.TemporaryDirectory(dir=options.dir) as folder:
            rows = list(convert_rows(fields, nbytes, Path(folder)))
    else:
        rows_of = ratio_rows if options.part == "ratios" else partial(resident_rows, nbytes=nbytes)
        rows = [row for name, field in fields.items() for row in rows_of(name, field)]
    publish(f"bounded floats: {options.part}", rows, options.json, cores=cores())


if __name__ == "__main__":
    main()
