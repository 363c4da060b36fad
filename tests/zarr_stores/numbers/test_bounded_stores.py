"""`to_zarr` with our codecs for numbers, and with bounds."""

import dask.array as da
import numpy as np
import pytest
import zarr

import shardpress as sp
from tests.zarr_stores.numbers.fields import FILL, assert_within, field, with_holes
from tests.zarr_stores.stores import load, on_host

xr = pytest.importorskip("xarray")

BOUND = "shardpress_error_bound"


def stock(store, path=None):
    return zarr.open_array(store, path=path)[...]


def codec_of(store, path=None):
    return zarr.open_array(store, path=path).serializer.to_dict()["name"]


def weather(first=0, steps=6):
    dims, shape = ("time", "y", "x"), (steps, 20, 30)
    variables = {"t": field(shape, seed=first) + 280, "u": field(shape, "f8", first + 1), "n": np.ones(shape, "i2")}
    coordinates = {
        "time": np.arange(first, first + steps),
        "x": np.linspace(0, 1, 30),
        "label": ("y", np.array(list("ab") * 10, object)),
    }
    return xr.Dataset({name: (dims, values) for name, values in variables.items()}, coordinates)


@pytest.mark.parametrize("codec", ["ans", "bitpack", "cascaded", "grid", "sparse24"])
@pytest.mark.parametrize("shards", [True, False])
def test_exact_codecs_go_through_the_executor_both_ways(codec, shards, device):
    values = field((37, 48), ">f4") * np.array([1, 0, 0, 1] * 12, ">f4")
    report = sp.to_zarr(values.astype(">f4"), "store", codec=codec, chunks=(16, 32), shards=shards, device=device)
    assert (report.codec, report.lossy, codec_of("store")) == (codec, False, f"shardpress.{codec}")
    assert stock("store").tobytes() == load("store").tobytes() == values.astype("<f4").tobytes()


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8"])
@pytest.mark.parametrize(
    ("shape", "chunks"),
    [((), None), ((0, 4), None), ((999,), None), ((9, 37, 50), (4, 16, 32)), ((3, 4, 1, 5, 6, 7), None)],
)
def test_the_bound_holds_and_fill_values_stay(dtype, shape, chunks, device):
    values = with_holes(field(shape, dtype))
    report = sp.to_zarr(values, "store", error_bound=0.02, fill_value=FILL, chunks=chunks, device=device)
    array = zarr.open_array("store")
    assert (report.codec, report.lossy, array.attrs[BOUND], array.fill_value) == ("grid", True, 0.02, FILL)
    assert_within(array[...], values, 0.02, FILL)
    assert np.array_equal(load("store"), array[...], equal_nan=True)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{"error_bound": 0.01}, {"range_error": 1e-4}, {"codec": "cascaded", "level": 2}])
def test_a_gpu_writes_and_reads_the_bits_that_stock_zarr_reads(options):
    cupy = pytest.importorskip("cupy")
    values = field((50, 300, 301))
    report = sp.to_zarr(cupy.asarray(values[:45]), "store", **options)
    sp.to_zarr(cupy.asarray(values[45:]), "store", append_dim=0)
    array = sp.from_zarr("store", device="gpu", decoder="gpu")
    assert "cpu" not in report.devices and array.report.routes[""].decoder == "gpu"
    assert np.array_equal(on_host(array.compute()), stock("store"))
    assert_within(stock("store"), values, zarr.open_array("store").attrs.get(BOUND, 0))


def test_range_error_is_of_the_whole_array_and_appends_keep_its_bound():
    values = field((12, 40, 50)) * np.arange(1, 13, dtype="f4")[:, None, None]
    values[0, 0, :2] = np.nan, 1e20
    sp.to_zarr(da.from_array(values[:8], (3, 40, 50)), "store", range_error=1e-3, chunks=(4, 40, 50))
    bound = zarr.open_array("store").attrs[BOUND]
    assert bound == pytest.approx(1e-3 * np.ptp(values[1:8]))
    report = sp.to_zarr(values[8:], "store", append_dim=0, range_error=1e-3)
    assert report.lossy and report.ratio > 2 and not report.warnings and zarr.open_array("store").attrs[BOUND] == bound
    assert_within(stock("store"), values, bound, np.float32(1e20))


def test_a_field_without_a_range_stays_exact_in_a_store_that_any_reader_opens():
    assert not sp.to_zarr(np.full(9, 2.5), "store", range_error=0.1).lossy
    assert codec_of("store") == "bytes" and BOUND not in zarr.open_array("store").attrs


