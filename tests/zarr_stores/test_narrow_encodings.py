"""An xarray encoding keeps the values, or is refused."""

from pathlib import Path

import numpy as np
import pytest
import zarr

import shardpress as sp

xarray = pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("ignore")  # xarray and NumPy warn of some of these, and then go on
NAN = float("nan")
PACKED = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 100.0}
UNSIGNED = {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1}
DAYS, SECONDS = ({"units": f"{unit} since 2000-01-01"} for unit in ("days", "seconds"))


def times(*texts):
    return np.array(texts, "M8[ns]")


NARROW = {
    "integers": ([1, 100_000], {"dtype": "i2"}),
    "sign": ([1, -1], {"dtype": "u8"}),
    "integers as floats": ([1, 2**53 + 1], {"dtype": "f8"}),
    "bool": ([1, 5], {"dtype": "bool"}),
    "fractions": ([1, 0.25], {"dtype": "i4"}),
    "floats": ([1, 1e300], {"dtype": "f4"}),
    "complex": ([1, 1j], {"dtype": "f8"}),
    "NaN": ([1, NAN], {"dtype": "i4"}),
    "infinity": ([1, np.inf], {"dtype": "i4", "_FillValue": -1}),
    "packed": ([1, 20_000.0], PACKED),
    "scaled": (np.array([1, 1e30], "f4"), {"scale_factor": np.float32(1e-20)}),
    "packed NaN": ([1, NAN], PACKED),
    "packed onto the marker": ([1, 100.1], PACKED | {"_FillValue": 0}),
    "marker": ([1, -9.0], {"_FillValue": -9.0}),
    "missing value": ([1, -9], {"missing_value": -9}),
    "rounded onto the marker": ([1, 1.00000001e20], {"dtype": "f4", "_FillValue": 1e20}),
    "unsigned": ([1, 300.0], UNSIGNED),
    "text": (["r", "nir08"], {"dtype": "U1"}),
    "bytes": ([b"r", b"nir08"], {"dtype": "S2"}),
    "objects": (np.array(["r", "nir08"], object), {"dtype": "U1"}),
    "late times": (times("2000-01-02", "2200-01-01"), DAYS | {"dtype": "i2"}),
    "times as floats": (times("2000-01-01", "2020-01-01T00:00:01"), SECONDS | {"dtype": "f4"}),
    "NaT": (times("2000-01-02", "NaT"), DAYS | {"dtype": "i4"}),
    "times onto the marker": (times("2000-01-02", "2000-01-01"), DAYS | {"dtype": "i8", "_FillValue": 0}),
    "durations": (np.array([1, 300], "m8[s]"), {"units": "seconds", "dtype": "i1"}),
}
FITTING = {
    "integers": ([1, 32_767], {"dtype": "i2"}),
    "whole floats": ([-3.0, NAN], {"dtype": "i2", "_FillValue": -1}),
    "floats": ([np.inf, NAN, 0.5], {"dtype": "f4"}),
    "marker": ([0.5, NAN], {"dtype": "f4", "_FillValue": 1e20}),
    "bool": ([True, False], {"dtype": "i1"}),
    "packed": ([16_483.5, NAN], PACKED | {"_FillValue": -32_768}),
    "unsigned": ([200.0, NAN], UNSIGNED),
    "text": (["r", "nir08"], {"dtype": "U9"}),
    "objects": (np.array(["r", "nir08"], object), {"dtype": "U5"}),
    "characters": (["r", "größe"], {"dtype": "S1"}),
    "times": (times("2000-01-02", "2020-01-01"), {"units": "Day since 2000-1-1", "dtype": "i2"}),
    "times as floats": (times("2000-01-02T06", "NaT"), DAYS | {"dtype": "f4"}),
    "NaT": (times("2000-01-02", "NaT"), DAYS | {"dtype": "i8"}),
    "marked NaT": (times("2000-01-02", "NaT"), DAYS | {"dtype": "i4", "_FillValue": -1}),
    "durations": (np.array([1, 100], "m8[s]"), {"units": "seconds", "dtype": "i1"}),
}


@pytest.fixture(params=["in memory", "lazy", "index"])
def dataset_of(request):
    def make(values, encoding):
        dataset = xarray.Dataset({"v": ("v" if request.param == "index" else "x", np.asarray(values))})
        dataset = dataset.chunk(1) if request.param == "lazy" else dataset
        dataset["v"].encoding = dict(encoding)
        return dataset

    return make


@pytest.mark.parametrize("case", NARROW)
def test_an_encoding_that_would_change_a_value_is_refused(dataset_of, case):
    with pytest.raises(sp.UsageError, match=r"the encoding of the variable 'v' \(.*\) cannot hold the value"):
        sp.to_zarr(dataset_of(*NARROW[case]), "a", device="cpu")
    assert not Path("a").exists()


@pytest.mark.parametrize("case", FITTING)
def test_an_encoding_that_fits_is_used(dataset_of, case):
    values, encoding = FITTING[case]
    sp.to_zarr(dataset_of(values, encoding), "a", device="cpu")
    np.testing.assert_array_equal(xarray.open_zarr("a")["v"].values, values)
    assert zarr.open_array("a/v").dtype == encoding["dtype"] or case == "characters"


@pytest.mark.parametrize(("encoding", "expected"), [(PACKED, 0.5), ({"dtype": "f4"}, np.float32(0.4))])
def test_packing_and_narrower_floats_round(dataset_of, encoding, expected):
    sp.to_zarr(dataset_of([0.4], encoding), "a", device="cpu")
    assert xarray.open_zarr("a")["v"].values.tolist() == [expected]


def test_times_that_are_finer_than_their_units():
    dataset = xarray.Dataset({"v": ("x", times("2000-01-02", "2000-01-02T06"), {}, DAYS | {"dtype": "i8"})})
    with pytest.raises(sp.UsageError, match="cannot hold times that need 'hours since"):
        sp.to_zarr(dataset.chunk(1), "a", device="cpu")
    sp.to_zarr(dataset, "a", device="cpu")
    xarray.testing.assert_identical(xarray.open_zarr("a").compute(), dataset)


def test_a_marker_that_the_dtype_cannot_hold(dataset_of):
    with pytest.raises(sp.UsageError, match="-9999"):
        sp.to_zarr(dataset_of([1.0, NAN], {"dtype": "i1", "_FillValue": -9999}), "a", device="cpu")


def test_the_encoding_of_the_first_store_is_stale_after_a_concat():
    for store, dtype, count, band in [("a", "i2", 1, "r"), ("b", "i4", 100_000, "nir08")]:
        sp.to_zarr(xarray.Dataset({"count": ("band", np.array([count], dtype))}, {"band": [band]}), store, device="cpu")
    both = xarray.concat([sp.from_zarr("a"), sp.from_zarr("b")], "band")
    with pytest.raises(sp.UsageError, match=r"drop_encoding\(\)"):
        sp.to_zarr(both, "a", overwrite=True, device="cpu")
    sp.to_zarr(both.drop_encoding(), "a", overwrite=True, device="cpu")
    assert sp.from_zarr("a")["count"].to_series().to_dict() == {"r": 1, "nir08": 100_000}


def test_values_that_were_never_decoded_keep_their_markers():
    raw = xarray.Dataset({"v": ("x", [1, -9], {"_FillValue": -9}, {"dtype": "i2"})})
    sp.to_zarr(raw, "a", device="cpu")
    np.testing.assert_array_equal(xarray.open_zarr("a")["v"].values, [1, NAN])
