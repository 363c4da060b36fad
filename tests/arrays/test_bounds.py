"""A bound for each array, and bounds that are a share of an array's range."""

import math
from pathlib import Path

import dask.array as da
import ml_dtypes
import numpy as np
import pytest

import shardpress as sp
from shardpress.api.array_bounds import absolute_bounds
from shardpress.arrays.interchange import view_of
from shardpress.codecs.numeric.item_types import parse_item_type
from shardpress.codecs.primitives.extremes import Extremes, extremes_of
from shardpress.engine.bounds import MOST_FINE_BOUNDS, Bound
from shardpress.operations.compress import destination
from tests.support.arrays import bits_of, field, moved_to

U, V = field(6000).reshape(60, 100), field(6000, "<f8", 1).reshape(20, 300) / 7


def error_of(loaded, original):
    return np.abs(loaded.astype(np.float64) - original).max()


def range_of(array):
    return float(array.max()) - float(array.min())


def measured(device, array, fill_value=None):
    view = moved_to(device, array)
    with device.activate():
        return extremes_of(view, parse_item_type(array.dtype), fill_value)


@pytest.mark.parametrize("dtype", ["<f2", ">f2", ml_dtypes.bfloat16, "<f4", ">f4", "<f8", ">f8"])
def test_the_range_leaves_out_what_is_no_data(backend, dtype):
    rng = np.random.default_rng(0)
    for count, shift in [(1, 0), (300, -50), (5001, 50), (9000, 0)]:
        data = (rng.normal(size=count) + shift).astype(dtype)
        with np.errstate(over="ignore"):
            fills = np.array([np.nan, np.inf, -np.inf, -9999, 1e20, np.float32(1e20), 9.969209968386869e36, -777])
            mixed = rng.permutation(np.concatenate([data, np.repeat(fills, 40).astype(dtype)])).astype(dtype)
        assert measured(backend, mixed, -777) == (float(data.min()), float(data.max()))


def test_the_range_of_any_view(backend):
    unaligned = np.frombuffer(b"\0" + U.tobytes(), "<f4", offset=1)
    for array in (U.T, U[::-2, 3::7], unaligned, np.array([-5e-324, 1e-323]), np.array([-1e308, 1.5e308])):
        assert measured(backend, array) == (array.min(), array.max())
    assert measured(backend, U[:0]) == measured(backend, U * np.nan) == Extremes()


@pytest.mark.parametrize(
    ("extremes", "expected"),
    [((0, 8), 2), ((-1.6e308, 1.6e308), 8e307), ((0, 5e-324), None), ((3, 3), None), (Extremes(), None)],
)
def test_a_share_becomes_an_absolute_bound(extremes, expected):
    assert Bound(range_error=0.25).within(Extremes(*extremes)) == Bound(expected)


def test_a_blob_takes_a_share_of_its_range():
    masked = np.where(U > 15, np.float32(1e20), U)
    blob = sp.encode(masked, range_error=1e-3)
    bound = sp.inspect(blob).codec.error_bound
    assert 0.999999 <= bound / (1e-3 * range_of(U[U <= 15])) <= 1
    assert 0 < error_of(sp.decode(blob), masked) <= bound
    for flat in (np.full(99, 0.1), np.full(99, np.nan), U[:0]):
        blob = sp.encode(flat, range_error=0.1)
        assert not sp.inspect(blob).lossy
        assert bits_of(sp.decode(blob)) == bits_of(flat)


def test_each_array_keeps_its_own_bound():
    source = {"u": U, "tied": U, "twin": U, "exact": U, "v": V, "w": V.copy(), "flat": np.ones(50), "n": np.arange(9)}
    bounds = {"error_bound": {"u": 0.5, "twin": 0.5, "tied": 0.001}, "range_error": {"v": 1e-3, "flat": 0.1}}
    dataset = sp.compress(source, "d.sp", **bounds, relative_error={"w": 0.01}, device="cpu")
    loaded = dataset.load()
    assert [dataset[name].error_bound for name in ("u", "tied", "exact", "w", "flat", "n")] == [0.5, 0.001] + [None] * 4
    assert dataset["w"].relative_error == 0.01
    assert 0.001 < error_of(loaded["u"], U) <= 0.5
    assert loaded["twin"] is loaded["u"]
    assert 0 < error_of(loaded["tied"], U) <= 0.001
    assert 0 < error_of(loaded["v"], V) <= dataset["v"].error_bound <= 1e-3 * range_of(V)
    assert all(bits_of(loaded[name]) == bits_of(source[name]) for name in ("exact", "flat", "n"))
    assert (dataset.report.lossy, dataset.report.error_bound, dataset.report.relative_error) == (True, 0.5, 0.01)


def test_a_fill_value_for_each_array():
    masked = np.where(U > 0, np.float32(-777.25), U)
    dataset = sp.compress({"a": masked, "b": masked}, "d.sp", range_error=0.01, fill_value={"a": -777.25}, device="cpu")
    assert dataset["a"].error_bound < 0.21 < 7 < dataset["b"].error_bound
    assert np.array_equal(dataset.load("a") == -777.25, U > 0)


def test_a_job_whose_arrays_have_no_range_is_exact():
    dataset = sp.compress({"flat": np.ones(50), "none": da.zeros((0, 3))}, "d.sp", range_error=0.1, device="cpu")
    assert not (dataset.lossy or dataset.report.lossy or dataset.report.error_bound)


