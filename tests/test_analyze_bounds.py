"""`shardpress analyze` on float variables: ratio against error."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import shardpress as sp
from shardpress import cli
from shardpress.operations.analyze import curves
from shardpress.operations.analyze.sample_groups import groups_of
from tests.zarr_stores.numbers.fields import FILL, field

xr = pytest.importorskip("xarray")
pytest.importorskip("h5netcdf")
pytest.importorskip("zarr")

VALUES = field((6, 30, 40))
HOSTILE = "<b>&\x1b[31m"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shardpress.operations.analyze.analysis.groups_of", lambda contents: [])  # the slow part


def weather():
    dims = ("time", "y", "x")
    variables = {"t": (dims, VALUES, {"units": "K"}), "flat": (("y", "x"), np.ones((30, 40))), "n": ("x", range(40))}
    return xr.Dataset(variables, {"x": np.linspace(0, 1, 40), "depth": (("y", "x"), VALUES[0])})


def analyzed(capsys, *words, device="cpu"):
    cli.run(["analyze", *words, "--device", device, "--json", "-q"])
    found = json.loads(capsys.readouterr().out)
    return {variable["name"]: variable for variable in found["variables"]}, found["warnings"]


@pytest.mark.parametrize("kind", ["netcdf", "classic", "zarr", "lone zarr", "npy", "fortran npy", "url"])
def test_every_kind_of_source_gives_the_bounds_and_their_errors(kind, capsys):
    source = "source.npy" if "npy" in kind else "memory://analyzed/source.npy" if kind == "url" else "source"
    if kind == "classic":
        pytest.importorskip("netCDF4")
        weather().to_netcdf(source, format="NETCDF3_CLASSIC")
    elif kind == "netcdf":
        weather().to_netcdf(source, engine="h5netcdf")
    elif "zarr" in kind:
        sp.to_zarr(weather() if kind == "zarr" else VALUES, source)
    else:
        with pytest.importorskip("fsspec").open(source, "wb") as file:
            np.save(file, VALUES.T.astype(">f4") if "fortran" in kind else VALUES)
    variables, warnings = analyzed(capsys, source)
    assert list(variables) in (["t", "flat"], [""]) and not warnings
    [found, *flat] = variables.values()
    assert (found["least"], found["greatest"], found["size"]) == (VALUES.min(), VALUES.max(), VALUES.nbytes)
    assert [point["range_error"] for point in found["points"]] == [1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6]
    for point in found["points"]:
        assert 0.99 < point["error_bound"] / (point["range_error"] * np.ptp(VALUES.astype("f8"))) <= 1
        assert 0 < point["rms_error"] < point["max_error"] <= point["error_bound"]
    assert found["points"][0]["ratio"] > found["points"][3]["ratio"] > found["exact_ratio"]
    assert not any(own["points"] for own in flat)


def test_a_named_variable_gets_only_its_bounds(capsys, monkeypatch):
    monkeypatch.setattr("shardpress.operations.analyze.analysis.groups_of", groups_of)
    weather().to_netcdf("in.nc", engine="h5netcdf")
    cli.run(["analyze", "in.nc", "--variable", "t", "--device", "cpu"])
    text = capsys.readouterr().out
    assert text.startswith("t in ") and "round trip" not in text


def test_the_figures_are_those_of_a_store_with_the_pasted_bound(capsys, device):
    dataset = weather()
    dataset["t"] = dataset.t.where(dataset.x > 0.2)
    dataset.to_netcdf("in.nc", engine="h5netcdf", encoding={"t": {"_FillValue": FILL}})
    point = analyzed(capsys, "in.nc", "--variable", "t", device=device)[0]["t"]["points"][2]
    name, bound = point["flags"][1].split("=")
    sp.to_zarr(dataset, "out.zarr", error_bound={name: float(bound)}, device=device)
    errors = abs(xr.open_zarr("out.zarr").t.astype("f8") - dataset.t).values
    assert (point["max_error"], point["rms_error"]) == pytest.approx((np.nanmax(errors), np.nanmean(errors**2) ** 0.5))
    assert point["ratio"] == pytest.approx(VALUES.nbytes / Path("out.zarr/t/c/0/0/0").stat().st_size, rel=0.01)


def test_a_large_variable_gives_whole_tiles_from_all_over():
    class Noted:
        shape, dtype, boxes = (4000, 721, 1440), np.dtype("f4"), []

        def __getitem__(self, box):
            self.boxes.append(box)
            return np.zeros([axis.stop - axis.start for axis in box], "f4")

    stacks = curves.sample_of([curves.Field("source", "t", values := Noted())])
    assert 0.8 < sum(stack.nbytes for stack in stacks) / curves.SAMPLE_NBYTES < 1.1
    assert all(len({box[axis].start for box in values.boxes}) > 4 for axis in range(3))


def test_a_variable_of_many_files_has_one_plot_and_groups_have_their_own(capsys):
    Path("in").mkdir()
    for number in range(3):
        xr.DataTree.from_dict({"/": weather()[["t"]] * number, "/g": weather()[["t"]]}).to_netcdf(f"in/{number}.nc")
    variables, _ = analyzed(capsys, "in")
    assert [(name, own["sources"]) for name, own in variables.items()] == [("/t", 3), ("g/t", 3)]
    assert variables["/t"]["greatest"] == 2 * variables["g/t"]["greatest"]
    assert list(analyzed(capsys, "in", "--variable", "/t")[0]) == ["/t"]


def test_the_largest_variables_are_taken_and_the_others_named(capsys):
    sp.to_zarr(xr.Dataset({f"v{size}": (f"x{size}", field((size,))) for size in range(10, 24)}), "many.zarr")
    variables, [warning] = analyzed(capsys, "many.zarr")
    assert len(variables) == 12 and "'v11', 'v10'" in warning


def test_data_that_has_lost_already_says_so_in_its_flags(capsys):
    sp.to_zarr(weather(), "lossy.zarr", error_bound=0.1)
    assert analyzed(capsys, "lossy.zarr")[0]["t"]["points"][0]["flags"][-1] == "--allow-second-loss"


def test_a_source_that_does_not_open_costs_only_its_own_plots(capsys):
    np.save("short.npy", VALUES)
    np.save("good.npy", np.array([np.nan, np.inf]))
    Path("short.npy").write_bytes(Path("short.npy").read_bytes()[:-1])
    Path("torn.nc").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99))
    sp.to_zarr(VALUES, "damaged.zarr", shards=False)
    Path("damaged.zarr/c/0/0/0").write_bytes(b"nothing")
    variables, warnings = analyzed(capsys, "short.npy", "torn.nc", "good.npy", "damaged.zarr")
    assert len(warnings) == 3 and (variables[""]["least"], variables[""]["points"]) == (None, [])


def test_names_and_units_stay_text_in_the_terminal_and_in_the_picture(capsys):
    sp.to_zarr(
        xr.Dataset({"<i>\x1b": ("x", field((500,)), {"units": HOSTILE}), "flat": ("x", np.ones(500))}), "in.zarr"
    )
    cli.run(["analyze", "in.zarr", "--svg", "plot.svg", "--device=cpu", "-q"])
    text = capsys.readouterr().out
    assert "\x1b" not in text and "<b>&\\x1b[31m" in text and text.count("--error-bound") == 6 and "#" * 20 in text
    assert "Its values are all 1 or missing" in text
    picture = ElementTree.parse("plot.svg").getroot()
    assert len(picture.findall("{*}polyline")) == 1 and len(picture.findall("{*}circle")) == 6
    assert "<i>\\x1b" in [own.text for own in picture.findall("{*}text")]


@pytest.mark.parametrize(
    ("words", "error", "problem"),
    [
        (["in.zarr", "--variable", "T"], sp.UsageError, "no variable 'T' that takes a bound; those that do are .*'t'"),
        (["in.zarr", "--variable", "depth"], sp.UsageError, "no variable 'depth'"),
        (["in.zarr", "--svg", "in.zarr/zarr.json"], sp.UsageError, "ends in .svg"),
        (["in.zarr", "--variable", "flat", "--svg", "plot.svg"], sp.UsageError, "nothing to draw"),
        (["in.zarr", "--svg", "missing/plot.svg"], sp.StorageError, "cannot write"),
    ],
)
def test_bad_input(words, error, problem):
    sp.to_zarr(weather(), "in.zarr")
    with pytest.raises(error, match=problem):
        cli.run(["analyze", *words, "--device=cpu", "-q"])
