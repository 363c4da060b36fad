"""What only Zarr has."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import shardpress as sp
from tests.xarray_engine.datasets import assert_same, ours, weather, written


@pytest.mark.parametrize("kind", ["zarr2", "zarr3"])
def test_metadata_need_not_be_consolidated(kind):
    path = written(weather(), kind, consolidated=False)
    assert_same(ours(path), xr.open_dataset(path, engine="zarr", consolidated=False))
    with pytest.raises(sp.UsageError, match="no consolidated metadata"):
        ours(path, consolidated=True)


def test_stale_consolidated_metadata_can_be_passed_over():
    path = written(weather()[["plain"]], "zarr2")
    zarr.open_array(f"{path}/plain").attrs["units"] = "C"
    assert [ours(path, consolidated=flag).plain.units for flag in (None, True, False)] == ["K", "K", "C"]


def test_zarrs_stores_and_archives_open():
    dataset = weather()[["packed"]]
    stock = xr.open_dataset(written(dataset, "zarr3"), engine="zarr")
    shutil.make_archive("packed", "zip", "weather")
    for source in (written(dataset, "zarr3", zarr.storage.MemoryStore()), "zip://::packed.zip", Path("weather")):
        assert_same(ours(source), stock)


def test_a_damaged_chunk_is_named(device):
    path = written(weather()[["packed"]], "zarr2")
    Path(path, "packed/2.1.0").write_bytes(b"damage")
    with pytest.raises(sp.DamageError, match=r"packed/2\.1\.0"):
        ours(path, device=device, chunks={}).compute()


@pytest.mark.parametrize("name", ["plain", "seen"])
def test_a_lost_shard_is_damage_unless_that_is_allowed(name, device):
    sp.to_zarr(weather()[["plain", "seen"]], "ours", path="inner", chunks={"time": 2}, shards={"time": 4}, device="cpu")
    assert_same(ours("ours", group="inner", device=device), xr.open_zarr("ours", group="inner", consolidated=False))
    Path("ours/inner", name, "c/1/0/0" if name == "plain" else "c/1").unlink()
    with pytest.raises(sp.DamageError, match="is missing from an array that was written whole"):
        ours("ours", group="inner", device=device)[name].compute()
    assert ours("ours", group="inner", device=device, allow_missing=True)[name].compute().sizes["time"] == 12


def test_from_zarr_unpacks_as_the_engine_does(device):
    path = written(weather()[["packed", "unsigned", "count"]], "zarr2")
    dataset = sp.from_zarr(path, device=device, decoder="cpu")
    assert {dataset.encoding["report"].routes[name].decoder for name in dataset.data_vars} == {"cpu"}
    assert_same(dataset, ours(path))


def test_arrays_without_dimensions_are_left_to_from_zarr():
    zarr.open_group("plain").create_array("numbers", data=np.arange(4))
    with pytest.raises(sp.UsageError, match="from_zarr reads its arrays"):
        ours("plain")
    with pytest.raises(sp.StorageError, match="from_zarr reads a lone array"):
        ours("plain/numbers")
