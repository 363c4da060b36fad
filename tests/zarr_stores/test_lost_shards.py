"""A shard that is missing from what we wrote is damage, unless stock zarr has visibly removed it."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import shardpress as sp
from tests.zarr_stores.stores import GRID, load

xarray = pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("ignore:The data type", "ignore:Consolidated metadata")
SHARDED = {"chunks": (8, 16), "shards": (16, 32), "device": "cpu"}
MARK = Path("a/shardpress-whole.json")


def without_last_shard(array):
    expected = array.copy()
    expected[32:, 32:] = 0
    return expected


def test_a_lost_shard_is_damage_and_the_others_still_read(device):
    sp.to_zarr(GRID, "a", **SHARDED)
    lazy = sp.from_zarr("a", device=device)
    Path("a/c/2/1").unlink()
    with pytest.raises(sp.DamageError, match="a/c/2/1' is missing from an array that was written whole"):
        lazy.compute()
    assert lazy[:32].sum().compute() == GRID[:32].sum()


@pytest.mark.parametrize("array", [np.array(7), np.ones(3, "i2,f4")], ids=["0-d", "records"])
def test_so_is_a_lost_chunk_of_an_array_without_shards(array):
    sp.to_zarr(array, "a", device="cpu")
    Path("a/c" + "/0" * array.ndim).unlink()
    with pytest.raises(sp.DamageError, match="is missing"):
        load("a")


def test_on_s3(s3):
    sp.to_zarr(GRID, s3.url, path="a/b", storage_options=s3.options, **SHARDED)
    s3.files.rm_file(f"{s3.url}/a/b/c/0/1")
    with pytest.raises(sp.DamageError, match="a/b/c/0/1' is missing"):
        load(s3.url, path="a/b", storage_options=s3.options)


@pytest.mark.parametrize("path", ["", "run"])
@pytest.mark.parametrize("name", ["x", "c", "seen", "label", "note"])
def test_every_kind_of_variable_is_watched(name, path):
    variables = {
        "c": [1.0, 2.0],
        "seen": np.array([1, 2], "M8[D]").astype("M8[ns]"),
        "label": ["a", "b"],
        "note": np.array(["", "b"], object),  # stock zarr would leave out the first shard
    }
    dataset = xarray.Dataset({name: ("x", values) for name, values in variables.items()}, {"x": [5, 6]})
    sp.to_zarr(dataset, "a", path=path, chunks={"x": 1}, shards={"x": 1}, device="cpu")
    xarray.testing.assert_identical(sp.from_zarr("a", path=path).compute(), dataset)
    Path("a", path, name, "c/1").unlink()
    for inner in (path, f"{path}/{name}"):
        with pytest.raises(sp.DamageError, match=f"{name}/c/1' is missing"):
            pickle.loads(pickle.dumps(sp.from_zarr("a", path=inner))).compute()
    assert sp.from_zarr("a", path=path, allow_missing=True).compute()[name][0] == dataset[name][0]


def test_both_ways_to_read_on_after_stock_zarr_has_deleted_a_shard():
    sp.to_zarr(GRID, "a", **SHARDED)
    zarr.open_array("a")[32:, 32:] = 0
    with pytest.raises(sp.DamageError, match=f"fill value, read on with allow_missing=True or delete '.*{MARK}'"):
        load("a")
    assert np.array_equal(load("a", allow_missing=True), without_last_shard(GRID))
    MARK.unlink()
    assert np.array_equal(load("a"), without_last_shard(GRID))


@pytest.mark.parametrize("shapes", [[(70, 70)], [(20, 50)], [(10, 50), (60, 50)], [(37, 0), (37, 40)]])
def test_an_array_that_stock_zarr_has_resized_is_sound(shapes):
    sp.to_zarr(GRID, "a", **SHARDED)
    stored = zarr.open_array("a")
    for shape in shapes:
        stored.resize(shape)
    assert np.array_equal(load("a"), stored[...])


def test_an_append_may_leave_gaps_and_what_we_wrote_is_still_watched():
    sp.to_zarr(without_last_shard(GRID), "a", **SHARDED)
    (stored := zarr.open_array("a")).append(np.zeros_like(GRID))
    stored.attrs["appended"] = True
    assert not Path("a/c/2/1").exists() and np.array_equal(load("a"), stored[...])
    Path("a/c/1/0").unlink()
    with pytest.raises(sp.DamageError, match="a/c/1/0' is missing"):
        load("a")


def test_the_mark_does_not_follow_the_values_into_a_store_with_gaps():
    dataset = xarray.Dataset({"v": ("x", [0, 0, 1, 1], {"units": "m"})})
    sp.to_zarr(dataset, "a", shards={"x": 2}, device="cpu")
    copy = xarray.open_zarr("a").load()
    for store in ("b", "a"):
        copy.to_zarr(store, mode="w")
        assert not Path(store, "v/c/0").exists()
        xarray.testing.assert_identical(sp.from_zarr(store).compute(), dataset)


def test_a_mark_that_describes_other_shards_is_passed_over():
    sp.to_zarr(GRID, "b", **SHARDED)
    zarr.create_array("a", shape=GRID.shape, dtype="i4", compressors=zarr.open_array("b").compressors)
    shutil.copy(f"b/{MARK.name}", MARK)
    assert not load("a").any()


def test_a_damaged_mark_costs_only_a_warning(caplog):
    sp.to_zarr(GRID, "a", **SHARDED)
    MARK.write_bytes(MARK.read_bytes()[:-1])
    assert np.array_equal(load("a"), GRID) and f"{MARK}' is damaged" in caplog.text
