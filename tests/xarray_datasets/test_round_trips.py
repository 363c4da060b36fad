"""What goes into a dataset as an xarray object comes out as it was."""

import datetime
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import shardpress as sp
from shardpress.formats.dataset.tree.nodes import XARRAY_KEY
from tests.xarray_datasets.datasets import FILL, PACKING, assert_within, climate, ours, stock, written

VALUES = {
    "bool": np.array([True, False, True]),
    "complex": np.array([1j, np.nan, 2], "c8"),
    "half": np.array([1, -0.0, np.inf], "f2"),
    "big": np.array([1, 2, 3], ">i4"),
    "largest": np.array([0, 1, 2**64 - 1], "u8"),
    "times": np.array(["2020-01-01T00:00:00.000000001", "NaT", "1900-01-01"], "M8[ns]"),
    "seconds": np.array(["0001-01-01", "NaT", "9000-01-01"], "M8[s]"),
    "durations": np.array([1, "NaT", -5], "m8[ms]"),
    "text": np.array(["a", "", "żółw 🐢"]),
    "bytes": np.array([b"a", b"", b"\xff\0b"]),
    "characters": np.array([b"a", b"b", b"c"]),
    "objects": np.array(["a", None, np.nan], object),
    "strings": np.array(["a", "", "long " * 99], "T"),
    "records": np.array([(1, 2.5)] * 3, [("a", "i1"), ("b", "f8")]),
}
ATTRS = {
    "nan": float("nan"),
    "float32": np.float32("nan"),
    "int8": np.int8(-3),
    "array": np.array([[1.5, np.inf]], "f4"),
    "empty": np.array([], "i2"),
    "names": np.array(["a", "bc"]),
    "list": [1, "two", [3.0]],
    "tuple": (1, None),
    "dict": {"a": {1: b"\xff"}},
    "flag": np.True_,
    "when": np.datetime64("2020-01-01"),
    "date": datetime.datetime(2020, 1, 2, 3),
    "stamp": pd.Timestamp("2020-01-01T00:00:00.000000001"),
    7: "a number as a key",
}


def both_ways(source):
    stored = sp.compress(source, "out.sp", device="cpu", overwrite=True)
    return stored.load(), ours(), ours(chunks={}).compute()


@pytest.mark.parametrize("name", VALUES)
def test_items_of_every_type(name):
    values = VALUES[name]
    source = xr.Dataset({"v": ("x", values), "lone": ((), values[:1].reshape(())), "none": ("y", values[:0])})
    for result in both_ways(source):
        xr.testing.assert_identical(result, source)
        assert result.v.dtype.name == ("object" if name == "strings" else source.v.dtype.name)


@pytest.mark.parametrize("calendar", ["360_day", "noleap", "standard", "julian"])
def test_times_of_a_models_calendar(calendar):
    pytest.importorskip("cftime")
    time = xr.date_range("2000-02-27", periods=4, calendar=calendar, use_cftime=True)
    source = xr.Dataset({"v": ("time", np.arange(4.0)), "end": ("time", time.values)}, {"time": time})
    for result in both_ways(source):
        xr.testing.assert_identical(result, source)
        assert type(result.end.values[0]) is type(time[0]) and isinstance(result.indexes["time"], xr.CFTimeIndex)


def test_attributes_keep_their_types():
    for result in both_ways(xr.Dataset({"v": ("x", [1], ATTRS)}, attrs=ATTRS)):
        assert repr(result.attrs) == repr(result.v.attrs) == repr(ATTRS)


def test_odd_names():
    names = ["a/b", "a", "", ".", "..", "/x", "a b", 1, ("t", 2), XARRAY_KEY, "shardpress-tree.json", "\n"]
    source = xr.Dataset({name: ("x/y", np.arange(99.0) ** 0.9 * number) for number, name in enumerate(names)})
    for result in both_ways(source.set_coords("a b")):
        xr.testing.assert_identical(result, source.set_coords("a b"))
        assert list(result.data_vars) == [name for name in names if name != "a b"]
    sp.compress(source / 3.3, "lossy.sp", error_bound={"a": 0.5, 1: 0.25})
    assert_within(ours("lossy.sp"), source / 3.3, {"a": 0.5, 1: 0.25})


