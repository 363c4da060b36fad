"""Datasets, against xarray's own reading and writing."""

import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec

import shardpress as sp
from tests.support import arrays
from tests.zarr_stores.stores import on_host

xarray = pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("ignore:The data type", "ignore:Consolidated metadata")


def weather():
    values = arrays.field(6 * 20).reshape(6, 20)
    values[2, 3:9] = np.nan
    days, axes = np.arange(6).astype("M8[D]").astype("M8[ns]"), ("time", "x")
    dataset = xarray.Dataset(
        {
            "wind": (axes, values, {"units": "m/s"}),
            "packed": (axes, values.astype("f8")),
            "marked": (axes, values.astype(">f4")),
            "is_wet": (axes, values > 0),
            "seen": ("time", days + np.timedelta64(3, "h")),
            "notes": ("time", np.array(["a", "größe", "", "b", "c", "d"], object)),
            "count": ((), 7),
        },
        {"time": days, "x": np.arange(20.0), "height": ("x", np.arange(20, dtype="u2"))},
        {"title": "weather"},
    )
    dataset["packed"].encoding = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -999}
    dataset["marked"].encoding = {"_FillValue": np.float32(1e20)}
    return dataset


def loaded(dataset):
    dataset = dataset.compute()
    for name in dataset.variables.keys() - dataset.xindexes.keys():
        dataset.variables[name].data = on_host(dataset.variables[name].data)
    return dataset


def assert_same(ours, theirs):
    xarray.testing.assert_identical(ours, theirs)
    assert {name: ours[name].dtype for name in ours.variables} == {name: theirs[name].dtype for name in ours.variables}


@pytest.mark.parametrize("blocks", [None, {"time": (1, 4, 1)}])
def test_xarray_opens_ours_as_it_opens_its_own(device, blocks):
    dataset = weather().chunk(blocks) if blocks else weather()
    report = sp.to_zarr(dataset, "ours", chunks={"time": 2}, shards={"time": 4}, attrs={"by": "us"}, device=device)
    weather().assign_attrs(by="us").to_zarr("theirs")
    assert_same(xarray.open_zarr("ours", consolidated=True).load(), xarray.open_zarr("theirs").load())
    assert zarr.open_array("ours/packed").shards == (4, 20) and zarr.open_array("ours/packed").dtype == "i2"
    assert "cpu" in report.devices and ["'notes'" in warning for warning in report.warnings] == [True]
    assert "chunks" not in dataset["wind"].encoding and "by" not in dataset.attrs


def test_we_open_xarrays_as_it_does(device):
    dataset = weather()
    dataset["wind"].encoding = {"compressors": BloscCodec(cname="lz4"), "chunks": (4, 8)}
    dataset.to_zarr("a", group="run")
    ours = sp.from_zarr("a", path="run", device=device, chunks={"time": 5})
    assert ours["packed"].chunks == ((5, 1), (20,))
    assert_same(loaded(ours), xarray.open_zarr("a", group="run").load())

    report = ours.encoding["report"]
    by_stock = {name for name, route in report.routes.items() if route.decoder != device}
    assert by_stock == {"time", "x", "seen", "notes"} and len(report.warnings) == 2 * (device == "gpu")


def test_a_dataset_of_zarr_v2_becomes_one_of_v3_in_its_own_place(device):
    weather().to_zarr("a", zarr_format=2)
    expected, old = xarray.open_zarr("a").load(), sp.from_zarr("a", device=device)
    assert {route.decoder for route in old.encoding["report"].routes.values()} == {"zarr", device}
    sp.to_zarr(old, "a", overwrite=True, device=device)
    assert_same(xarray.open_zarr("a", zarr_format=3).load(), expected)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ["wind", "x", None])
def test_a_data_array(name):
    array = weather()["wind"].rename(name)
    sp.to_zarr(array, "a", path="run", device="cpu")
    xarray.testing.assert_identical(xarray.open_dataarray("a", engine="zarr", group="run"), array)


def test_refusals():
    for dataset, options, cause in [
        (weather(), {"chunks": (2, 2)}, "dimensions time, x"),
        (weather(), {"shards": {"y": 2}}, "dimensions time, x"),
        (weather().rename(wind="../wind"), {}, "cannot be the name"),
        (weather().assign(odd=("y", np.array([{}, 1]))), {}, "xarray cannot store"),
        (weather().assign(padded=("y", np.zeros(2, np.dtype("u1,f8", align=True)))), {}, "xarray (would|cannot) store"),
    ]:
        with pytest.raises(sp.UsageError, match=cause):
            sp.to_zarr(dataset, "a", device="cpu", **options)
    sp.to_zarr(np.ones(3), "a", path="run/bare", device="cpu")
    for path, cause in [(None, "holds only groups"), ("run", "name an array with path=")]:
        with pytest.raises(sp.UsageError, match=cause):
            sp.from_zarr("a", path=path)


def test_inner_groups_are_not_left_out_in_silence():
    sp.to_zarr(xarray.Dataset({"v": ("x", [1, 2])}), "a", device="cpu")
    sp.to_zarr(xarray.Dataset({"w": ("x", [3])}), "a", path="kid", device="cpu")
    assert "the groups 'kid'" in sp.from_zarr("a").encoding["report"].warnings[0]
