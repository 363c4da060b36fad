"""Stores of either version under seeded random settings, against stock zarr's reading."""

from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

import shardpress as sp
from tests.support import chunked
from tests.support.chunked import pick
from tests.zarr_stores.stores import GRID, load, stock_store

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Combining a `sharding_indexed`")

SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))]
BLOSC_CODECS, OTHER_CODECS = ["lz4", "lz4hc", "zstd", "zlib"], ["zstd", "zlib", "gzip", "lz4"]
COMPRESSORS = {
    "none": None,
    **{name: {"id": name} for name in OTHER_CODECS},
    **{f"blosc {name}": {"id": "blosc", "cname": name} for name in BLOSC_CODECS},
}


def random_settings(random, compressor):
    """As both zarr 2 and zarr 3 take them."""
    (shape, chunks), dtype = (
        chunked.grid(random),
        np.dtype(pick(random, [own for own in chunked.NUMBERS if own != "<f2"])),
    )
    if compressor and compressor["id"] == "blosc":
        compressor = compressor | {"shuffle": pick(random, [-1, 0, 1, 2]), "blocksize": pick(random, [0, 512])}
    narrow = np.dtype(f"{dtype.kind}{max(dtype.itemsize // 2, 4 if dtype.kind == 'f' else 1)}")
    delta = numcodecs.Delta(dtype, pick(random, [dtype, dtype, narrow]))
    shuffle = numcodecs.Shuffle(delta.astype.itemsize)
    return {
        "shape": shape,
        "chunks": chunks,
        "dtype": dtype,
        "compressor": compressor and numcodecs.get_codec(compressor),
        "filters": pick(random, [None, None, [delta], [shuffle], [delta, shuffle]]),
        "order": pick(random, "CF"),
        "dimension_separator": pick(random, "./"),
        "fill_value": pick(random, [0, 7]),
    }


def fill_and_compare(random, stored, device, dtype=None):
    part = chunked.box(random, stored.shape)
    stored[part] = chunked.values(random, stored.shape, dtype or stored.dtype)[part]
    lazy, index = sp.from_zarr("a", device=device), chunked.box(random, stored.shape)
    assert lazy.report.routes[""].decoder == device, lazy.report
    chunked.assert_same_bits(lazy[index].compute(), stored[index])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_version_2(device, compressor, seed):
    random = np.random.default_rng([seed, *compressor.encode()])
    settings = random_settings(random, COMPRESSORS[compressor])
    fitting = getattr((settings["filters"] or [None])[0], "astype", None)
    fill_and_compare(random, zarr.create(store="a", zarr_format=2, **settings), device, fitting)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_sharded", [False, True])
def test_version_3_transposed(device, is_sharded, seed):
    random = np.random.default_rng([seed, is_sharded])
    shape, chunks = chunked.grid(random)
    stored = zarr.create_array(
        "a",
        shape=shape,
        chunks=chunks,
        shards=tuple(2 * length for length in chunks) if is_sharded else None,
        dtype=np.dtype(pick(random, chunked.NUMBERS)).newbyteorder("="),
        filters=[TransposeCodec(order=random.permutation(len(shape)).tolist())],
        serializer=BytesCodec(endian=pick(random, ["little", "big"])),
        compressors=pick(random, [None, Crc32cCodec(), ZstdCodec(), GzipCodec(), BloscCodec(cname="zlib")]),
    )
    fill_and_compare(random, stored, device)


@pytest.mark.parametrize("path", ["", "in/side"])
def test_a_group_that_has_only_consolidated_metadata(device, path):
    xarray = pytest.importorskip("xarray")
    xarray.Dataset({"v": (("y", "x"), GRID)}).to_zarr("a", group=path or None, zarr_format=2, consolidated=True)
    Path("a", path, "v/.zarray").unlink()
    chunked.assert_same_bits(load("a", device, path=f"{path}/v"), GRID)
    found = sp.from_zarr("a", path=path, device=device)
    assert found.encoding["report"].routes["v"].decoder == device
    chunked.assert_same_bits(found["v"].data.compute(), GRID)


@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_a_chunk_of_another_length_is_damage(device, compressor):
    codec = COMPRESSORS[compressor] and numcodecs.get_codec(COMPRESSORS[compressor])
    path = Path(stock_store("a", GRID, zarr_format=2, chunks=(8, 16), compressors=codec), "2.1")
    sound, others = path.read_bytes(), [codec.encode(bytes(size)) if codec else bytes(size) for size in (508, 516)]
    for data in (sound[:3], sound[:-1], *others):
        path.write_bytes(data)
        with pytest.raises(sp.DamageError, match=r"a/2\.1' is damaged: chunk \(2, 1\)"):
            load("a", device)