def test_a_multi_index_and_nothing_at_all():
    for source in (climate().stack(cell=["lat", "lon"]), xr.Dataset()):
        sp.compress(source, f"{len(source)}.sp")
        xr.testing.assert_identical(ours(f"{len(source)}.sp"), source)
        xr.testing.assert_identical(sp.open(f"{len(source)}.sp").load(), source)


@pytest.mark.parametrize("name", [None, "u", "lat"])
def test_a_data_array(name):
    source = climate().u.rename(name)
    xr.testing.assert_identical(sp.compress(source, "out.sp").load(), source)
    xr.testing.assert_identical(xr.open_dataarray("out.sp", engine="shardpress"), source)
    result = sp.compress(source, "lossy.sp", error_bound=0.5).load()
    assert 0 < abs(result - source).max() <= 0.5 and result.height.equals(source.height)


def test_a_tree():
    data = climate()
    tree = xr.DataTree.from_dict({"/": data, "/a/b": data[["u"]] * 2, "/empty": xr.Dataset(attrs={"k": 1})})
    xr.testing.assert_identical(sp.compress(tree, "out.sp").load(), tree)
    xr.testing.assert_identical(xr.open_datatree("out.sp", engine="shardpress"), tree)
    assert list(xr.open_groups("out.sp", engine="shardpress", group="a")) == [".", "b"]
    np.testing.assert_array_equal(ours(group="/a/b").u, data.u * 2)
    with pytest.raises(sp.EntryNotFoundError, match="has no group 'b'"):
        ours(group="b")
    bounds = sp.compress(tree, "lossy.sp", error_bound={"u": 0.5, "/u": 0.25}).info()["bounds"]
    assert {name: own["error_bound"] for name, own in bounds.items()} == {"u": 0.25, "a/b/u": 0.5}


def test_encodings_reach_the_next_writer():
    source = stock(written(climate(), encoding={"u": {"zlib": True, "chunksizes": (1, 8, 10)}}))
    for result in both_ways(source):
        assert result.u.encoding["chunksizes"] == (1, 8, 10) and result.sst.encoding["_FillValue"] == FILL
        xr.testing.assert_identical(
            stock(written(result, "again.nc"), decode_cf=False), stock("in.nc", decode_cf=False)
        )


@pytest.mark.parametrize("chunks", [None, {"time": 2}])
def test_packed_integers_stay_compact_unless_they_have_changed(chunks):
    source = xr.open_dataset(written(climate(), encoding={"sst": PACKING}), engine="h5netcdf", chunks=chunks)
    assert sp.compress(source, "out.sp")["sst"].dtype == "int16"
    xr.testing.assert_identical(ours(), source)
    xr.testing.assert_identical(*(load(mask_and_scale=False).sst.variable for load in (ours, partial(stock, "in.nc"))))
    for change in (0.001, 1000):
        changed = source.assign(sst=source.sst.copy(data=source.sst.data + change))
        xr.testing.assert_identical(sp.compress(changed, "changed.sp", overwrite=True).load(), changed)


def test_it_is_lazy_and_reads_only_what_a_slice_needs(monkeypatch):
    source = xr.Dataset({"u": (("t", "y", "x"), np.random.default_rng(0).random((64, 256, 256), "f4"))})
    sp.compress(source, "out.sp", error_bound=0.01, device="cpu")
    reads, read = [], sp.api.stored_array.StoredArray._read
    monkeypatch.setattr(
        "shardpress.api.stored_array.StoredArray._read",
        lambda *given, **more: reads.append(given[1]) or read(*given, **more),
    )
    result = pickle.loads(pickle.dumps(ours()))
    assert not reads
    assert abs(result.u[3, 5:9].values - source.u[3, 5:9].values).max() <= 0.01
    assert reads == [(slice(3, 4), slice(5, 9), slice(0, 256))]


