"""A write appears whole or not at all, in a folder and in any other store."""

import os
import signal
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from zarr.storage import LocalStore, MemoryStore, WrapperStore, ZipStore

import shardpress as sp
from shardpress.formats.zarr import drafts, shapes
from tests.support import files
from tests.zarr_stores.stores import GRID, load, stock_store

SHARDED = {"chunks": (8, 16), "shards": (16, 32), "device": "cpu"}
KEYS = {"zarr.json", "shardpress-whole.json", *(f"c/{row}/{column}" for row in range(3) for column in range(2))}


@pytest.fixture(params=["folder", "store"])
def store(request, monkeypatch):
    """Both keep their objects in the folder `a`, but only the first is known to."""
    monkeypatch.setattr(shapes, "MIN_PART_NBYTES", 1)
    return "a" if request.param == "folder" else WrapperStore(LocalStore(Path("a").absolute()))


def keys():
    return {str(path.relative_to("a")) for path in Path("a").rglob("*") if path.is_file()}


def failing(array):
    def last_fails(block, block_id=None):
        return block if block_id != (2, 1) else 1 // 0

    return da.from_array(array, chunks=(16, 32)).map_blocks(last_fails, meta=array[:0])


def test_only_overwrite_replaces_a_store_and_nothing_of_the_old_one_stays(store):
    stock_store("a", GRID, chunks=(4, 4), zarr_format=2)
    with pytest.raises(sp.StorageError, match="overwrite=True"):
        sp.to_zarr(GRID + 1, store, **SHARDED)
    assert np.array_equal(load(store), GRID)
    sp.to_zarr(GRID + 1, store, overwrite=True, **SHARDED)
    assert np.array_equal(load(store), GRID + 1) and keys() == KEYS


def test_other_files_are_never_replaced(store):
    files.write(Path("a"), {"thesis.tex": b"draft"})
    with pytest.raises(sp.StorageError, match="never replaced"):
        sp.to_zarr(GRID, store, overwrite=True, **SHARDED)
    assert keys() == {"thesis.tex"}


@pytest.mark.parametrize("other", ["thesis.tex", "theirs/zarr.json"])
def test_nor_are_those_beside_what_a_failed_write_left(store, other):
    with pytest.raises(ZeroDivisionError):
        sp.to_zarr(failing(GRID), store, **SHARDED)
    files.write(Path("a"), {other: b"{}"})
    with pytest.raises(sp.StorageError, match="never replaced"):
        sp.to_zarr(GRID, store, overwrite=True, **SHARDED)
    with pytest.raises(sp.UsageError, match="overwrite must be True or False"):
        sp.to_zarr(GRID, store, overwrite="no", **SHARDED)
    assert other in keys()


@pytest.mark.parametrize("other", ["thesis.tex", "x/notes/day 1.txt"])
def test_nor_are_those_inside_a_store(store, other):
    sp.to_zarr(GRID, store, path="x", **SHARDED)
    files.write(Path("a"), {other: b"draft", ".DS_Store": b""})
    with pytest.raises(sp.StorageError, match=f"holds '{other}', which is not Zarr's"):
        sp.to_zarr(GRID, store, overwrite=True, **SHARDED)
    Path("a", other).unlink()
    sp.to_zarr(GRID, store, overwrite=True, **SHARDED)
    assert keys() == KEYS


def test_nor_are_those_that_appear_during_the_write(store):
    def beside_another_program(block):
        Path("a/thesis.tex").write_bytes(b"draft")
        return block

    with pytest.raises(sp.StorageError, match=r"never replaced|nothing else may write there"):
        sp.to_zarr(da.from_array(GRID).map_blocks(beside_another_program, meta=GRID[:0]), store, **SHARDED)
    assert "thesis.tex" in keys() and "zarr.json" not in keys()


def test_shards_that_have_lost_their_metadata_are_not_taken_for_leftovers(store):
    sp.to_zarr(GRID, store, **SHARDED)
    with pytest.raises(ZeroDivisionError):
        sp.to_zarr(failing(GRID), store, overwrite=True, **SHARDED)
    Path("a/zarr.json").unlink()
    with pytest.raises(sp.StorageError, match=r"never replaced|overwrite=True"):
        sp.to_zarr(GRID[:5], store, **SHARDED)
    assert keys() >= KEYS - {"zarr.json"}


