"""Appends and regions of bare arrays, in our stores and in those of stock zarr."""

import json
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, ShardingCodec, TransposeCodec, ZstdCodec
from zarr.storage import MemoryStore, ZipStore

import shardpress as sp
from shardpress.formats.zarr import shapes
from tests.zarr_stores.stores import GRID, load, stock_store

pytestmark = pytest.mark.filterwarnings("ignore:The data type", "ignore:Consolidated metadata")
SHARDED = {"chunks": (4, 8), "shards": (8, 16)}
INNER = {"chunk_shape": (4, 8), "codecs": [BytesCodec(endian="big"), GzipCodec(level=1)]}
OTHER_INDEX = ShardingCodec(**INNER, index_codecs=[BytesCodec()], index_location="start")


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(shapes, "MIN_PART_NBYTES", 1)


def test_without_shards_each_chunk_is_an_object(device):
    report = sp.to_zarr(GRID, "a", chunks=(8, 16), shards=False, device=device)
    stored = zarr.open_array("a")
    assert stored.shards is None and report.shards == stored.nchunks_initialized == 20
    assert np.array_equal(stored[...], GRID) and np.array_equal(load("a", device), GRID)
    stored.resize((40, 64))
    assert not stored[37:].any() and not stored[:, 50:].any()


@pytest.mark.parametrize("seed", range(12))
def test_random_appends_and_regions(seed):
    rng = np.random.default_rng(seed)
    ndim, dtype = seed % 3 + 1, rng.choice(["u1", ">i4", "f8", "c8", "M8[s]", "U2"])
    chunks, store = rng.integers(1, 5, ndim), MemoryStore() if seed % 4 == 3 else "a"

    def items(shape):
        values = rng.integers(1, 99, shape).astype(dtype)
        return values, da.from_array(values, rng.integers(2, 7, ndim).tolist()) if rng.integers(2) else values

    expected, source = items(rng.integers(1, 9, ndim))
    shards = (chunks * rng.integers(1, 4, ndim)).tolist() if rng.integers(3) else False
    sp.to_zarr(source, store, chunks=chunks.tolist(), shards=shards, codec=["zstd", "gzip"][seed % 2], device="cpu")
    for axis in rng.integers(-ndim, ndim, 2).tolist():
        added, source = items([rng.integers(1, 9) if own == axis % ndim else n for own, n in enumerate(expected.shape)])
        sp.to_zarr(source, store, append_dim=axis, device="cpu")
        expected = np.concatenate([expected, added], axis)
        region = tuple(slice(*sorted(rng.choice(length + 1, 2, replace=False))) for length in expected.shape)
        expected[region], source = items(expected[region].shape)
        sp.to_zarr(source, store, region=region, device="cpu")
        assert np.array_equal(zarr.open_array(store)[...], expected) and np.array_equal(load(store), expected)


@pytest.mark.parametrize(
    ("settings", "why_stock"),
    [
        ({"chunks": (4, 8), "fill_value": 7}, None),
        (SHARDED | {"chunk_key_encoding": {"name": "v2", "separator": "."}}, None),
        ({"chunks": (8, 16), "serializer": OTHER_INDEX, "compressors": None}, None),
        ({"chunks": (4, 8), "compressors": ZstdCodec(checksum=True)}, "its zstd has checksums"),
        ({"chunks": (4, 8), "compressors": ZstdCodec(level=-3)}, "its zstd has the level -3"),
        (SHARDED | {"compressors": BloscCodec()}, "blosc"),
        ({"chunks": (4, 8), "filters": [TransposeCodec(order=(1, 0))]}, "transpose"),
        ({"chunks": (4, 8), "compressors": None}, "its codecs are bytes"),
        ({"chunks": (4, 8), "zarr_format": 2, "order": "F"}, "Zarr v2"),
    ],
)
def test_a_store_of_stock_zarrs_keeps_its_form(settings, why_stock):
    stock_store("a", GRID[:9], **settings)
    before, expected = zarr.open_array("a").metadata.to_dict(), GRID.copy()
    expected[3:18, 5:40] = 0
    appended = sp.to_zarr(da.from_array(GRID[9:], 20), "a", append_dim=0, device="cpu")
    changed = sp.to_zarr(expected[3:18, 5:40], "a", region=np.s_[3:18, 5:40], device="cpu")
    assert np.array_equal(zarr.open_array("a")[...], expected) and np.array_equal(load("a"), expected)
    assert zarr.open_array("a").metadata.to_dict() == before | {"shape": GRID.shape}
    for report in (appended, changed):
        assert [why_stock in warning and "stock zarr" in warning for warning in report.warnings] == [True] * bool(
            why_stock
        )
    assert not Path("a/shardpress-whole.json").exists()