def test_a_large_file_is_not_read_at_once(monkeypatch):
    monkeypatch.setattr("shardpress.formats.zarr.shapes.MIN_PART_NBYTES", 20_000)
    monkeypatch.setattr("shardpress.sources.xarray.objects.SMALL_NBYTES", 1000)
    monkeypatch.setattr("shardpress.sources.xarray.blocks.CHUNK_NBYTES", 8000)
    monkeypatch.setattr("shardpress.sources.xarray.capture.ROOM_NBYTES", 1000)
    with xr.open_dataset(written(climate()), engine="h5netcdf") as source:
        assert len(sp.compress(source, "out.sp").to_dask("u").chunks[0]) > 1
        assert not source.u.variable._in_memory
        xr.testing.assert_identical(ours(), source)


def test_snapshots_and_removal():
    for seed in (1, 2):
        sp.compress(climate(seed=seed), "out.sp", snapshot=f"s{seed}")
    sp.remove("out.sp", "u")
    xr.testing.assert_identical(ours(at="s1"), climate(seed=1).drop_vars("u"))
    xr.testing.assert_identical(sp.open("out.sp").load(), climate(seed=2).drop_vars("u"))
    with pytest.raises(sp.StorageError, match="there is no append"):
        sp.compress({"more": np.ones(3)}, "out.sp", append=True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (xr.Dataset(attrs={"k": object()}), "the attribute 'k' of the dataset: it holds a object"),
        (xr.Dataset({"v": ("x", np.array([print], object))}), "cannot store the variable 'v': it holds a"),
        (xr.Dataset(coords={"bins": pd.interval_range(0, 3)}), "cannot store the variable 'bins'"),
    ],
)
def test_what_cannot_come_back_is_refused(source, message):
    with pytest.raises(sp.UsageError, match=message):
        sp.compress(source, "out.sp")


def test_other_datasets_and_wrong_descriptions_are_refused():
    sp.compress({"u": np.ones(3)}, "plain.sp")
    with pytest.raises(sp.UsageError, match="holds no xarray object"):
        ours("plain.sp")
    good = sp.compress(xr.Dataset({"u": ("x", np.ones(3))}), "good.sp").load(library="numpy")
    variable = good[XARRAY_KEY]["groups"][0]["variables"][0]
    for key, value in {"dims": ["x", "y"], "attrs": [[1]], "name": [], "holds_objects": True}.items():
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(variable, key, value)
            sp.compress(good, "out.sp", overwrite=True)
        with pytest.raises(sp.DamageError, match="description of the xarray object is not valid"):
            ours()
    good[XARRAY_KEY]["version"] = 2
    with pytest.raises(sp.UnsupportedError):
        sp.compress(good, "out.sp", overwrite=True).load()


@pytest.mark.gpu
@pytest.mark.parametrize("chunks", [None, {"time": 2}])
def test_variables_on_a_gpu(chunks):
    import cupy

    source = climate(days=400)
    on_gpu = source.assign(
        {name: source[name].copy(data=cupy.asarray(source[name].data)) for name in ("u", "sst", "p")}
    )
    stored = sp.compress(on_gpu.chunk(chunks) if chunks else on_gpu, "out.sp", error_bound={"u": 0.5, "sst": 0.1})
    for result in (ours(device="gpu").load(), ours(device="gpu", chunks={}).compute(), stored.load(device="gpu")):
        assert isinstance(result.u.data, cupy.ndarray) and isinstance(result.height.data, np.ndarray)
        assert_within(result.as_numpy(), source, {"u": 0.5, "sst": 0.1})
        xr.testing.assert_identical(result.as_numpy(), ours())


@pytest.mark.gpu
def test_a_packed_file_that_is_opened_into_a_gpu():
    source = stock(written(climate(), encoding={"sst": PACKING}))
    assert sp.compress(ours("in.nc", device="gpu"), "out.sp")["sst"].dtype == "int16"
    xr.testing.assert_identical(ours(device="gpu").as_numpy(), source)
    sp.compress(ours("in.nc", device="gpu"), "lossy.sp", error_bound={"sst": 0.1})
    assert_within(ours("lossy.sp", device="gpu").as_numpy(), source, {"sst": 0.1})