def test_a_failed_write_keeps_the_draft_of_an_overwrite_that_was_cut_short(monkeypatch):
    store = WrapperStore(LocalStore(Path("a").absolute()))
    sp.to_zarr(GRID, store, **SHARDED)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(drafts, "copy_object", lambda *_: 1 // 0)
        sp.to_zarr(GRID + 1, store, overwrite=True, **SHARDED)
    [draft] = Path("a").glob(".shardpress-draft-*/new")
    with pytest.raises(ZeroDivisionError):
        sp.to_zarr(failing(GRID), store, overwrite=True, **SHARDED)
    assert np.array_equal(load(draft), GRID + 1)


@pytest.mark.parametrize("open_lazily", [sp.from_zarr, da.from_zarr])
def test_an_array_may_replace_the_store_that_it_reads(store, open_lazily):
    stock_store("a", GRID, chunks=(16, 32))
    sp.to_zarr(open_lazily(store)[::-1] * 2, store, overwrite=True, **SHARDED)
    assert np.array_equal(zarr.open_array("a")[...], GRID[::-1] * 2)


def test_a_failed_write_leaves_what_was_there(store):
    with pytest.raises(ZeroDivisionError):
        sp.to_zarr(failing(GRID), store, **SHARDED)
    with pytest.raises(FileNotFoundError):
        zarr.open("a", mode="r")
    sp.to_zarr(GRID, store, **SHARDED)
    assert keys() == KEYS
    with pytest.raises(ZeroDivisionError):
        sp.to_zarr(failing(GRID + 1), store, overwrite=True, **SHARDED)
    assert np.array_equal(zarr.open_array("a")[...], GRID)


def test_an_overwrite_that_stops_at_any_step_never_reads_as_fill_values(store, monkeypatch):
    old, new, outcomes = GRID[:20, :20] + 1, GRID[:20, :20] + 2, []
    owner, names = (os, ["rename"]) if store == "a" else (WrapperStore, ["set", "delete"])
    while "finished" not in outcomes:
        sp.to_zarr(old, store, overwrite=True, **SHARDED)
        steps = iter(range(len(outcomes)))

        def until_stopped(call, steps=steps):
            return lambda *arguments: call(*arguments) if next(steps, None) is not None else 1 // 0

        with monkeypatch.context() as patch:
            for name in names:
                patch.setattr(owner, name, until_stopped(getattr(owner, name)))
            try:
                sp.to_zarr(new, store, overwrite=True, **SHARDED)
                outcomes.append("finished")
            except (ZeroDivisionError, sp.StorageError):
                found = zarr.open_array("a")[...] if Path("a/zarr.json").exists() else None
                assert found is None or np.array_equal(found, old) or np.array_equal(found, new)
                outcomes.append("absent" if found is None else "whole")
    assert set(outcomes) == {"whole", "absent", "finished"}


def test_a_killed_write_does_not_open_and_can_be_made_again():
    script = """import os, dask.array as da, shardpress as sp
from shardpress.formats.zarr import drafts
drafts.check_count = lambda *_: os.kill(os.getpid(), 9)
sp.to_zarr(da.ones((37, 50), chunks=16), "a", shards=(16, 32), device="cpu")"""
    assert files.python("-c", script, cwd=os.getcwd()).returncode == -signal.SIGKILL and keys()
    with pytest.raises(FileNotFoundError):
        zarr.open("a", mode="r")
    sp.to_zarr(GRID, "a", **SHARDED)
    assert keys() == KEYS


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_arrays_share_a_hierarchy_whose_consolidated_metadata_stays_true(store):
    sp.to_zarr(GRID, store, path="run/x", **SHARDED)
    sp.to_zarr(GRID + 1, store, path="/run/xy/", **SHARDED)
    zarr.consolidate_metadata("a")
    sp.to_zarr(GRID[:5], store, path="run/x", overwrite=True, device="cpu")
    root = zarr.open_consolidated("a")
    assert np.array_equal(root["run/x"][...], GRID[:5]) and np.array_equal(load(store, path="run/xy"), GRID + 1)
    with pytest.raises(sp.StorageError, match="is an array"):
        sp.to_zarr(GRID, store, path="run/x/y", **SHARDED)
    zarr.open_group("a/old", zarr_format=2)
    with pytest.raises(sp.StorageError, match="Zarr v2"):
        sp.to_zarr(GRID, store, path="old/x", **SHARDED)


def test_stores_in_memory_and_in_archives(device):
    memory = MemoryStore()
    sp.to_zarr(GRID, memory, **SHARDED | {"device": device})
    with ZipStore("a.zip", mode="w") as archive:
        sp.to_zarr(sp.from_zarr(memory, device=device), archive, path="x", shards=(16, 32))
    with ZipStore("a.zip", mode="r") as archive:
        assert np.array_equal(zarr.open_array(archive, path="x", mode="r")[...], GRID)
        assert np.array_equal(load(archive, device, path="x"), GRID)
        with pytest.raises(sp.UsageError, match="read-only"):
            sp.to_zarr(GRID, archive)


def test_s3(s3, quick_retries):
    url, options = f"{s3.url}/a", {"storage_options": s3.options}
    sp.to_zarr(GRID, url, **SHARDED, **options)
    sp.to_zarr(sp.from_zarr(url, **options) + 1, url, overwrite=True, **SHARDED, **options)
    assert np.array_equal(zarr.open_array(url, mode="r", **options)[...], GRID + 1)
    assert {name.split("/", 2)[2] for name in s3.files.find(url)} == KEYS

    lazy = sp.from_zarr(url, **options)
    s3.reset()
    assert np.array_equal(lazy.compute(), GRID + 1)
    assert sum("/c/" in path for _, path, _ in s3.requests) == 2 * 6  # an index and one range of each shard
    s3.interfere = lambda request, proceed: 403
    with pytest.raises(sp.StorageError, match="cannot read 's3://") as refusal:
        lazy.compute()
    assert s3.options["key"] not in str(refusal.value)
