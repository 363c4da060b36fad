"""Small made-up files, in the place of the real ones that the pages were written with.

Each function fills the current folder, and skips the test if a package that its page needs is missing.
"""

import gzip
import time
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from tests.docs.pages import blocks_of
from tests.support import files, samples

LOG = b"2025-06-24 14:36:25 startup archives unpack\n" * 4000
FIELD = np.sin(np.arange(4096, dtype="f4") / 50).reshape(64, 64)


def for_every_page():
    files.write(Path(), {"data/log.txt": LOG, "data/sales.csv": b"day,sales\n1,10\n2,20\n"})


def for_archive():
    pytest.importorskip("pandas")
    files.write(Path(), {"backup.tar": samples.mixed(3 * 4096)})
    sp.compress("backup.tar", "old.sp", chunk_size=4096, shard_size=4096, device="cpu")
    files.flip(files.shards_of("old.sp")[1], 20)


def for_snapshots():
    time.sleep(1.1)  # a snapshot does not trust the times of a file that changed in the last second


def for_files():
    files.write(Path(), {"reads.fastq.gz": gzip.compress(b"@read\nGATTACA\n+\nIIIIIII\n" * 5000)})


def for_checkpoints():
    pytest.importorskip("torch")
    safetensors = pytest.importorskip("safetensors.numpy")
    for folder, scale in (("base", 1), ("tuned", 1.01)):
        files.write(Path(folder), {"config.json": b"{}"})
        safetensors.save_file({"model.norm.weight": FIELD.ravel()[:576] * scale}, f"{folder}/model.safetensors")
        Path(folder, "model.safetensors").chmod(0o644)


def for_science():
    xr, *_ = map(pytest.importorskip, ["xarray", "h5netcdf", "netCDF4", "zarr"])
    variables = dict.fromkeys(["urot", "vrot", "t"], (("y", "x"), FIELD))
    xr.Dataset(variables, dict.fromkeys(["lat2d", "lon2d"], (("y", "x"), FIELD))).to_netcdf("pop.nc")
    Path("era5").mkdir()
    for number, year in enumerate((2020, 2021)):
        days = xr.Dataset({"t": (("time", "x"), np.resize(FIELD, (100, 50)))}, {"time": np.arange(100) + 100 * number})
        days.to_netcdf(f"era5/{year}.nc", encoding={"t": {"zlib": True}})


def for_device_api():
    pytest.importorskip("cuda.bindings")
    [kernel] = blocks_of("device-api.md", "cpp")
    Path("squares.cu").write_text(kernel.text)


def for_codecs():
    np.save("vorticity.npy", FIELD)


INPUTS = {
    "archive.md": for_archive,
    "snapshots.md": for_snapshots,
    "files.md": for_files,
    "checkpoints.md": for_checkpoints,
    "science.md": for_science,
    "device-api.md": for_device_api,
    "codecs.md": for_codecs,
}
