"""Files from h5py and netCDF4 under seeded random settings, and real ones, against those libraries' own reading."""

import h5py
import numpy as np
import pytest

import shardpress as sp
from tests.hdf5_files.files import COMPRESSORS, assert_read_as_by_h5py
from tests.support import chunked
from tests.support.chunked import pick

SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_what_h5py_writes(device, compressor, seed):
    random = np.random.default_rng([seed, *compressor.encode()])
    (shape, chunks), dtype = chunked.grid(random), pick(random, [*chunked.NUMBERS, "<c8", ">c16"])
    settings = {
        "shuffle": pick(random, [False, True]),
        "fletcher32": pick(random, [False, True]),
        "fillvalue": pick(random, [None, np.array(7, dtype)]),
        "maxshape": pick(random, [None, (None, *shape[1:]), (None,) * len(shape)]),
    }
    with h5py.File("a.h5", "w", libver=pick(random, [None, "latest"]), userblock_size=pick(random, [0, 2048])) as file:
        dataset = file.create_dataset("in/v", shape, dtype, chunks=chunks, **settings, **COMPRESSORS[compressor])
        part = chunked.box(random, shape)
        dataset[part] = chunked.values(random, shape, dtype)[part]
    blocks = pick(random, [None, tuple(length // 2 + 1 for length in shape)])
    assert_read_as_by_h5py("a.h5", "in/v", device, index=chunked.box(random, shape), chunks=blocks)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("compression", [None, "zlib", "zstd"])
def test_what_netcdf_writes(device, compression, seed):
    netcdf = pytest.importorskip("netCDF4")
    random = np.random.default_rng([seed, *str(compression).encode()])
    (shape, chunks), dtype = (
        chunked.grid(random),
        np.dtype(pick(random, [own for own in chunked.NUMBERS if own != "<f2"])),
    )
    with netcdf.Dataset("a.nc", "w") as file:
        axes = [file.createDimension(f"d{axis}", length) for axis, length in enumerate(shape)]
        variable = file.createVariable(
            "v",
            dtype,
            axes,
            compression=compression,
            shuffle=pick(random, [False, True]),
            fletcher32=pick(random, [False, True]),
            chunksizes=pick(random, [None, chunks, chunks]),
            endian={">": "big"}.get(dtype.byteorder, "native"),
        )
        part = chunked.box(random, shape)
        variable[part] = chunked.values(random, shape, dtype)[part]
    lazy = sp.from_hdf5("a.nc", "v", device=device)
    with netcdf.Dataset("a.nc") as file:
        file.set_auto_mask(False)
        chunked.assert_same_bits(lazy.compute(), file["v"][...])
    assert lazy.report.routes["v"].decoder == device


@pytest.mark.parametrize("name", ["nc4uvt.nc", "aura.he5"])
def test_every_array_of_a_real_file(device, name, test_data):
    path, decoders = test_data / "samples" / name, set()

    if not path.exists():
        pytest.skip(f"the test data has no {name}")
    with h5py.File(path) as file:
        file.visit((names := []).append)
        for name, dataset in ((name, file[name]) for name in names):
            if isinstance(dataset, h5py.Dataset) and (device == "cpu" or dataset.dtype.kind in "iuf"):
                lazy = sp.from_hdf5(path, name, device=device)
                decoders.add(lazy.report.routes[name].decoder)
                chunked.assert_same_bits(lazy.compute(), dataset[...])
    assert device in decoders
