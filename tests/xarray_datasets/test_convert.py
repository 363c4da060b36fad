"""Converting files, and checking the result against them."""

import json
import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import shardpress as sp
from tests.support import files
from tests.support.processes import COMMAND
from tests.xarray_datasets.datasets import BOUND, FILL, PACKING, assert_within, climate, ours, range_of, stock, written

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
DEFLATED = {"zlib": True, "shuffle": True, "chunksizes": (2, 20, 25)}


def read(path, **options):
    return stock(path, **options) if path.endswith(".zarr") else ours(path, **options)


@pytest.fixture(params=["out.sp", "out.zarr"])
def out(request):
    if request.param.endswith(".zarr"):
        pytest.importorskip("zarr")
    return request.param


def test_it_is_exact_without_bounds(out, room, device):
    source = climate().assign(name=("lon", [f"station {n}" for n in range(50)]), flag=("lon", np.arange(50) > 9))
    report = sp.convert(written(source, encoding={"u": DEFLATED, "sst": PACKING}), out, device=device)
    xr.testing.assert_identical(read(out), stock("in.nc"))
    xr.testing.assert_equal(read(out, decode_cf=False), stock("in.nc", decode_cf=False))
    assert not report.lossy and not any(own.largest_error for own in report.variables)
    assert sp.verify(out, against="in.nc", device=device).compared == report.entries == len(source.variables)


@pytest.mark.parametrize("sst", [{"_FillValue": FILL}, PACKING])
@pytest.mark.long
def test_it_reports_what_it_has_measured(out, sst, room, device):
    source = stock(written(climate(days=60), encoding={"u": DEFLATED, "sst": sst}))
    sp.convert("in.nc", out, device=device)
    report = sp.convert("in.nc", out, error_bound={"u": 0.5}, range_error={"sst": 1e-3}, overwrite=True, device=device)
    assert_within(read(out), source, {"u": 0.5, "sst": 1e-3 * range_of(source.sst)})
    variables = {own.name: own for own in report.variables}
    for name in ("u", "sst", "p"):
        assert variables[name].largest_error == abs(read(out)[name].astype("f8") - source[name]).max()
        assert variables[name].error_bound == read(out)[name].attrs.get(BOUND)
    assert variables["u"].ratio > 4 > variables["p"].ratio > 1
    assert sum(own.stored_size for own in report.variables) == pytest.approx(report.stored_size, rel=0.1)
    assert sp.verify(out, against="in.nc", device=device).lossy


def test_no_group_is_dropped(out, device):
    data = climate()
    tree = xr.DataTree.from_dict({"/": data, "/a/b": data[["u"]] * 2, "/a/b/c/empty": xr.Dataset(attrs={"k": 1})})
    sp.convert(written(tree), out, error_bound={"a/b/u": 0.5}, device=device)
    result = xr.open_datatree(out, engine="zarr" if out.endswith(".zarr") else "shardpress")
    assert set(result.groups) == set(tree.groups) and result["a/b/c/empty"].attrs == {"k": 1}
    xr.testing.assert_identical(result.to_dataset(), data)
    assert_within(result["a/b"].to_dataset(), tree["a/b"].to_dataset(), {"u": 0.5})


def test_other_kinds_of_input():
    values = climate().u.values
    with h5py.File("plain.h5", "w") as file:
        file["deep/u"], file["big"], file["note"] = values, values.astype(">f4"), "text"
        file["records"] = np.array([(1, 2.5)] * 3, [("a", "i1"), ("b", "f8")])
    sp.convert("plain.h5", "plain.sp", error_bound=0.5)
    assert 0 < abs(ours("plain.sp", group="deep").u - values).max() <= 0.5 and ours("plain.sp").note == "text"
    np.save("u.npy", np.asfortranarray(values))
    sp.convert("u.npy", "npy.sp", error_bound={"u": 0.5})
    assert 0 < abs(ours("npy.sp").u - values).max() <= 0.5
    sp.compress({"a": values, "b": values[0]}, "dict.sp", error_bound={"b": 0.25})
    sp.convert("dict.sp", "labelled.sp", error_bound={"a": 0.5})
    assert [own.attrs[BOUND] for own in ours("labelled.sp").values()] == [0.5, 0.25]
    with pytest.raises(sp.UsageError, match="more than a dict of arrays"):
        sp.convert(sp.compress({"a": values, "step": 1}, "nested.sp").location, "new.sp")
    pytest.importorskip("zarr")
    sp.to_zarr(values, "lone.zarr")
    sp.convert("lone.zarr", "lone.sp")
    np.testing.assert_array_equal(ours("lone.sp").lone, values)
    climate().to_zarr("in.zarr", zarr_format=2)
    sp.convert("in.zarr", "first.sp")
    sp.convert("first.sp", "second.zarr")
    xr.testing.assert_identical(stock("second.zarr"), climate())
    sp.compress(climate(), "direct.sp")
    sp.convert("direct.sp", "direct.zarr", error_bound={"sst": 0.5})
    assert_within(stock("direct.zarr"), climate(), {"sst": 0.5})


