"""Dask arrays, computed in this process."""

import threading
import weakref
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest

import shardpress as sp
from shardpress.api import dask_arrays
from tests.support.arrays import AWKWARD, GRID, SMALL, bits_of, fetched, field, moved_to

RAGGED = ((5, 0, 7), (1, 14), (3, 16, 1))


def test_awkward_arrays_in_ragged_blocks():
    lazy = {name: da.from_array(array, 7 if array.ndim > 1 else 700, name=False) for name, array in AWKWARD.items()}
    dataset = sp.compress(lazy | {"plain": GRID, "ragged": da.from_array(GRID, RAGGED)}, "ds", **SMALL)
    loaded = dataset.load()
    sp.decompress("ds", "out")
    for name, array in (AWKWARD | {"plain": GRID, "ragged": GRID}).items():
        ways = (loaded[name], dataset.to_dask(name).compute(), np.load(f"out/{name}.npy").view(array.dtype))
        if array.dtype.names:  # Dask itself copies them field by field
            assert all(
                way.dtype == array.dtype and all(bits_of(way[key]) == bits_of(array[key]) for key in ("when", "xy"))
                for way in ways
            )
        else:
            assert all(bits_of(way) == bits_of(array) for way in ways), name
    assert dataset.to_dask("ragged").chunks == RAGGED
    assert dataset.read("ragged") == GRID.tobytes()


def test_blocks_are_compressed_where_they_lie_and_load_back_there(place):
    lazy = da.from_array(GRID, RAGGED).map_blocks(lambda block: moved_to(place, block), meta=GRID[:0])
    dataset = sp.compress(lazy, "ds", codec="lz4", chunk_size=1024, device="gpu" if place.runs_kernels else "cpu")
    assert dataset.report.devices == [place.label]
    assert bits_of(fetched(dataset.load(out=moved_to(place, np.zeros_like(GRID))))) == bits_of(GRID)


def test_what_arrays_share_is_computed_once_and_few_blocks_are_held():
    made, alive, most = [], [], []

    def make(block_id):
        block = field(2000, seed=block_id[0])
        made.append(block_id)
        alive.append(weakref.ref(block))
        most.append(sum(each() is not None for each in alive))
        return block

    lazy = da.map_blocks(make, chunks=((2000,) * 60,), meta=field(0))
    with dask.config.set(num_workers=2):
        dataset = sp.compress({"a": lazy, "b": -lazy, "sum": lazy.astype("i8").sum()}, "ds", **SMALL)
    assert len(made) == 60 and max(most) < 15
    loaded = dataset.load()
    assert np.array_equal(loaded["a"][-2000:], field(2000, seed=59)) and np.array_equal(loaded["b"], -loaded["a"])
    assert loaded["sum"] == loaded["a"].astype("i8").sum()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda x: x[x > 0], "unknown chunk sizes"),
        (lambda x: x.astype(object), "holds Python objects"),
        (lambda x: da.ma.masked_less(x, 0), "masked array"),
        (lambda x: x.map_blocks(np.ma.masked_array, meta=x._meta), "a block of 'data': it is a masked array"),
        (lambda x: x.map_blocks(lambda block: block * 0.5, dtype=x.dtype), "but computes float64"),
        (lambda x: x.map_blocks(lambda block: block[1:], dtype=x.dtype), r"but computes int64 of shape \(9,\)"),
    ],
)
def test_what_would_lose_something_is_refused_by_name(make, cause):
    with pytest.raises(sp.UsageError, match=cause):
        sp.compress(make(da.arange(50, chunks=10)), "ds", **SMALL)
    assert not list(Path().glob("ds/*/*"))


def test_a_failing_block_raises_its_own_error_and_leaves_the_old_dataset():
    def fail_last(block, block_id):
        return block if block_id[0] < 9 else 1 / 0

    sp.compress(GRID, "ds", **SMALL)
    with pytest.raises(ZeroDivisionError):
        sp.compress(da.ones(1000, chunks=100).map_blocks(fail_last, meta=np.ones(0)), "ds", overwrite=True, **SMALL)
    assert bits_of(sp.open("ds").load()) == bits_of(GRID) and not sp.verify("ds").strays


def test_submit_does_not_wait_for_lazy_blocks_and_they_can_be_cancelled():
    may_go = threading.Event()
    lazy = da.ones(10_000, chunks=10).map_blocks(lambda block: may_go.wait() and block, meta=np.ones(0))
    job = sp.submit({"lazy": lazy, "here": GRID}, "ds", **SMALL)
    assert job.status == "running"
    job._handle.ask_to_stop()
    may_go.set()
    assert job.cancel() and not list(Path().glob("ds/*/*"))


def test_a_dataset_can_be_replaced_by_a_function_of_itself():
    old = sp.compress(da.arange(5000, chunks=700), "ds", **SMALL).to_dask()
    new = sp.compress(old[::-1] * 2, "ds", overwrite=True, **SMALL).to_dask()
    assert new.name != old.name and np.array_equal(new.compute(), np.arange(5000)[::-1] * 2)


@pytest.mark.parametrize("array", [np.array([3], ">i4"), np.array(["a"], "U3")])
def test_a_lone_item_keeps_its_dtype(array):
    lazy = sp.compress(da.from_array(array)[0], "ds").to_dask()
    assert bits_of(lazy.compute()) == bits_of(sp.compress(lazy, "again").load()) == bits_of(array[0, ...])


def test_to_dask_reads_nothing_and_cuts_large_blocks(monkeypatch):
    dataset = sp.compress({"c": GRID, "f": np.asfortranarray(GRID)}, "ds", **SMALL)
    monkeypatch.setattr(dask_arrays, "LARGEST_DASK_BLOCK_NBYTES", 6000)
    assert dataset.to_dask("f").chunks == ((12,), (15,), (8, 8, 4))
    assert bits_of(dataset.to_dask("f", chunks=(5, -1, 7)).compute()) == bits_of(GRID)
    for shard in Path("ds/shards").iterdir():
        shard.unlink()
    lazy = sp.open("ds").to_dask("c")
    assert lazy.chunks == ((5, 5, 2), (15,), (20,))
    with pytest.raises(sp.DamageError):
        lazy.compute()


@pytest.mark.slow
def test_one_block_past_4_gib():
    row = np.arange(70_001, dtype=np.int64)
    block = np.broadcast_to(row, (8000, row.size))
    lazy = da.from_delayed(dask.delayed(np.add)(block[:1], np.arange(8000)[:, None]), block.shape, block.dtype)
    dataset = sp.compress(lazy, "ds", codec="bitpack")
    assert dataset["data"].nbytes > 1 << 32 and np.array_equal(dataset["data"][-1], row + 7999)
    assert all(np.array_equal(found, row + number) for number, found in enumerate(dataset.load()))
