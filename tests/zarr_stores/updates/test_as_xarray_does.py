"""Appends and regions of datasets, against xarray's own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import shardpress as sp
from shardpress.formats.zarr import shapes

xarray = pytest.importorskip("xarray")
from tests.zarr_stores.updates.datasets import QUIET, assert_stored_alike, climate, opened, small  # noqa: E402

pytestmark = QUIET


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(shapes, "MIN_PART_NBYTES", 1)


def first_write(dataset, rng, group):
    """Make the same store twice, in one of the ways that stores are made."""
    chunks = {"time": int(rng.integers(2, 6)), "x": int(rng.integers(4, 12))}
    if (way := rng.integers(4)) < 2:
        shards = {name: 2 * length for name, length in chunks.items()} if way else False
        sp.to_zarr(dataset, "ours", path=group, chunks=chunks, shards=shards, device="cpu")
    else:
        dataset.chunk(chunks).to_zarr("ours", group=group, zarr_format=int(way))
    shutil.copytree("ours", "theirs")


def in_any_form(dataset, rng):
    dataset = dataset.drop_encoding().transpose(*rng.permutation(list(dataset.dims)).tolist())
    return dataset.chunk({name: int(rng.integers(2, 9)) for name in dataset.dims}) if rng.integers(2) else dataset


@pytest.mark.parametrize("seed", range(6))
def test_random_appends(seed):
    rng = np.random.default_rng(seed)
    group, dimension = [None, "run/one"][seed % 2], "x" if seed % 3 == 2 else "time"
    first, second, last = sorted(rng.choice(range(1, climate(0).sizes[dimension]), 3, replace=False).tolist())
    first_write(climate(0).isel({dimension: slice(first)}), rng, group)
    for number, part in enumerate([slice(first, second), slice(second, last)], 1):
        added = climate(number).isel({dimension: part}).assign({f"new {number}": ("y", [1.5, number])})
        sp.to_zarr(in_any_form(added, rng), "ours", path=group, append_dim=dimension, device="cpu")
        added.attrs = opened("theirs", group=group).attrs | added.attrs  # xarray would drop the stored ones
        added.drop_encoding().to_zarr("theirs", group=group, append_dim=dimension)
    assert_stored_alike("ours", "theirs", group=group)


@pytest.mark.parametrize("seed", range(6))
def test_random_regions(seed):
    rng, group = np.random.default_rng(seed), [None, "run/one"][seed % 2]
    first_write(climate(0), rng, group)
    documents = {path: path.read_bytes() for path in Path("ours").rglob("*.json")}
    time, x = (slice(*sorted(rng.choice(length + 1, 2, replace=False).tolist())) for length in (23, 11))
    region = ["auto", {"time": time, "x": x}, {"time": "auto", "x": slice(x.start - 11, x.stop)}][seed % 3]
    part = climate(1).drop_vars("version").isel(time=time, x=x)
    sp.to_zarr(in_any_form(part, rng), "ours", path=group, region=region, device="cpu")
    part.drop_encoding().to_zarr("theirs", group=group, region=region)
    assert_stored_alike("ours", "theirs", group=group)
    assert documents == {path: path.read_bytes() for path in Path("ours").rglob("*.json")}


def test_each_device_appends_and_writes_regions(device):
    whole = climate(0)[["wind", "packed", "turned"]]
    sp.to_zarr(whole.isel(time=slice(5)), "a", chunks={"time": 3}, shards={"time": 6}, device=device)
    report = sp.to_zarr(whole.isel(time=slice(5, None)).chunk(time=7), "a", append_dim="time", device=device)
    assert (report.entries, report.codec, report.warnings) == (4, "zstd", [])
    sp.to_zarr(-whole[["wind"]].isel(time=slice(4, 14), x=slice(2, 5)), "a", region="auto", device=device)
    whole["wind"].data[4:14, 2:5] *= -1
    whole.to_zarr("theirs")
    assert_stored_alike("a", "theirs")


@pytest.mark.gpu
@pytest.mark.parametrize("is_lazy", [False, True])
def test_variables_on_the_gpu(is_lazy):
    import cupy

    def on_gpu(dataset):
        dataset = dataset.assign(v=(("t", "x"), cupy.asarray(dataset["v"].data)))
        return dataset.chunk(t=4) if is_lazy else dataset

    sp.to_zarr(small(0, 5), "a", chunks={"t": 3})
    sp.to_zarr(on_gpu(small(5, 14)), "a", append_dim="t")
    sp.to_zarr(on_gpu(-small(4, 8)[["v"]]), "a", region="auto")
    expected = small(0, 14)
    expected["v"].data[4:8] *= -1
    xarray.testing.assert_identical(opened("a"), expected)


def test_a_store_may_start_empty_and_take_its_own_values():
    sp.to_zarr(small(0, 0), "a", chunks={"t": 4}, device="cpu")
    sp.to_zarr(small(0, 3), "a", append_dim="t", device="cpu")
    sp.to_zarr(small(3, 3), "a", append_dim="t", device="cpu")
    sp.to_zarr(sp.from_zarr("a"), "a", append_dim="t", device="cpu")
    xarray.testing.assert_identical(opened("a"), xarray.concat([small(0, 3)] * 2, "t", data_vars="minimal"))


def test_an_append_consolidates_a_store_and_takes_attrs_and_data_arrays():
    small(0, 2)["v"].to_zarr("a", consolidated=False)
    sp.to_zarr(small(2, 5)["v"], "a", append_dim="t", attrs={"by": "us"}, device="cpu")
    xarray.testing.assert_identical(opened("a"), small(0, 5)[["v"]].drop_attrs().assign_attrs(by="us"))


def test_an_append_keeps_the_attributes_and_coordinates_that_it_lacks():
    first = small(0, 2).assign_coords(depth=("z", [5])).assign_attrs(title="run")
    sp.to_zarr(first, "a", device="cpu")
    sp.to_zarr(small(2, 3, 1).assign_coords(band=("b", [7])), "a", append_dim="t", device="cpu")
    expected = small(0, 3, 1).assign_coords(depth=("z", [5]), band=("b", [7])).assign_attrs(title="run")
    xarray.testing.assert_identical(opened("a"), expected)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_an_append_never_gives_the_stored_items_other_labels(is_lazy):
    def append(dataset):
        sp.to_zarr(dataset.chunk() if is_lazy else dataset, "a", append_dim="t", device="cpu")

    labels = {"x": [1, 2, 3], "lat": ("x", [0.5, np.nan, 2]), "site": ("x", np.array(list("abc"), object)), "level": 2}
    sp.to_zarr(small(0, 2).assign_coords(labels), "a", device="cpu")
    more = small(2, 4).assign_coords(labels)
    for name, other in {
        "x": [3, 2, 1],
        "lat": ("x", [0.5, 1, 2]),
        "site": ("x", more.site.data * 2),
        "level": 9,
    }.items():
        with pytest.raises(sp.UsageError, match=f"coordinate '{name}' differs"):
            append(more.assign_coords({name: other}))
    append(more)
    append(small(4, 5))
    xarray.testing.assert_identical(opened("a"), small(0, 5).assign_coords(labels))


@pytest.mark.parametrize(("length", "use_cftime"), [(0, False), (1, False), (1, True)])
def test_a_store_that_starts_with_one_time_takes_later_ones(length, use_cftime):
    calendar = "noleap" if use_cftime else "standard"
    times = xarray.date_range("2001-02-03", periods=3, freq="90min", calendar=calendar, use_cftime=use_cftime)
    whole = xarray.Dataset({"v": ("time", [1, 2, 3])}, {"time": times})
    sp.to_zarr(whole.isel(time=slice(length)), "a", device="cpu")
    sp.to_zarr(whole.isel(time=slice(length, None)), "a", append_dim="time", device="cpu")
    xarray.testing.assert_identical(opened("a"), whole)


def test_options_that_a_stored_variable_does_not_have_are_reported():
    options = {"chunks": {"t": 2}, "shards": {"t": 4}, "device": "cpu"}
    sp.to_zarr(small(0, 3), "a", **options)
    assert not sp.to_zarr(small(3, 4), "a", append_dim="t", **options).warnings
    warnings = sp.to_zarr(small(4, 5), "a", append_dim="t", **options | {"chunks": {"t": 1}}).warnings
    assert "the variable 'v' keeps its stored chunks, which are (2, 3)" in warnings


def test_the_mark_follows_an_append():
    sp.to_zarr(small(0, 3), "a", chunks={"t": 2}, device="cpu")
    sp.to_zarr(small(3, 7).assign(new=("x", [0, 0, 0])), "a", append_dim="t", device="cpu")
    assert json.loads(Path("a/v/shardpress-whole.json").read_text()) == {"shape": [7, 3], "shards": [2, 3]}
    for key in ("new/c/0", "v/c/3/0"):
        Path("a", key).unlink()
        with pytest.raises(sp.DamageError, match=key):
            sp.from_zarr("a")[key.split("/")[0]].compute()
    with pytest.raises(sp.DamageError, match="v/c/3/0"):
        sp.to_zarr(small(7, 9), "a", append_dim="t", device="cpu")
    sp.to_zarr(small(6, 7)[["v"]], "a", region="auto", device="cpu")
    assert np.array_equal(sp.from_zarr("a")["v"], small(0, 7)["v"])


def test_a_mark_is_not_renewed_over_the_gaps_of_another_writer():
    sp.to_zarr(small(0, 2), "a", chunks={"t": 2}, device="cpu")
    small(2, 4).assign(v=lambda own: own["v"] * np.nan).to_zarr("a", append_dim="t")
    sp.to_zarr(small(4, 6), "a", append_dim="t", device="cpu")
    assert not Path("a/v/c/1/0").exists() and np.isnan(sp.from_zarr("a")["v"]).sum() == 6


@pytest.mark.filterwarnings("ignore:Times can't be serialized", "ignore:saving variable None")
def test_what_cannot_be_stored_is_refused_and_changes_nothing():
    whole = climate(0, days=6).drop_vars(["is_wet", "turned"])
    sp.to_zarr(whole.isel(time=slice(3)), "a", device="cpu")
    before = {path: path.read_bytes() for path in Path("a").rglob("*") if path.is_file()}
    more, append = whole.isel(time=slice(3, None)).drop_encoding(), {"append_dim": "time"}
    part, minute = whole[["wind", "packed"]].isel(time=slice(2)).drop_vars("height"), np.timedelta64(1, "m")
    for dataset, options, cause in [
        (more.assign(packed=more["packed"] + 1000), append, "'packed' .* cannot hold .* the store's"),
        (more.assign(packed=more["packed"] + 1000).chunk(), append, "'packed' .* cannot hold"),
        (more.assign(seen=more["seen"] + minute), append, "stored in 'hours since .* need 'minutes"),
        (more.assign(seen=more["seen"] + minute).chunk(), append, "need 'minutes"),
        (more.assign(seen=("time", [1, 2, 3], {"units": "days since 1900-01-01"})), append, "stored in 'hours"),
        (more.assign(mask=("x", whole["time"].data[:1].repeat(11))), append, "not stored as times"),
        (more.assign(wind=more["wind"].assign_attrs(units="knots")), append, "'knots' where the store has 'm/s'"),
        (more.assign(wind=more["wind"].assign_attrs(scale_factor=2)), append, "scale_factor=2 where"),
        (part.assign(wind=part["wind"].assign_attrs(missing_value=-9)), {"region": "auto"}, "missing_value=-9 where"),
        (more.assign(mask=more["mask"] + 0.5), append, "'mask' .* cannot hold"),
        (more.assign(code=("time", ["long text"] * 3)), append, "Mismatched dtypes"),
        (more.assign(code=("time", np.array(["long text"] * 3, object))), append, "cannot hold"),
        (more.drop_vars("wind"), append, "'wind' with 3"),
        (more.assign(other=more["wind"]), append, "'other' with 3"),
        (more.isel(x=slice(4)), append, "different dimension sizes"),
        (more, {"append_dim": "y"}, "dimension of both"),
        (more, append | {"overwrite": True}, "cannot be given together"),
        (more, append | {"region": "auto"}, "cannot be given together"),
        (part, {"region": "auto", "attrs": {"a": 1}}, "no attrs"),
        (part, {"region": (slice(2),)}, "map some of the dimensions"),
        (part, {"region": {"time": slice(2)}}, r"drop_vars\(\['x'\]\)"),
        (part.drop_vars("x"), {"region": {"time": slice(0, 4, 2)}}, "without a step"),
        (part.drop_vars("x"), {"region": {"time": slice(2, 4)}}, "different dimension sizes"),
        (part.rename(wind="gust"), {"region": "auto"}, "no variable 'gust'"),
        (part.isel(x=[0, 2]), {"region": "auto"}, "do not follow"),
        (more[["wind"]], {"region": "auto"}, "lacks the value 2001-02-06"),
        (np.ones(3), {"append_dim": 0}, "is a group"),
        (more, append | {"path": "wind"}, "is an array"),
    ]:
        with pytest.raises(sp.UsageError, match=cause):
            sp.to_zarr(dataset, "a", device="cpu", **options)
    with pytest.raises(sp.StorageError, match="holds no Zarr"):
        sp.to_zarr(more, "a", path="b", device="cpu", **append)
    assert before == {path: path.read_bytes() for path in Path("a").rglob("*") if path.is_file()}


@pytest.mark.parametrize("blocks", [None, {"time": 5, "x": 7}])
def test_xarray_copies_a_store_that_has_our_default_chunks(monkeypatch, blocks):
    monkeypatch.setattr(shapes, "CHUNK_NBYTES", 200)
    dataset = climate(0).chunk(blocks) if blocks else climate(0)
    sp.to_zarr(dataset, "ours", device="cpu")
    assert zarr.open_array("ours/wind").nchunks > 4
    xarray.open_zarr("ours").to_zarr("copy")
    xarray.testing.assert_identical(opened("copy"), opened("ours"))


def test_a_dataset_has_shards_if_they_are_asked_for(monkeypatch):
    monkeypatch.setattr(shapes, "MIN_PART_NBYTES", 1000)
    sp.to_zarr(small(0, 4), "a", chunks={"t": 1}, shards=True, device="cpu")
    assert zarr.open_array("a/v").shards == (4, 3)


@pytest.mark.parametrize(("mib", "longest", "expected"), [(100, 4, 1), (300, 4, 2), (9000, 8, 4), (9000, 0, 1)])
def test_a_large_array_without_shards_has_long_chunks(mib, longest, expected):
    assert shapes.lone_chunk_nbytes(mib << 20, longest << 20) == expected << 20