def test_classic_netcdf_names_the_package_that_it_needs(monkeypatch):
    monkeypatch.setattr("shardpress.integrations.xarray.classic_netcdf.is_installed", lambda name: False)
    Path("in.nc").write_bytes(b"CDF\x01" + bytes(28))
    with pytest.raises(sp.UsageError, match="needs the package netCDF4"):
        sp.convert("in.nc", "out.sp")


def test_classic_netcdf(out):
    pytest.importorskip("netCDF4")
    source = climate().assign(name=("lon", [f"station {n}" for n in range(50)]))
    source.to_netcdf("in.nc", format="NETCDF3_CLASSIC", unlimited_dims=["time"])
    sp.convert("in.nc", out, error_bound={"sst": 0.5})
    assert_within(read(out), xr.load_dataset("in.nc"), {"sst": 0.5})


def test_inputs_are_joined_by_their_coordinates(out, room, device):
    """Each file counts its times from its own start, and has its own packing."""
    for name, start, offset in (("b.nc", "2020-01-01", 280.0), ("a.nc", "2020-01-07", 290.005)):
        part = climate(start, seed=int(offset)).assign_attrs(history=name)
        written(part, name, encoding={"sst": PACKING | {"add_offset": offset}})
    sp.convert("*.nc", out, error_bound={"u": 0.5}, device=device)
    expected = xr.concat([stock("b.nc"), stock("a.nc")], "time", data_vars="minimal", coords="minimal", compat="equals")
    result = read(out)
    assert json.loads(result.attrs.pop("shardpress_attrs_by_input")) == {"history": {"a.nc": "a.nc", "b.nc": "b.nc"}}
    assert_within(result, expected.assign_attrs(history="a.nc"), {"u": 0.5})
    assert sp.verify(out, against=["b.nc", "a.nc"], device=device).ok


def test_integers_with_different_fill_values_stay_exact(out):
    for number, start in enumerate(("2020-01-01", "2020-01-07")):
        written(climate(start), f"{number}.nc", encoding={"count": {"_FillValue": -1 - number}})
    sp.convert("*.nc", out, error_bound=3)
    np.testing.assert_array_equal(read(out)["count"], np.concatenate([climate()["count"]] * 2))


def test_files_by_variable_by_tile_and_with_groups():
    data = climate()[["u", "p"]]
    for name in data:
        for number, part in enumerate((slice(0, 20), slice(20, None))):
            written(data[[name]].isel(lat=part), f"{name}{number}.nc")
    sp.convert("*.nc", "tiles.sp")
    xr.testing.assert_identical(ours("tiles.sp"), data)
    for number in (0, 1):
        part = data.isel(time=slice(3 * number, 3 * number + 3))
        written(xr.DataTree.from_dict({"/": part[["u"]], "/g": part[["p"]]}), f"tree{1 - number}.h5")
    sp.convert("*.h5", "trees.sp")
    xr.testing.assert_equal(xr.open_datatree("trees.sp", engine="shardpress")["g"].p, data.p)


