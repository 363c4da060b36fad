"""Which variables a bound applies to, and what is recorded of it."""

import numpy as np
import pytest
import xarray as xr

import shardpress as sp
from tests.xarray_datasets.datasets import BOUND, FILL, PACKING, assert_within, climate, ours, range_of, stock, written


@pytest.mark.parametrize("chunks", [None, {"time": 4}])
def test_each_variable_has_its_own_bound(chunks, device):
    source = climate()
    given = source.chunk(chunks) if chunks else source
    sp.compress(given, "out.sp", error_bound={"u": 0.5}, range_error={"sst": 1e-3}, device=device)
    assert_within(ours(), source, {"u": 0.5, "sst": 1e-3 * range_of(source.sst)})
    assert BOUND not in source.u.attrs


def test_a_single_bound_leaves_coordinates_times_and_integers():
    source = climate().assign(
        Latitude=("lat", np.linspace(0.1, 1, 40)), x=("lat", np.linspace(0.1, 1, 40), {"units": "degrees_east"})
    )
    source["masked"] = source["count"].astype("i2").assign_attrs(_FillValue=np.int16(3))
    for decodes in (True, False):
        sp.compress(stock(written(source), decode_cf=decodes), "out.sp", error_bound={...: 2, "u": 0.5}, overwrite=True)
        assert_within(ours(), stock("in.nc"), {"u": 0.5, "sst": 2, "p": 2})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"error_bound": {"U": 1}}, "no variable 'U'; the data variables are 'u'"),
        ({"error_bound": 1, "fill_value": {"w": 1}}, "no variable 'w'"),
        ({"error_bound": {"lat": 1}}, "'lat' is a coordinate"),
        ({"error_bound": {"height": 1}}, "'height' is a coordinate"),
        ({"error_bound": {"lat_bnds": 1}}, "'lat_bnds' is a coordinate"),
        ({"error_bound": {"count": 1}}, "holds integers"),
        ({"error_bound": {"level": 1}}, "is a lone number"),
        ({"error_bound": {"u": 0}}, "error_bound of 'u' must be"),
        ({"error_bound": {"u": None}}, "error_bound of 'u' must be"),
        ({"range_error": 1}, "above 0 and under 1"),
        ({"error_bound": {"u": 1}, "range_error": {"u": 0.1}}, "both error_bound and range_error are given for 'u'"),
        ({"error_bound": 1, "range_error": 0.1}, "for all variables"),
        ({"fill_value": 1}, "fill_value is for data with an error bound"),
    ],
)
def test_wrong_bounds(options, message):
    with pytest.raises(sp.UsageError, match=message):
        sp.compress(climate(), "out.sp", **options)


@pytest.mark.parametrize("key", ["_FillValue", "missing_value"])
@pytest.mark.parametrize("decodes", [True, False])
def test_no_value_becomes_the_fill_value(key, decodes):
    values = np.linspace(-20, 20, 4001, dtype="f4")
    source = xr.Dataset({"v": ("x", values, {key: np.float32(values[2800])})})
    sp.compress(xr.decode_cf(source) if decodes else source, "out.sp", error_bound=1)
    for result in (ours(), stock(written(ours()))):
        assert np.flatnonzero(result.v.isnull()).tolist() == [2800]


def test_a_fill_value_is_no_part_of_the_range():
    source = stock(written(climate()), mask_and_scale=False)
    sp.compress(source, "out.sp", range_error={"sst": 1e-3})
    assert_within(ours(), stock("in.nc"), {"sst": 1e-3 * range_of(climate().sst)})
    assert ((ours(mask_and_scale=False).sst == FILL) == (source.sst == FILL)).all()


@pytest.mark.parametrize("decodes", [True, False])
def test_packed_integers_count_as_their_floats(decodes):
    source = climate()
    source.sst.attrs["valid_range"] = np.array([-3000, 3000], "i2")
    sp.compress(
        stock(written(source, encoding={"sst": PACKING}), decode_cf=decodes), "out.sp", error_bound={"sst": 0.033}
    )
    assert_within(ours(), stock("in.nc"), {"sst": 0.033})
    np.testing.assert_array_equal(stock(written(ours(), "again.nc")).sst, ours().sst)
    np.testing.assert_allclose(ours().sst.valid_range, [250, 310])


def test_a_second_loss_is_refused_or_added():
    source = climate()
    sp.compress(source, "first.sp", error_bound={"u": 0.5})
    sp.compress(ours("first.sp"), "exact.sp")
    for again in (ours("first.sp"), ours("exact.sp"), stock(written(ours("first.sp")))):
        with pytest.raises(sp.UsageError, match="'u' was already stored within a bound"):
            sp.compress(again, "out.sp", error_bound=0.3)
    sp.compress(again, "other.sp", error_bound={"p": 1})
    assert_within(ours("other.sp"), source, {"u": 0.5, "p": 1})
    stored = sp.compress(again, "out.sp", error_bound={"u": 0.3}, allow_second_loss=True)
    assert_within(ours(), source, {"u": 0.8})
    assert stored.info()["bounds"]["u"]["error_bound"] == ours().u.attrs[BOUND] >= 0.8


def test_an_absolute_and_a_relative_loss_add_up():
    source = climate()
    sp.compress(source, "first.sp", error_bound={"u": 0.5})
    result = sp.compress(ours("first.sp"), "out.sp", relative_error={"u": 0.25}, allow_second_loss=True).load().u
    assert (result.attrs[BOUND], result.shardpress_relative_error) == pytest.approx((0.625, 0.25))
    assert (abs(result - source.u) <= 0.625 + 0.25 * abs(source.u)).all()


def test_a_bare_dask_array_of_lossy_data_refuses_a_second_bound():
    lazy = sp.compress(climate(), "first.sp", error_bound={"u": 0.5}).to_dask("u")
    for source in (lazy, {"u": lazy}, xr.DataArray(lazy)):
        with pytest.raises(sp.UsageError, match="already stored within a bound"):
            sp.compress(source, "second.sp", error_bound=1)
        assert sp.compress(source, "second.sp", error_bound=1, allow_second_loss=True, overwrite=True).lossy
