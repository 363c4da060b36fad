"""What holds for every format."""

import pickle
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr
from distributed import Client

import shardpress as sp
from shardpress.integrations.chunked.readers import OwnReader
from tests.remote.test_http import serving
from tests.support.files import python
from tests.xarray_engine.datasets import STOCK, assert_same, names_on_gpu, ours, weather, written

NUMBERS = {"plain", "packed", "masked", "unsigned", "count", "is_warm", "constant"}
every_kind = pytest.mark.parametrize("kind", STOCK)
both_formats = pytest.mark.parametrize("kind", ["netcdf", "zarr3"])


@every_kind
@pytest.mark.parametrize("chunks", [None, {}])
def test_a_dataset_equals_the_stock_engines_and_its_numbers_are_on_the_device(kind, chunks, device, small_blocks):
    path = written(weather(), kind)
    dataset = ours(path, chunks=chunks, device=device)
    assert_same(dataset, xr.open_dataset(path, engine=STOCK[kind]))
    assert names_on_gpu(dataset) == (NUMBERS if device == "gpu" else set())
    report = dataset.encoding["report"]
    assert report.routes.keys() == dataset.variables.keys()
    assert (report.routes["packed"].decoder, report.warnings) == (device, [])
    assert device == "cpu" or "stays on the host" in report.routes["seen"].reason


@pytest.mark.parametrize(
    "options",
    [
        {"decode_cf": False},
        {"mask_and_scale": False},
        {"mask_and_scale": {"packed": False}, "decode_times": False, "decode_timedelta": False},
        {"decode_times": xr.coders.CFDatetimeCoder(use_cftime=True), "concat_characters": False},
        {"drop_variables": ["plain", "time", "absent"], "decode_coords": False},
        {"drop_variables": "area", "create_default_indexes": False},
    ],
    ids=lambda options: "-".join(options),
)
def test_xarrays_keywords_for_decoding_work(options, device):
    path = written(weather(), "netcdf")
    assert_same(ours(path, device=device, **options), xr.open_dataset(path, engine="h5netcdf", **options))


@every_kind
def test_the_encoding_is_the_stock_engines_and_writes_the_same_data(kind, small_blocks):
    path = written(weather(), kind)
    dataset, stock = ours(path, chunks={}), xr.open_dataset(path, engine=STOCK[kind])
    for name in stock.variables:
        np.testing.assert_equal(*(each[name].encoding | {"preferred_chunks": {}} for each in (dataset, stock)))
    assert_same(xr.open_dataset(written(dataset, kind, "copy"), engine=STOCK[kind]), stock)


@both_formats
def test_a_block_holds_many_whole_chunks_unless_others_are_asked_for(kind, device, small_blocks):
    path = written(weather()[["plain", "packed", "is_warm"]], kind)
    assert ours(path, chunks={}, device=device).chunks == {"time": (4, 4, 4), "y": (10,), "x": (12,)}
    assert ours(path, chunks={"time": 8, "x": 6}, device=device).chunks == {"time": (8, 4), "y": (10,), "x": (6, 6)}


def test_numbers_stay_on_the_device_when_they_are_chunked_later(device):
    dataset = ours(path := written(weather(), "netcdf"), device=device)[["plain", "packed", "masked"]]
    kind = type(dataset.plain.data)  # which xarray keeps from now on
    dataset = dataset.swap_dims(x="column").swap_dims(column="x")
    chunked = dataset.isel(time=[5, 1, 2]).transpose("x", ...).chunk(x=6)
    assert {type(each.data._meta) for each in chunked.data_vars.values()} == {kind}
    assert {type(each.data) for each in chunked.compute().data_vars.values()} == {kind}
    stock = xr.open_dataset(path)[list(dataset)].isel(time=[5, 1, 2]).transpose("x", ...)
    assert_same(chunked, stock)
    assert_same(chunked.isel(x=[7, 0], y=3), stock.isel(x=[7, 0], y=3))