def test_inputs_without_coordinates_are_joined_in_order():
    data = climate()[["u"]]
    for number in (0, 1):
        written(data.isel(time=[number]).drop_vars("time"), f"bare{number}.nc")
        written(data.isel(time=number), f"lone{number}.nc")
    for pattern in ("bare*.nc", "lone*.nc"):
        with pytest.raises(sp.UsageError, match=r"different values for .* --concat-dim"):
            sp.convert(pattern, "out.sp")
        sp.convert(pattern, f"{pattern[:4]}.sp", concat_dim="time")
        np.testing.assert_array_equal(ours(f"{pattern[:4]}.sp").u, data.u[:2])
        assert ours(f"{pattern[:4]}.sp").height.ndim == 2
        assert sp.verify(f"{pattern[:4]}.sp", against=pattern, concat_dim="time").ok


@pytest.mark.parametrize(
    ("start", "change", "message"),
    [
        ("2020-01-01", lambda own: own.assign(u=own.u.copy(data=own.u.data + 1)), "different values for 'u'"),
        ("2020-01-04", lambda own: own, "'time' overlaps"),
        ("2020-01-06", lambda own: own, "overlap in 'time'"),
        ("2020-01-07", lambda own: own.drop_vars("p"), "lack a variable"),
        ("2020-01-07", lambda own: own.assign_coords(lon=own.lon + 1), "cannot join"),
        ("2020-01-07", lambda own: own.assign(level=2.0), "different values for 'level'"),
        ("2020-01-07", lambda own: own.assign(u=own.u.assign_attrs(units="knots")), "units of 'u' differ"),
        ("2020-01-07", lambda own: own.assign(p=own.p.isel(time=0, drop=True)), "dimensions of 'p' differ"),
    ],
)
def test_conflicts_are_refused(start, change, message):
    written(climate(), "a.nc"), written(change(climate(start)), "b.nc")
    with pytest.raises(sp.UsageError, match=message):
        sp.convert(["a.nc", "b.nc"], "out.sp")
    assert not os.path.exists("out.sp")


def test_wrong_calls(out):
    sp.convert(written(climate()), out, error_bound={"u": 0.5})
    with open("text.nc", "w") as file:
        file.write("no netCDF")
    for source, dest, options, message in [
        ("absent.nc", "new.sp", {}, "does not exist"),
        ("*.h5", "new.sp", {}, "matches nothing"),
        ("text.nc", "new.sp", {}, "text.nc"),
        (".", "../new.sp", {}, "name its files"),
        (["in.nc", "./in.nc"], "new.sp", {}, "given twice"),
        ("in.nc", "new.nc", {}, "xarray writes netCDF"),
        ("in.nc", "new.sp", {"concat_dim": "x"}, "no dimension or variable 'x'"),
        ("in.nc", "new.sp", {"drop_variables": "x"}, "no variable 'x'"),
        ("in.nc", out, {}, "overwrite(?!.*--append)"),
        (out, out, {"overwrite": True}, "would replace or change the input"),
        (out, "new.sp", {"error_bound": 1}, "already stored within a bound"),
    ]:
        with pytest.raises(sp.ShardpressError, match=message):
            sp.convert(source, dest, **options)
    report = sp.convert(out, "new.sp", error_bound={"u": 0.25}, allow_second_loss=True, drop_variables="p")
    assert_within(ours("new.sp"), climate().drop_vars("p"), {"u": 0.75})
    assert next(own for own in report.variables if own.name == "u").largest_error <= 0.25


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("u", 99, r"the source has 99.0 and what is stored \S+, but its bound is 0.5$"),
        ("u", np.nan, "the source has nan .* must be exact"),
        ("u", np.inf, "the source has inf .* must be exact"),
        ("sst", FILL, "the source has -999.0 .* must be exact"),
        ("p", 1e5, "must be exact"),
        ("count", 99, "the source has 99 .* must be exact"),
    ],
)
def test_verify_names_the_variable_and_the_index(name, value, problem, out, room, device):
    sp.convert(written(climate()), out, error_bound={"u": 0.5, "sst": 0.5}, device=device)
    with h5py.File("in.nc", "r+") as file:
        file[name][5, 30, 7] = value
    with pytest.raises(sp.DamageError, match=f"does not match its sources in '{name}'") as raised:
        sp.verify(out, against="in.nc", device=device)
    [difference] = raised.value.report.differences
    with pytest.raises(ValueError, match=rf"^at \[5, 30, 7\], .*{problem}"):
        raise ValueError(difference.problem)