@pytest.mark.parametrize("codec", ["grid", "bitpack"])
@pytest.mark.parametrize("shards", [(8, 32, 32), False])
def test_appends_and_regions_never_round_an_old_value_again(codec, shards, device):
    values, options = field((11, 37, 50)), {"device": device}
    sp.to_zarr(values[:5], "store", codec=codec, error_bound=0.05, chunks=(4, 16, 16), shards=shards, **options)
    for start, stop in [(5, 6), (6, 11)]:
        before = stock("store")
        report = sp.to_zarr(values[start:stop], "store", append_dim=0, **options)
        assert np.array_equal(stock("store")[:start], before)
        assert ["stored exactly" in warning for warning in report.warnings] == [True] * (codec == "grid")
    for turn, part in enumerate([np.s_[1:10, 3:37, 5:49], np.s_[2:3, 17:18, 0:50], np.s_[0:8, 0:16, 1:2]]):
        values[part], before = field(values[part].shape, seed=turn + 1), stock("store")
        if turn == 1:
            zarr.open_array("store")[part] = values[part]
        else:
            sp.to_zarr(values[part], "store", region=part, **options)
        before[part] = (after := stock("store"))[part]
        assert np.array_equal(before, after)
        assert_within(after, values, 0.05)
    assert not np.array_equal(after[4:8, 16:32, 16:32][:, 2:], values[4:8, 16:32, 16:32][:, 2:])  # a covered chunk


@pytest.mark.parametrize(
    ("options", "chunks"),
    [({}, (50, 64, 90)), ({"chunks": (1, None, None)}, (1, 256, 360)), ({"shards": (100, 128, 120)}, (50, 64, 60))],
)
def test_default_chunks_are_near_cubes_that_divide_the_array(options, chunks):
    sp.to_zarr(np.zeros((100, 256, 360), "f4"), "store", error_bound=1, **options)
    assert zarr.open_array("store").chunks == chunks


def test_a_default_chunk_may_span_more_axes_than_a_tile():
    sp.to_zarr(values := field((3,) * 9), "store", error_bound=0.05)
    assert zarr.open_array("store").chunks == values.shape
    assert_within(stock("store"), values, 0.05)


def test_an_array_of_a_lossy_dataset_shows_its_loss():
    lazy = sp.compress(field((9, 40)), "d.sp", error_bound=0.5).to_dask()
    with pytest.raises(sp.UsageError, match="already stored within a bound"):
        sp.to_zarr(lazy, "twice", error_bound=0.25)
    sp.to_zarr(lazy, "twice", error_bound=0.25, allow_second_loss=True)
    sp.to_zarr(lazy, "exact")
    assert [zarr.open_array(store).attrs[BOUND] for store in ("twice", "exact")] == [pytest.approx(0.75), 0.5]


def test_what_lies_past_the_edge_is_the_fill_value():
    sp.to_zarr(field((5, 7)), "store", error_bound=0.1, chunks=(8, 8))
    (array := zarr.open_array("store")).resize((8, 8))
    assert np.isnan(array[5:]).all() and np.isnan(array[:, 7]).all()


def test_each_variable_has_its_own_bound_and_all_else_is_exact(device):
    dataset = weather()
    report = sp.to_zarr(
        dataset.chunk(time=4), "store", error_bound={"t": 0.1}, relative_error={"u": 0.01}, device=device
    )
    assert report.codec == "bitpack+grid+zstd" and not dataset.t.attrs and not dataset.t.encoding
    for found in (xr.open_zarr("store"), sp.from_zarr("store"), xr.open_dataset("store", engine="shardpress")):
        assert (found.t.attrs, found.u.attrs) == ({BOUND: 0.1}, {"shardpress_relative_error": 0.01})
        assert_within(found.t, dataset.t, 0.1)
        assert_within(found.u, dataset.u, 0.01 * abs(dataset.u.values))
        xr.testing.assert_identical(found.drop_vars(["t", "u"]), dataset.drop_vars(["t", "u"]))
    assert {codec_of("store", name) for name in ("n", "x", "time")} == {"bytes"}


def test_a_codec_for_numbers_leaves_other_variables_to_the_default():
    dataset = weather().assign(z=("time", np.arange(6) * 1j))
    assert sp.to_zarr(dataset, "store", codec="cascaded", level=2).codec == "cascaded+zstd"
    xr.testing.assert_identical(xr.open_zarr("store"), dataset)


@pytest.mark.parametrize(
    ("encoding", "options"),
    [
        ({"_FillValue": 281.0}, {}),
        ({"_FillValue": 300.125}, {"fill_value": FILL}),
        ({"missing_value": 300.125, "fill_value": 5.0}, {}),
        ({"dtype": "i2", "scale_factor": 0.3, "add_offset": 280.0, "_FillValue": -5}, {}),
        ({"dtype": "f2"}, {}),
    ],
)
def test_an_encoding_adds_no_loss_and_masks_stay(encoding, options):
    dataset = weather(steps=8)[["t"]]
    dataset["t"] = dataset.t.where(dataset.x > 0.3)
    dataset.t.encoding = encoding
    sp.to_zarr(dataset.isel(time=slice(5)), "store", error_bound=0.04, **options)
    dataset.t.encoding = {"_FillValue": -4.5}
    sp.to_zarr(dataset.isel(time=slice(5, None)), "store", append_dim="time", error_bound=0.04)
    assert_within(xr.open_zarr("store").t, dataset.t, 0.04)