def random_index(random, length, points):
    some = random.integers(-length, length, 4)
    choices = [
        slice(None),
        int(some[0]),
        slice(int(some[0]), int(some[1])),
        slice(None, None, int(random.choice([-5, -1, 2, 7]))),
        some[: random.integers(5)],
        random.random(length) < 0.3,
        *[xr.Variable("point", some), xr.Variable(("row", "column"), some.reshape(2, 2))] * points,
    ]
    return choices[random.integers(len(choices))]


def test_lazy_indexing_gives_what_indexing_in_memory_does(device, small_blocks):
    path = written(weather()[["packed"]], "netcdf")
    lazy, loaded = ours(path, device=device, decoder="cpu").packed.variable, xr.load_dataset(path).packed.variable
    random = np.random.default_rng(0)
    for turn in range(150):
        index = tuple(random_index(random, length, turn % 2) for length in loaded.shape)
        got, expected = (each[index].T if turn % 5 == 0 else each[index] for each in (lazy, loaded))
        assert got.data.shape == expected.shape, index
        np.testing.assert_array_equal(got.compute().to_numpy(), expected.values, str(index), strict=True)


@both_formats
@pytest.mark.parametrize(
    ("index", "chunks"),
    [
        ({"time": [11, 0], "y": [9, 8], "x": 0}, 2),
        ({"time": slice(None, None, 10)}, 8),
        ({name: xr.Variable("point", [0, -1, 0]) for name in ("time", "y", "x")}, 2),
    ],
)
def test_scattered_indices_read_only_their_chunks(kind, index, chunks, monkeypatch):
    dataset, read, nbytes = ours(written(weather()[["plain"]], kind)).drop_vars(["area", "height"]), OwnReader._read, []
    monkeypatch.setattr(
        OwnReader, "_read", lambda own, box: nbytes.append(own.stored.layout.decoded_nbytes(box)) or read(own, box)
    )
    np.testing.assert_array_equal(dataset.plain.isel(index), weather().plain.isel(index))
    assert sum(nbytes) == chunks * 240


@both_formats
def test_many_files_open_as_one(kind, device):
    paths = [written(weather(day), kind, f"day-{day}") for day in (12, 0)]
    options = {"data_vars": "minimal", "coords": "different", "compat": "equals", "parallel": True}
    dataset = xr.open_mfdataset(paths, engine="shardpress", device=device, **options)
    assert_same(dataset, xr.open_mfdataset(paths, engine=STOCK[kind], **options | {"parallel": False}))
    assert names_on_gpu(dataset) == (NUMBERS if device == "gpu" else set())


@both_formats
@pytest.mark.parametrize("chunks", [None, {}])
def test_a_dataset_pickles(kind, chunks, device):
    path = written(weather()[["packed", "name"]], kind)
    copy = pickle.loads(pickle.dumps(ours(path, chunks=chunks, device=device)))
    assert_same(copy, xr.open_dataset(path, engine=STOCK[kind]))


def test_workers_open_and_read():
    paths = [written(weather(day)[["packed"]], kind, kind) for day, kind in ((0, "netcdf"), (12, "zarr3"))]
    expected = np.concatenate([xr.load_dataset(path, engine=STOCK[path]).packed for path in paths])
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        dataset = xr.open_mfdataset(paths, engine="shardpress", parallel=True, data_vars="minimal", compat="equals")
        np.testing.assert_allclose(dataset.packed.values, expected, rtol=1e-6)