def test_verify_takes_what_compress_stored():
    source = stock(written(climate().assign(flag=("lon", np.arange(50) > 9)), encoding={"sst": PACKING}))
    sp.compress(source, "out.sp", error_bound=0.5)
    assert sp.verify("out.sp", against="in.nc").ok and sp.verify("out.sp", against=source).ok
    assert "'u'" in sp.verify("out.sp", against=source.drop_vars("u")).warnings[0]
    for other, problem in ((source.assign(more=1), "it is not stored"), (source.isel(time=[0]), "its shape is")):
        with pytest.raises(sp.DamageError) as raised:
            sp.verify("out.sp", against=other)
        assert raised.value.report.differences[0].problem.startswith(problem)


def with_fill_values(present, declared):
    values = climate().u.values
    for index, value in enumerate(present):
        values[index, :2] = value
    with h5py.File("in.h5", "w") as file:
        file["v"], names = climate().u.values, ("_FillValue", "missing_value")
        file.create_dataset("u", data=values).attrs.update(dict(zip(names, np.float32(declared), strict=True)))
    return values


@pytest.mark.filterwarnings("ignore:variable 'u' has multiple fill values")
@pytest.mark.parametrize(
    ("present", "declared"),
    [([1e20, FILL],) * 2, ([-9999, FILL],) * 2, ([-777, FILL],) * 2, ([-555], [-777, -555]), ([3, FILL],) * 2],
)
def test_two_fill_values(present, declared, out, room, device):
    values = with_fill_values(present, declared)
    report = sp.convert("in.h5", out, range_error={"u": 1e-3}, device=device)
    assert 0 < next(own for own in report.variables if own.name == "u").error_bound < 0.1
    for value in np.float32(declared):
        np.testing.assert_array_equal(read(out, mask_and_scale=False).u == value, values == value)


def test_two_fill_values_among_the_data_take_no_bound():
    with_fill_values([3], [3, 4])
    with pytest.raises(sp.UsageError, match="has the fill values 3 and 4"):
        sp.convert("in.h5", "out.sp", range_error={"u": 1e-3})
    report = sp.convert("in.h5", "out.sp", range_error=1e-3)
    assert [own.name for own in report.variables if own.error_bound] == [
        "v"
    ] and "so it stays exact" in report.warnings[0]


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize(("records", "names"), [(5, "a"), (None, "a"), (None, "ab")])
def test_a_classic_file_that_is_cut_short_is_refused(format, records, names):
    with pytest.importorskip("netCDF4").Dataset("in.nc", "w", format=format) as file:
        file.createDimension("time", records), file.createDimension("x", 3)
        file.title, file.steps = "cut", np.int16([1, 2, 3])
        for name in names:
            file.createVariable(name, "i2", ("time", "x"))[:5] = np.ones((5, 3))
    sp.convert("in.nc", "whole.sp")
    for size in (os.path.getsize("in.nc") - 3, 50):  # the last two bytes may be padding
        os.truncate("in.nc", size)
        with pytest.raises(sp.DamageError, match="cut short"):
            sp.convert("in.nc", "cut.sp")
        with pytest.raises(sp.DamageError, match="cut short"):
            ours("in.nc")


def test_the_groups_of_a_store_are_replaced_together(monkeypatch):
    pytest.importorskip("zarr")
    data = climate()[["u"]]
    sp.convert(written(xr.DataTree.from_dict({"/": data, "/old": data}), "old.nc"), "out.zarr")
    written(xr.DataTree.from_dict({"/": data + 1, "/new": data}), "new.nc")
    with h5py.File("new.nc", "r+") as file:
        file["new"].create_dataset("a\\b", data=[1])
    with pytest.raises(sp.UsageError, match="cannot be the name"):
        sp.convert("new.nc", "out.zarr", overwrite=True)
    assert sp.verify("out.zarr", against="old.nc").ok
    sp.convert("new.nc", "out.zarr", overwrite=True, drop_variables="a\\b")
    assert set(xr.open_datatree("out.zarr", engine="zarr").groups) == {"/", "/new"}
    assert not os.path.exists("out.zarr/old")


def test_inputs_are_ordered_by_times_beside_their_index():
    data = climate()[["u"]]
    for number, name in enumerate("cab"):
        part = data.isel(time=[number]).rename(time="step")
        written(part.assign_coords(centre=("step", part.step.values), step=[0.0]), f"{name}.nc")
    sp.convert("*.nc", "out.sp")
    np.testing.assert_array_equal(ours().u, data.u[:3])
    assert sp.verify("out.sp", against="*.nc").ok


