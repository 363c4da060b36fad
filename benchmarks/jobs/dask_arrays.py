"""Time a CuPy-backed Dask array into shards and back, beside Dask's `to_zarr` with stock zstd on the same cluster.

A suffix such as .f32 gives the sample's dtype.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import dask.array as da
import numpy as np
import zarr
from distributed import Client, wait

import shardpress as sp
from benchmarks.common import GIB, MIB, item_type_in_name, publish, read_sample
from benchmarks.end_to_end import option_parser, remove, start_cluster

BLOCK_NBYTES = 256 * MIB


def make_block(sample: Path, dtype: str, block_id: tuple[int]) -> Any:
    items = cupy.asarray(np.frombuffer(sample.read_bytes(), dtype))
    return cupy.resize(cupy.roll(items, 1001 * block_id[0]), BLOCK_NBYTES // items.itemsize)


def stock_by_default(array: Any, out: Path) -> None:
    array.map_blocks(cupy.asnumpy, meta=np.empty(0, array.dtype)).to_zarr(str(out))


def stock_with_small_chunks(array: Any, out: Path) -> None:
    """Zarr then spreads a block's chunks over the cores."""
    chunks = (MIB // array.dtype.itemsize,)
    target = zarr.create_array(out, shape=array.shape, dtype=array.dtype, chunks=chunks, shards=array.chunksize)
    array.map_blocks(cupy.asnumpy, meta=np.empty(0, array.dtype)).store(target, lock=False)


def timed(name: str, nbytes: int, run: Callable[[], object], rounds: int, out: Path | None) -> dict[str, Any]:
    """With several rounds, one more comes first and does not count."""
    rates, row = [], {}
    for _ in range(rounds + (rounds > 1)):
        if out:
            remove(out)
        start = time.perf_counter()
        run()
        rates.append(round(nbytes / (time.perf_counter() - start) / 1e9, 2))
    if out:
        row["ratio"] = round(nbytes / sum(path.stat().st_size for path in out.rglob("*") if path.is_file()), 3)
    print(name, rates, file=sys.stderr)
    return {"by": name, "gib": nbytes / GIB, "gbps": round(statistics.median(rates[-rounds:]), 2), **row}


def main() -> None:
    parser = option_parser(__doc__, room="once", rounds=3)
    parser.add_argument("--zarr-gib", type=float, default=2, help="how much of the array Zarr gets, being slow")
    options = parser.parse_args()
    dtype = np.dtype(item.name if (item := item_type_in_name(options.sample)) else "uint8")
    with tempfile.TemporaryDirectory(dir=options.dir) as folder, start_cluster() as cluster, Client(cluster):
        sample, out = Path(folder, "sample"), Path(folder, "out")
        sample.write_bytes(read_sample(options.sample, BLOCK_NBYTES))
        chunks = ((BLOCK_NBYTES // dtype.itemsize,) * int(options.gib * GIB // BLOCK_NBYTES),)
        array = da.map_blocks(partial(make_block, sample, dtype.str), chunks=chunks, meta=cupy.empty(0, dtype))
        wait(array := array.persist())

        rows = []
        for codec in ("zstd", "auto"):
            compress = partial(sp.compress, array, out, codec=codec)
            rows.append(timed(f"compress, {codec}", array.nbytes, compress, options.rounds, out))
            back = sp.open(out).to_dask(device="gpu")
            compare = (back.view("u1") == array.view("u1")).all().compute
            assert compare()
            rows.append(timed(f"to_dask and compare, {codec}", array.nbytes, compare, options.rounds, None))
        if options.zarr_gib:
            part = array.blocks[: max(int(options.zarr_gib * GIB // BLOCK_NBYTES), 1)]
            for name, write in {
                "Dask's to_zarr": stock_by_default,
                "with 1 MiB chunks": stock_with_small_chunks,
            }.items():
                rows.append(timed(name, part.nbytes, partial(write, part, out), 1, out))
    gpu = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    publish(f"{options.sample.name} in {options.dir} on {gpu}", rows, options.json, gpu=gpu)


if __name__ == "__main__":
    main()