@every_kind
def test_groups_open_alone_and_as_a_tree(kind, device):
    part = weather()[["packed"]]
    path = written(part, kind)
    for group in ("a", "a/b"):
        written(part.rename(packed=group[-1] * 2), kind, group=group, mode="a")
    for group in (None, "a", "/a/b"):
        own, stock = {"engine": "shardpress", "device": device, "group": group}, {"engine": STOCK[kind], "group": group}
        assert xr.open_groups(path, **own).keys() == xr.open_groups(path, **stock).keys()
        for node in xr.open_datatree(path, chunks={}, **own).subtree:
            assert_same(node.to_dataset(), xr.open_datatree(path, **stock)[node.path].to_dataset())
            assert bool(names_on_gpu(node.to_dataset())) == (device == "gpu")
    assert_same(xr.open_dataarray(path, **own).to_dataset(), xr.open_dataarray(path, **stock).to_dataset())
    with pytest.raises(sp.EntryNotFoundError, match="has no group 'a/c'"):
        ours(path, group="a/c")


@both_formats
def test_a_url_opens(kind, s3):
    path = written(weather()[["packed", "name"]], kind)
    s3.files.put(path, f"{s3.url}/weather", recursive=True)
    dataset = ours(f"{s3.url}/weather", storage_options=s3.options, chunks={})
    assert_same(dataset, xr.open_dataset(path, engine=STOCK[kind]))


@both_formats
def test_a_file_url_opens(kind):
    path = Path(written(weather(), kind)).absolute()
    assert_same(ours(f"file://{path}"), xr.open_dataset(path, engine=STOCK[kind]))


@both_formats
def test_the_source_in_the_encoding_has_no_password(kind):
    path = written(weather()[["packed"]], kind, "a.nc" if kind == "netcdf" else "a.zarr")
    with serving(Path.cwd()) as server:
        server.habits["ranges"] = kind == "netcdf"
        dataset = ours(f"{server.url.replace('://', '://me:secret@')}/{path}")
    assert dataset.encoding["source"] == f"{server.url}/{path}" and "secret" not in repr(dataset.packed.encoding)


def test_an_inner_group_that_has_only_the_roots_consolidated_metadata():
    path = written(weather()[["plain"]], "zarr2", group="a/b")
    Path(path, "a/b/plain/.zarray").unlink()
    assert_same(ours(path, group="a/b"), xr.open_dataset(path, group="a/b", engine="zarr"))


@both_formats
def test_no_file_is_held_open(kind):
    dataset = ours(written(weather(), kind))
    assert dataset.plain.values.size
    assert [file for file in psutil.Process().open_files() if file.path.startswith(str(Path.cwd()))] == []


@pytest.mark.parametrize(
    ("source", "options", "error", "words"),
    [
        ("absent.nc", {}, sp.StorageError, "does not exist"),
        (".", {}, sp.StorageError, "no netCDF file or Zarr group"),
        ("notes.txt", {}, sp.UsageError, "no HDF5 file"),
        (b"bytes", {}, sp.UsageError, "takes a path"),
        ("weather", {"device": "tpu"}, sp.UsageError, "device must be"),
        ("weather", {"decoder": "gpu"}, sp.UsageError, "give device='gpu' too"),
        ("weather", {"lock": False}, sp.UsageError, "no keyword 'lock'"),
        ("weather", {"group": 1}, sp.UsageError, "must be a string"),
        ("weather", {"phony_dims": "all"}, sp.UsageError, "phony_dims must be"),
    ],
)
def test_a_mistake_is_explained(source, options, error, words):
    written(weather()[["plain"]], "netcdf")
    Path("notes.txt").write_text("no netCDF")
    with pytest.raises(error, match=words):
        ours(source, **options)


def test_the_engine_is_listed_without_the_readers_and_takes_no_file_unasked():
    code = """if True:
        import sys, xarray
        engine = xarray.backends.list_engines()["shardpress"]
        assert not engine.guess_can_open("a.nc") and not engine.guess_can_open("a.zarr")
        loaded = {"h5py", "h5netcdf", "zarr", "cupy", "shardpress.engine"} & sys.modules.keys()
        assert not loaded, loaded
    """
    run = python("-c", code)
    assert run.returncode == 0, run.stderr