def test_reports_of_different_lengths_say_what_to_do():
    for name, length in {"a.nc": 2, "b.nc": 3}.items():
        written(xr.Dataset({"t": ("report", np.ones(length))}), name)
    with pytest.raises(sp.UsageError, match="--concat-dim report"):
        sp.convert("*.nc", "out.sp")
    written(xr.Dataset({"t": ("report", np.ones(4)), "snow": ("report", np.ones(4))}), "c.nc")
    with pytest.raises(sp.UsageError, match="only some of them have 'snow'; --drop-variable"):
        sp.convert("*.nc", "out.sp", concat_dim="report")
    assert sp.convert("*.nc", "out.sp", concat_dim="report", drop_variables="snow").variables[0].shape == [9]


def test_compress_points_to_convert():
    with pytest.raises(sp.UsageError, match="shardpress convert"):
        sp.compress(written(climate()), "out.sp", error_bound=0.5)


@pytest.mark.long
def test_from_and_to_an_object_store(out, s3):
    s3.files.put(written(climate()), source := f"{s3.url}/in.nc")
    sp.convert(source, dest := f"{s3.url}/{out}", error_bound={"u": 0.5}, storage_options=s3.options)
    assert_within(ours(dest, storage_options=s3.options), climate(), {"u": 0.5})
    assert sp.verify(dest, against=source, storage_options=s3.options).ok


def test_on_a_cluster(out, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("shardpress.sources.xarray.objects.SMALL_NBYTES", 1000)
    source = stock(written(climate(), encoding={"sst": PACKING}))
    with distributed.Client(
        n_workers=2, processes=False, dashboard_address=None, host="127.0.0.1", protocol="tcp"
    ) as client:
        sp.convert("in.nc", out, range_error={"sst": 1e-3}, client=client, device="cpu")
        assert sp.verify(out, against="in.nc", client=client, device="cpu").ok
    assert_within(read(out), source, {"sst": 1e-3 * range_of(source.sst)})


def test_a_file_that_fits_into_memory_imports_no_dask_array():
    code = "import sys, shardpress as sp; sp.convert('in.nc', 'out.sp', range_error=0.01); print(*sys.modules)"
    written(climate())
    assert not {"dask.array", "distributed", "zarr"} & set(files.python("-c", code, cwd=".", check=True).stdout.split())


def shardpress(line, status=0):
    run = subprocess.run([*COMMAND, *line.split()], capture_output=True, timeout=120)
    assert run.returncode == status, run.stderr
    return (run.stderr if status == 2 else run.stdout).decode()


@pytest.mark.long
def test_the_command(device):
    written(climate().rename(p="p\x1b[2J"))
    line = f"convert in.nc -o out.sp --error-bound u=0.5 --range-error 1e-3 --device {device}"
    rows = {row.split()[0]: row.split() for row in shardpress(line).splitlines()}
    assert rows["u"][-2] == "0.5" and rows["count"][-2:] == ["exact", "0"] and "p\\x1b[2J" in rows
    assert "u: within 0.5\n" in shardpress("info out.sp") and "(6, 40, 50), within 0.5\n" in shardpress("ls out.sp")
    assert json.loads(shardpress(f"{line} --overwrite --json"))["variables"][0]["error_bound"] == 0.5
    assert "The sources match" in shardpress("verify out.sp --against in.nc")
    written(climate(seed=1), "other.nc")
    assert "Differs: count: at [0, 0, " in shardpress("verify out.sp --against other.nc", status=1)
    written(climate().assign(name=("lon", np.full(50, b"text"))), "named.nc")
    run = subprocess.run([*COMMAND, "convert", "named.nc", "-o", "named.zarr", "-q"], capture_output=True, timeout=120)
    assert run.stderr.decode().startswith("warning: Zarr has no standard type") and run.stderr.count(b"\n") == 1
    assert "takes a number or NAME=NUMBER" in shardpress(f"{line} --error-bound u", status=2)
    assert "given twice for 'u'" in shardpress(f"{line} --error-bound u=1", status=2)
