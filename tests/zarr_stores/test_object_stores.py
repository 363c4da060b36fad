"""What fsspec and S3 do that a folder does not: patterns, cached listings, and folders that are objects."""

import fsspec
import numpy as np
import pytest
import zarr
from fsspec.implementations.dirfs import DirFileSystem
from zarr.storage import FsspecStore, WrapperStore

import shardpress as sp
from tests.zarr_stores.stores import GRID, load

xarray = pytest.importorskip("xarray")
pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore:Consolidated metadata")]
DATASET = xarray.Dataset({"v": ("x", np.arange(4.0))})


@pytest.fixture(params=["url", "store", "wrapped store", "wrapped file system"])
def place(request, s3):
    """Gives the arguments that name a folder of the bucket, in each way that a caller can."""

    def arguments(name):
        if request.param == "url":
            return {"store": f"{s3.url}/{name}", "storage_options": s3.options}
        store = FsspecStore.from_url(f"{s3.url}/{name}", storage_options=s3.options)
        if request.param == "wrapped file system":
            store = FsspecStore(DirFileSystem(s3.url, store.fs, asynchronous=True), path=name)
        return {"store": WrapperStore(store) if request.param == "wrapped store" else store}

    return arguments


def by_another_writer(s3, name):
    """A client with other options has a cache of its own, as another process has."""
    return {"store": f"{s3.url}/{name}", "storage_options": s3.options | {"default_block_size": 1 << 24}}


def keys(s3, name):
    return {key.split("/", 2)[2] for key in s3.files.find(f"{s3.url}/{name}")}


@pytest.mark.parametrize("name", ["run[1]", "run*"])
def test_a_name_is_not_a_pattern(s3, place, name):
    sp.to_zarr(GRID, **place("run1"), device="cpu")
    sp.to_zarr(GRID + 1, **place(name), shards=(20, 50), device="cpu")
    sp.to_zarr(GRID + 2, **place(name), overwrite=True, device="cpu")
    assert np.array_equal(load(**place("run1")), GRID) and np.array_equal(load(**place(name)), GRID + 2)
    assert keys(s3, name) == keys(s3, "run1")


def test_nor_is_a_name_in_a_file_system_that_is_not_asynchronous():
    for name, added in [("run1", 0), ("run[1]", 1), ("run[1]", 2)]:
        sp.to_zarr(GRID + added, f"memory://patterns/{name}", overwrite=True, device="cpu")
    assert np.array_equal(load("memory://patterns/run1"), GRID)
    fsspec.filesystem("memory").rm("/patterns", recursive=True)


def test_a_variable_with_brackets_goes_with_its_dataset(s3, place):
    sp.to_zarr(DATASET.assign({"mass [kg]": DATASET["v"]}), **place("a"), device="cpu")
    sp.to_zarr(DATASET, **place("a"), overwrite=True, device="cpu")
    assert {key.partition("/")[0] for key in keys(s3, "a")} == {"v", "zarr.json"}


def test_another_writers_group_stays_in_the_consolidated_metadata(s3, place):
    ours = place("a")
    sp.to_zarr(DATASET, **ours, path="obs/day1", device="cpu")
    sp.to_zarr(DATASET, **by_another_writer(s3, "a"), path="obs/day2", device="cpu")
    sp.to_zarr(DATASET, **ours, path="model/day1", device="cpu")
    root = zarr.open_consolidated(**by_another_writer(s3, "a"), mode="r")
    assert sorted(root["obs"]) == ["day1", "day2"] and list(root["model"]) == ["day1"]


def test_chunks_that_another_writer_has_added_are_not_read_as_fill_values(s3, place):
    theirs = zarr.create_array(**by_another_writer(s3, "a"), shape=GRID.shape, dtype="i4", chunks=(37, 25))
    theirs[:, :25] = GRID[:, :25]
    assert zarr.open_array(**place("a"), mode="r").nchunks_initialized == 1  # which caches a listing
    theirs[:, 25:] = GRID[:, 25:]
    assert np.array_equal(load(**place("a")), GRID)


@pytest.mark.parametrize("path", [None, "run", "run/day1"])
def test_a_folder_made_in_a_console_is_empty(s3, place, path):
    for folder in ("console/", "console/run/"):
        s3.files.call_s3("put_object", Bucket=s3.url.removeprefix("s3://"), Key=folder)
    sp.to_zarr(DATASET, **place("console"), path=path, device="cpu")
    sp.to_zarr(DATASET + 1, **place("console"), path=path, overwrite=True, device="cpu")
    loaded = sp.from_zarr(**place("console"), path=path)
    xarray.testing.assert_identical(loaded.compute(), DATASET + 1)
    assert not loaded.encoding["report"].warnings


def test_a_store_that_lists_nothing_is_not_taken_for_empty(s3):
    sp.to_zarr(GRID, f"{s3.url}/a/x", storage_options=s3.options, device="cpu")
    store = FsspecStore.from_url(f"{s3.url}/a", storage_options=s3.options)
    with pytest.raises(sp.StorageError, match="does not list"):
        sp.to_zarr(GRID + 1, FsspecStore(store.fs, path=f"{store.path}/"), path="x", device="cpu")
    assert np.array_equal(load(store, path="x"), GRID)