def test_dask_arrays_share_one_pass_for_their_ranges():
    calls = []

    def counted(block):
        calls.append(block.shape)
        return block

    base = da.from_array(U, (20, 50)).map_blocks(counted, meta=U[:0, :0])
    source = {"a": base, "b": base * 2, "here": V, "n": da.arange(5)}
    dataset = sp.compress(source, "d.sp", range_error=0.01, device="cpu")
    assert len(calls) == 2 * base.npartitions
    expected = {"a": U, "b": U * 2, "here": V}
    found = absolute_bounds(source, dict.fromkeys(expected, Bound(range_error=0.01)))
    assert len(calls) == 3 * base.npartitions
    for name, array in expected.items():
        assert dataset[name].error_bound == found[name].error_bound == pytest.approx(0.01 * range_of(array))
        assert 0 < error_of(dataset.load(name), array) <= dataset[name].error_bound


def test_many_small_ranges_share_their_bounds():
    source = {f"a{number}": U[0] * (1 + number / 300) for number in range(300)}
    dataset = sp.compress(source, "d.sp", range_error=0.01, device="cpu")
    assert dataset.report.shards < MOST_FINE_BOUNDS + 12
    for name, loaded in dataset.load().items():
        assert error_of(loaded, source[name]) <= dataset[name].error_bound <= 0.01 * range_of(source[name])


def test_many_named_bounds_share_recipes_and_are_told_as_given():
    bounds = {f"a{number}": 0.1 + number / 3000 for number in range(300)}
    dataset = sp.compress(dict.fromkeys(bounds, U[:4]), "d.sp", error_bound=bounds, device="cpu")
    assert len(dataset.info()["recipes"]) < MOST_FINE_BOUNDS + 12
    for name, loaded in dataset.load().items():
        assert error_of(loaded, U[:4]) <= dataset[name].error_bound == bounds[name]


@pytest.mark.parametrize("is_file", [False, True])
def test_appends_do_not_fill_the_root_with_bounds(is_file, monkeypatch):
    monkeypatch.setattr(destination, "MANY_RECIPES", 3)
    for number in range(10):
        np.save(name := f"{number}.npy", array := U * (1 + number / 1000))
        source = name if is_file else {name: array}
        dataset = sp.compress(source, "d.sp", range_error=0.01, append=number > 0, device="cpu")
        assert error_of(dataset.load(name), array) <= dataset[name].error_bound <= 0.01 * range_of(array)
    assert len(dataset.info()["recipes"]) <= 5


@pytest.mark.parametrize("marker", [-999.99, -9999.99, 99999.9, -9e33])
def test_common_markers_do_not_widen_the_range(marker):
    assert sp.inspect(sp.encode(np.append(U, np.float32(marker)), range_error=0.01)).codec.error_bound < 1


def test_a_npy_file_tells_its_bound():
    np.save("u.npy", U)
    np.save("n.npy", np.arange(9))
    dataset = sp.compress(["u.npy", "n.npy"], "d.sp", error_bound=0.5, device="cpu")
    assert (dataset["u.npy"].error_bound, dataset["n.npy"].error_bound) == (0.5, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"error_bound": {"x": 1}}, "error_bound names 'x', which is not among the arrays"),
        ({"error_bound": 1, "fill_value": {"x": 1}}, "fill_value names 'x'"),
        ({"error_bound": {"u": 1}, "range_error": {"u": 0.1}}, "error_bound or range_error for 'u', not both"),
        ({"error_bound": 1, "range_error": {"u": 0.1}}, "for 'u', not both"),
        ({"error_bound": 1, "range_error": 0.1}, "not both"),
        ({"error_bound": {"u": 1, "n": 1}}, "'n' is int64"),
        ({"range_error": {"rate": 0.1}}, "'rate' is a scalar"),
        ({"error_bound": {"u": -1}}, "error_bound for 'u' must be a number that is positive"),
        ({"error_bound": {"u": None}}, "must be a number"),
        ({"error_bound": {1: 1}}, "names of arrays"),
        ({"range_error": 1}, "above 0 and under 1"),
        ({"range_error": math.nan}, "above 0 and under 1"),
        ({"range_error": 0.1, "codec": "zstd"}, "takes no --range-error"),
        ({"range_error": 0.1, "codec": sp.get_codec("bitpack", error_bound=1)}, "a bound of its own"),
        ({"fill_value": {"u": 1}}, "needs an error bound"),
    ],
)
def test_wrong_bounds_are_refused_before_anything_is_written(options, message):
    with pytest.raises(sp.UsageError, match=message):
        sp.submit({"u": U, "n": np.arange(9), "rate": np.array(0.1)}, "d.sp", **options)
    assert not Path("d.sp").exists()


def test_only_a_datasets_arrays_have_names():
    np.save("u.npy", U)
    with pytest.raises(sp.UsageError, match="one number for a blob"):
        sp.encode(U, error_bound={"u": 1})
    with pytest.raises(sp.UsageError, match="one number for files"):
        sp.compress("u.npy", "d.sp", error_bound={"u.npy": 1})


@pytest.mark.gpu
def test_the_range_of_a_large_array_on_a_gpu():
    import cupy

    array = cupy.random.default_rng(0).standard_normal((300, 400, 500), cupy.float32)
    for own in (array, array[:, ::2, 1:]):
        expected = float(own.min()), float(own.max())
        assert extremes_of(view_of(own), parse_item_type("f32"), None) == expected
        bound = sp.inspect(blob := sp.encode(own, range_error=1e-3)).codec.error_bound
        assert float(abs(sp.decode(blob).astype("f8") - own).max()) <= bound <= 1e-3 * (expected[1] - expected[0])