@pytest.mark.parametrize("shards", [False, (16, 32)])
def test_each_device_keeps_the_items_around_a_region(device, shards):
    sp.to_zarr(GRID[:21], "a", chunks=(8, 16), shards=shards, device="cpu")
    sp.to_zarr(GRID[21:], "a", append_dim=0, device=device)
    report = sp.to_zarr(-GRID[5:35, 3:40], "a", region=np.s_[5:35, 3:40], device=device)
    expected = GRID.copy()
    expected[5:35, 3:40] *= -1
    assert np.array_equal(zarr.open_array("a")[...], expected)
    assert (report.size, report.shards) == (30 * 37 * 4, 6 if shards else 15)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [SHARDED, {"chunks": (4, 8)}, {"chunks": (4, 8), "zarr_format": 2}])
@pytest.mark.parametrize("dtype", ["<i4", ">i8"])
def test_arrays_on_the_gpu(settings, dtype):
    import cupy

    stock_store("a", GRID[:9].astype(dtype), **settings)
    on_gpu, expected = cupy.asarray(GRID), GRID.copy()
    sp.to_zarr(on_gpu[9:20], "a", append_dim=0)
    sp.to_zarr(da.from_array(on_gpu[20:], 7, asarray=False), "a", append_dim=0)
    sp.to_zarr((-on_gpu)[3:18, 5:40], "a", region=np.s_[3:18, 5:40])
    expected[3:18, 5:40] *= -1
    with pytest.raises(sp.UsageError, match=r"cannot hold 0\.5"):
        sp.to_zarr(cupy.full((1, 50), 0.5), "a", append_dim=0)
    assert np.array_equal(zarr.open_array("a")[...], expected)


@pytest.mark.gpu
def test_a_large_array_without_shards_on_the_gpu():
    import cupy

    values = cupy.arange(130 << 20, dtype="u4").reshape(130, -1) >> 5
    sp.to_zarr(values, "a", shards=False)
    assert zarr.open_array("a").chunks == (1, 1 << 20)
    assert np.array_equal(zarr.open_array("a")[-1], values[-1].get())
    assert (sp.from_zarr("a", device="gpu").direct[...] == values).all()


def test_records_strings_and_a_lone_item():
    records = np.array([(1, 2.5), (3, 4.5)], np.dtype("u1,>f8", align=True))
    sp.to_zarr(records, "records", chunks=(3,), device="cpu")
    sp.to_zarr(records[::-1], "records", append_dim=0, device="cpu")
    assert load("records").tolist() == [*records.tolist(), *records[::-1].tolist()]
    zarr.create_array("texts", shape=(1,), chunks=(2,), dtype=str, dimension_names=["row"])[0] = "a"
    sp.to_zarr(np.array(["bc", "größe"]), "texts", append_dim="row", attrs={"by": "us"}, device="cpu")
    assert zarr.open_array("texts")[...].tolist() == ["a", "bc", "größe"] and zarr.open_array("texts").attrs["by"]
    sp.to_zarr(np.array(1), "item", device="cpu")
    sp.to_zarr(np.array(2), "item", region=(), device="cpu")
    assert zarr.open_array("item")[...] == 2