def test_an_append_gives_a_new_variable_its_bound_and_keeps_the_others():
    sp.to_zarr(weather(), "store", error_bound={"t": 0.1})
    later = weather(6).assign(height=(("y", "x"), field((20, 30))))
    report = sp.to_zarr(later, "store", append_dim="time", error_bound=0.2)
    assert report.warnings == ["the variable 'u' is stored exactly, and stays so"]
    found = xr.open_zarr("store")
    assert (found.t.attrs, found.u.attrs, found.height.attrs) == ({BOUND: 0.1}, {}, {BOUND: 0.2})
    assert_within(found.t[6:], later.t, 0.1)
    assert_within(found.height, later.height, 0.2)


def test_a_second_loss_is_refused_or_else_recorded():
    sp.to_zarr(weather(), "first", error_bound={"t": 0.1})
    once = xr.open_zarr("first")
    for source, store, options in [
        (once, "second", {"error_bound": {"t": 0.2}}),
        (sp.from_zarr("first", path="t"), "second", {"error_bound": 0.2}),
        (once, "first", {"append_dim": "time"}),
        (once[["t"]], "first", {"region": "auto"}),
    ]:
        with pytest.raises(sp.UsageError, match="allow_second_loss"):
            sp.to_zarr(source, store, **options)
    with pytest.raises(sp.UsageError, match="a region cannot change"):
        sp.to_zarr(once[["t"]], "first", region="auto", allow_second_loss=True)

    sp.to_zarr(once, "exact")
    xr.testing.assert_identical(xr.open_zarr("exact"), once)
    sp.to_zarr(once, "second", error_bound={"t": 0.2}, allow_second_loss=True)
    sp.to_zarr(once, "first", append_dim="time", allow_second_loss=True)
    sp.to_zarr(weather(), "mixed")
    sp.to_zarr(once, "mixed", append_dim="time")
    found = [xr.open_zarr(store).t.attrs[BOUND] for store in ("second", "first", "mixed")]
    assert found == pytest.approx([0.3, 0.2, 0.1])


def test_our_readers_show_the_bound_of_a_store_that_stock_xarray_wrote():
    serializer = {"name": "shardpress.grid", "configuration": {"error_bound": 0.1}}
    weather().to_zarr("store", encoding={"t": {"serializer": serializer}}, consolidated=False)
    for found in (sp.from_zarr("store"), xr.open_dataset("store", engine="shardpress")):
        assert (found.t.attrs, found.u.attrs) == ({BOUND: 0.1}, {})
        assert_within(found.t, weather().t, 0.1)
    with pytest.raises(sp.UsageError, match="allow_second_loss"):
        sp.to_zarr(sp.from_zarr("store", path="t"), "second", error_bound=0.1)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.ones(4, "i4"), {"error_bound": 1}, "not to int32"),
        (np.ones(4, "c8"), {"codec": "ans"}, "not for complex64"),
        (np.ones(4), {"error_bound": 1, "codec": "zstd"}, "always exact"),
        (np.ones(4), {"error_bound": {"t": 1}}, "one number"),
        (np.ones(4), {"error_bound": 1, "range_error": 0.1}, "not both"),
        (np.ones(4), {"fill_value": 1}, "with an error bound"),
        (np.ones(4), {"error_bound": 1, "chunks": (1 << 20,)}, "at most 4"),
        (np.ones(4), {"error_bound": 1, "codec": sp.get_codec("grid", error_bound=2)}, "of its own"),
        (np.ones(4), {"codec": sp.get_codec("bitpack", dtype="i4")}, "leave that out"),
        (weather(), {"error_bound": {"T": 1}}, "no variable 'T'"),
        (weather(), {"error_bound": {"x": 1}}, "is a coordinate"),
    ],
)
def test_bad_options_store_nothing(source, options, message, tmp_path):
    with pytest.raises(sp.UsageError, match=message):
        sp.to_zarr(source, "store", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        ("f4", {"error_bound": 0.01}, "keeps its stored error_bound=0.1"),
        ("f4", {"relative_error": 0.5}, "does not ensure"),
        ("f4", {"error_bound": 0.1, "fill_value": 7}, "stored fill value"),
        ("f8", {}, "cast it first"),
    ],
)
def test_an_append_that_the_stored_bound_cannot_serve_is_refused(dtype, options, message):
    dataset = weather()[["t"]]
    sp.to_zarr(dataset.t.values, "array", codec=sp.get_codec("grid", error_bound=0.1))
    sp.to_zarr(dataset, "group", error_bound=0.1)
    for source, store, axis in [(dataset.t.values, "array", 0), (dataset, "group", "time")]:
        with pytest.raises(sp.UsageError, match=message):
            sp.to_zarr(source.astype(dtype), store, append_dim=axis, **options)
