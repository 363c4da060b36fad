"""Damage is named with its variable and its chunk, and never gives values that h5py would not give."""

import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest

import shardpress as sp
from tests.hdf5_files.files import CHUNKED, COMPRESSORS, written
from tests.support import files
from tests.support.chunked import assert_same_bits
from tests.zarr_stores.stores import GRID

BLAMED = r"'v' in '.*a\.(h5|nc)' is damaged: the chunk at \(16, 32\)"
PLACE = (16, 32)


def stored_chunk(path="a.h5"):
    with h5py.File(path) as file:
        return file["v"].id.get_chunk_info_by_coord(PLACE)


def record():
    with h5py.File("a.h5") as file:
        return file["v"].id.read_direct_chunk(PLACE)[1]


def read_with(data, device):
    with h5py.File("a.h5", "r+") as file:
        file["v"].id.write_direct_chunk(PLACE, bytes(data))
    return sp.from_hdf5("a.h5", "v", device=device).direct[8:24, 32:48]


def assert_flips_are_noticed(path, device):
    chunk = stored_chunk(path)
    for offset in {*range(0, chunk.size, chunk.size // 5), chunk.size - 1}:
        files.flip(Path(path), chunk.byte_offset + offset, offset % 8)
        with pytest.raises(sp.DamageError, match=BLAMED):
            sp.from_hdf5(path, "v", device=device).direct[8:24, 32:48]
        files.flip(Path(path), chunk.byte_offset + offset, offset % 8)


@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_h5pys_checksum_catches_a_flipped_bit(device, compressor):
    assert_flips_are_noticed(written(GRID, **CHUNKED, fletcher32=True, **COMPRESSORS[compressor]), device)


def test_so_does_netcdfs_which_comes_before_the_other_filters(device):
    with pytest.importorskip("netCDF4").Dataset("a.nc", "w") as file:
        axes = [file.createDimension(*axis) for axis in zip("yx", GRID.shape, strict=True)]
        file.createVariable("v", "i4", axes, fletcher32=True, compression="zlib", chunksizes=(8, 16))[...] = GRID
    os.rename("a.nc", "a.h5")
    inner = bytearray(zlib.decompress(record()))
    assert_same_bits(read_with(zlib.compress(inner), device), GRID[8:24, 32:48])
    inner[100] ^= 4
    with pytest.raises(sp.DamageError, match=BLAMED):
        read_with(zlib.compress(inner), device)


@pytest.mark.parametrize("nbytes", [1, 2, 15, 511, 4097, 70_001])
@pytest.mark.parametrize("byte", [0, 1, 255])
def test_fletcher32_holds_where_its_sums_wrap(device, nbytes, byte):
    values = np.full(nbytes, byte, "u1")
    assert_same_bits(
        sp.from_hdf5(written(values, chunks=nbytes, fletcher32=True), "v", device=device).compute(), values
    )


@pytest.mark.parametrize("compressor", [name for name in COMPRESSORS if name != "none"])
def test_a_record_that_is_cut_or_from_another_dataset(device, compressor):
    others = []
    for rows in (4, 16, 8):
        written(GRID, chunks=(rows, 16), **COMPRESSORS[compressor])
        others.append(record())
    sound = others.pop()
    for data in (sound[:1], sound[:13], sound[:-1], bytes(9000), *others):
        with pytest.raises(sp.DamageError, match=BLAMED):
            read_with(data, device)


@pytest.mark.parametrize("compressor", ["lz4 in blocks", "bitshuffle lz4 in blocks", "bitshuffle zstd"])
@pytest.mark.parametrize(
    ("offset", "value"), [(0, 1), (4, 1 << 31), (8, 0), (8, 1), (8, 100), (12, 0), (12, 2**32 - 1)]
)
def test_a_false_header(device, compressor, offset, value):
    written(GRID, **CHUNKED, **COMPRESSORS[compressor])
    struct.pack_into(">I", data := bytearray(record()), offset, value)
    with pytest.raises(sp.DamageError, match=BLAMED):
        read_with(data, device)


@pytest.mark.parametrize("turns", [25, pytest.param(400, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "compressor", ["deflate", "lz4", "lz4 in blocks", "bitshuffle lz4 in blocks", "bitshuffle zstd"]
)
def test_a_mutated_record_harms_no_other_chunk(device, compressor, turns):
    written(values := GRID % 7, **CHUNKED, **COMPRESSORS[compressor])
    sound, random, accepted = record(), np.random.default_rng(turns), 0
    for _ in range(turns):
        data = bytearray(sound)
        data[random.integers(len(data))] ^= 1 << random.integers(8)
        with suppress(sp.DamageError):
            assert_same_bits(read_with(data, device)[:8], values[8:16, 32:48])
            accepted += 1
    assert accepted < turns


@pytest.mark.parametrize("settings", [{}, CHUNKED])
def test_a_file_that_is_cut_short(settings):
    os.truncate(written(GRID, **settings), os.path.getsize("a.h5") - 10)
    with pytest.raises(sp.DamageError, match=r"a\.h5.*truncated"):
        sp.from_hdf5("a.h5", "v")


def test_a_false_address(device):
    address = struct.pack("<Q", stored_chunk(written(GRID, **CHUNKED, compression="gzip")).byte_offset)
    Path("a.h5").write_bytes(Path("a.h5").read_bytes().replace(address, struct.pack("<Q", 1 << 50)))
    with pytest.raises(sp.DamageError, match=f"{BLAMED} .* past the end"):
        sp.from_hdf5("a.h5", "v", device=device).compute()


def test_damage_on_h5pys_route_is_named_too():
    files.flip(Path("a.h5"), stored_chunk(written(GRID, **CHUNKED, compression="lzf", fletcher32=True)).byte_offset, 0)
    with pytest.raises(sp.DamageError, match=r"cannot read \[16:24, 32:48\] of 'v' in"):
        sp.from_hdf5("a.h5", "v", chunks=(8, 16)).compute()