@pytest.mark.parametrize(
    ("stored", "kept", "refused"),
    [
        ("u1", [255, 0], [256, 0]),
        ("i4", [3.0, -1.0], [0.5, 1]),
        ("i4", [True, False], [np.nan, 1]),
        ("u8", [1, 2], [-1, 2]),
        ("f8", [1 << 53, 1], [(1 << 53) + 1, 1]),
        ("f4", [0.1, np.inf], [1e300, 1]),
        ("f4", [1, 2], [1j, 1]),
        ("U2", ["a", "b"], ["abc", "d"]),
        ("M8[D]", np.array(["2001-01-01T00", "NaT"], "M8[h]"), np.array(["2001-01-01T05", "NaT"], "M8[h]")),
    ],
)
def test_another_dtype_is_taken_only_if_no_value_changes(stored, kept, refused):
    sp.to_zarr(np.zeros(1, stored), "a", device="cpu")
    for source in (np.array(refused), da.from_array(np.array(refused))):
        with pytest.raises(sp.UsageError, match="cannot hold"):
            sp.to_zarr(source, "a", append_dim=0, device="cpu")
    sp.to_zarr(np.array(kept), "a", append_dim=0, device="cpu")
    np.testing.assert_array_equal(zarr.open_array("a")[1:], np.array(kept).astype(stored))


def test_refusals():
    sp.to_zarr(GRID, "a", device="cpu")
    for source, options, cause in [
        (GRID, {"append_dim": 2}, "2 axes"),
        (GRID, {"append_dim": True}, "2 axes"),
        (GRID, {"append_dim": "time"}, "2 axes"),
        (GRID[0], {"append_dim": 0}, "does not fit"),
        (GRID[:, :9], {"append_dim": 0}, "does not fit"),
        (GRID[:5], {"region": slice(35, 40)}, r"does not fit a region of the shape \(2, 50\)"),
        (GRID, {"region": "auto"}, "tuple of up to 2 slices"),
        (GRID[0], {"region": (0,)}, "made of slices"),
        (GRID[:1], {"region": slice(0.0, 1.0)}, "whole numbers"),
        (GRID, {"region": (), "safe_chunks": "no"}, "True or False"),
    ]:
        with pytest.raises(sp.UsageError, match=cause):
            sp.to_zarr(source, "a", device="cpu", **options)
    assert np.array_equal(load("a"), GRID)
    with ZipStore("a.zip", mode="w") as archive, pytest.raises(sp.StorageError, match="cannot replace"):
        sp.to_zarr(GRID, stock_store(archive, GRID), append_dim=0, device="cpu")


@pytest.mark.parametrize("settings", [SHARDED, {"chunks": (8, 16)}, SHARDED | {"compressors": BloscCodec()}])
def test_a_damaged_shard_is_not_built_on(settings):
    stock_store("a", GRID[:5], **settings)
    Path("a/c/0/1").write_bytes(Path("a/c/0/1").read_bytes()[:-9])
    with pytest.raises(sp.DamageError, match="c/0/1"):
        sp.to_zarr(GRID[5:], "a", append_dim=0, device="cpu")
    assert json.loads(Path("a/zarr.json").read_text())["shape"] == [5, 50]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_consolidated_metadata_above_an_array_follows_it(zarr_format):
    zarr.open_group("a", zarr_format=zarr_format).create_group("run").create_array("x", data=GRID[:5])
    for path in ("run", ""):
        zarr.consolidate_metadata("a", path=path)
    sp.to_zarr(GRID[5:], "a", path="run/x", append_dim=0, device="cpu")
    assert np.array_equal(zarr.open_consolidated("a")["run/x"][...], GRID)
    assert zarr.open_consolidated("a/run")["x"].shape == GRID.shape


def test_a_private_store_stays_private():
    zarr.create_array("a", shape=(5, 50), dtype="i4", **SHARDED)
    Path("a/zarr.json").chmod(0o600)
    sp.to_zarr(GRID[:5, :20], "a", region=np.s_[:5, :20], device="cpu")
    sp.to_zarr(GRID[5:], "a", append_dim=0, device="cpu")
    assert {path.stat().st_mode & 0o077 for path in Path("a").rglob("*")} == {0}
