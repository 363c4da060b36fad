"""An append is whole or absent wherever it stops, and writers that work side by side lose nothing."""

import os
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import distributed
import numpy as np
import pytest
import zarr
from zarr.storage import LocalStore, MemoryStore, WrapperStore

import shardpress as sp
from shardpress.api import array_job
from shardpress.api.array_job import ArrayJob
from shardpress.formats.zarr import leases
from shardpress.formats.zarr.updates import link_switch, recoders
from tests.support import files
from tests.zarr_stores.stores import GRID, load

xarray = pytest.importorskip("xarray")
from tests.zarr_stores.updates.datasets import QUIET, opened, small  # noqa: E402

pytestmark = [pytest.mark.long, QUIET, pytest.mark.filterwarnings("ignore:Object at .*partial")]
SHAPES = {"chunks": {"t": 2}, "shards": {"t": 4}, "device": "cpu"}
APPEND = {"append_dim": "t", "device": "cpu"}
SHARDED = {"chunks": (8, 16), "shards": (16, 32), "device": "cpu"}


def as_store(folder):
    """It keeps its objects in the folder, but is not known to."""
    return WrapperStore(LocalStore(Path(folder).absolute()))


def leftovers(folder):
    paths = Path(folder).rglob("*")
    return [path for path in paths if path.is_symlink() or (path.is_file() and ".shardpress-" in str(path))]


def before_each(patch, owner, names, action):
    turn = threading.RLock()

    def preceded(call):
        def step(*arguments, **options):
            with turn:
                action()
                return call(*arguments, **options)

        return step

    for name in names:
        patch.setattr(owner, name, preceded(getattr(owner, name)))


def states_of(write, monkeypatch):
    """Return copies of the folder `a` as a kill before each change to its visible files would leave it."""
    states = {}

    def copy():
        paths = [path for path in sorted(Path("a").rglob("*")) if path.is_symlink() or path.is_file()]
        shown = [
            path for path in paths if ".shardpress-" not in str(path) or path.name.endswith(("current", "journal"))
        ]
        state = tuple(
            (path, path.readlink() if path.is_symlink() else path.read_bytes())
            for path in shown
            if path.suffix != ".partial"
        )
        if state not in states:
            states[state] = shutil.copytree("a", f"state {len(states)}", symlinks=True)

    with monkeypatch.context() as patch, zarr.config.set({"async.concurrency": 1}):
        before_each(patch, os, ["replace", "rename", "unlink"], copy)
        write()
    return list(states.values())


def test_in_a_folder_every_reader_sees_the_old_dataset_or_the_new(monkeypatch):
    old, new, added = small(0, 3), small(0, 6, 1), small(3, 6, 1)
    sp.to_zarr(old, "a", path="run", **SHAPES)
    outcomes = []
    for state in states_of(lambda: sp.to_zarr(added, "a", path="run", **APPEND), monkeypatch):
        found = opened(state, group="run")
        outcomes.append(found.identical(new))
        assert found.identical(new if outcomes[-1] else old)
        assert found.identical(opened(state, False, group="run")) and found.identical(opened(f"{state}/run"))
        if len(outcomes) % 3 == 1:  # a copy that follows the links
            subprocess.run(["cp", "-rL", state, state := f"{state} copied"], capture_output=True)
        if len(outcomes) % 3 < 2:
            assert found.identical(sp.from_zarr(state, path="run").compute())
            sp.to_zarr(small(6 if outcomes[-1] else 3, 7, 2), state, path="run", **APPEND)
            assert opened(state, group="run").identical(small(0, 7, 2)) and not leftovers(state)
    assert outcomes == sorted(outcomes) and set(outcomes) == {False, True} and not leftovers("a")


@pytest.mark.parametrize("kind", ["store", "folder without symlinks"])
def test_elsewhere_the_consolidated_metadata_is_the_commit(monkeypatch, kind):
    place = as_store if kind == "store" else str
    monkeypatch.setattr(link_switch, "has_symlinks", lambda _: False)
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0)
    monkeypatch.setattr("shardpress.storage.filesystem.FileSystem.writes_at_once", 1)  # so that a copy is of one moment
    sp.to_zarr(small(0, 3), "a", **SHAPES)
    outcomes, undone = [], 0
    for state in states_of(lambda: sp.to_zarr(small(3, 6), place("a"), **APPEND), monkeypatch):
        found = opened(state)
        outcomes.append(found.sizes["t"])
        assert found.identical(small(0, outcomes[-1]))
        if is_between := outcomes[-1] not in {zarr.open_array(f"{state}/{name}").shape[0] for name in "tv"}:
            with pytest.raises(sp.StorageError, match="has not finished"):
                sp.to_zarr(small(0, 3)[["v"]], place(state), region="auto", device="cpu")
        report = sp.to_zarr(small(outcomes[-1], 7), place(state), **APPEND)
        undone += is_between and "undone" in report.warnings[-1]
        assert opened(state, False).identical(small(0, 7)) and opened(state).identical(small(0, 7))
    assert outcomes == sorted(outcomes) and set(outcomes) == {3, 6} and undone and not leftovers("a")


@pytest.mark.parametrize("kind", ["folder", "store"])
def test_an_append_that_fails_at_any_step_leaves_the_old_dataset(monkeypatch, kind):
    store, steps = ("a", (os, ["replace"])) if kind == "folder" else (as_store("a"), (WrapperStore, ["set"]))
    sp.to_zarr(small(0, 3), "a", **SHAPES)
    failures = 0
    while opened("a", False).sizes["t"] == 3:
        calls = iter(range(failures, -999, -1))

        def fail_once(calls=calls):
            if not next(calls):
                raise PermissionError(13, "Permission denied")

        with monkeypatch.context() as patch:
            before_each(patch, *steps, fail_once)
            try:
                sp.to_zarr(small(3, 6, 1), store, **APPEND)
                length = 6
            except sp.StorageError:
                failures, length = failures + 1, 3
        assert opened("a").identical(small(0, length, int(length == 6))) and (length == 6 or not leftovers("a"))
    assert failures > 5


def test_a_killed_append_holds_no_lock_and_can_be_run_again():
    sp.to_zarr(GRID[:20], "a", **SHARDED)
    script = """import os, numpy as np, shardpress as sp
from shardpress.formats.zarr.updates import link_switch
link_switch._sync = lambda _: os.path.islink("a/zarr.json") and os.kill(os.getpid(), 9)
sp.to_zarr(np.ones((40, 50), "i4"), "a", append_dim=0, device="cpu")"""
    assert files.python("-c", script, cwd=os.getcwd()).returncode == -signal.SIGKILL
    assert np.array_equal(load("a"), GRID[:20])
    shutil.copytree("a", "b", symlinks=True)
    sp.to_zarr(GRID[20:], "a", append_dim=0, device="cpu")
    sp.to_zarr(GRID, "b", overwrite=True, **SHARDED)
    assert all(np.array_equal(load(store), GRID) and not leftovers(store) for store in "ab")


def test_a_region_that_stops_leaves_each_shard_old_or_new(monkeypatch):
    sp.to_zarr(GRID, "a", **SHARDED)
    new = GRID.copy()
    new[5:, 9:] += 1
    states = states_of(lambda: sp.to_zarr(new[5:, 9:], "a", region=np.s_[5:, 9:], device="cpu"), monkeypatch)
    for found in (zarr.open_array(state)[...] for state in states):
        for shard in (np.s_[row : row + 16, column : column + 32] for row in (0, 16, 32) for column in (0, 32)):
            assert np.array_equal(found[shard], GRID[shard]) or np.array_equal(found[shard], new[shard])
    assert len(states) >= 6 and np.array_equal(load("a"), new) and not leftovers("a")


@pytest.fixture(params=["folder", "memory", "s3"])
def shared_store(request):
    if request.param != "s3":
        return {"store": "a" if request.param == "folder" else MemoryStore()}
    s3 = request.getfixturevalue("s3")
    return {"store": f"{s3.url}/a", "storage_options": s3.options}


@pytest.mark.parametrize("recoder", [recoders.OwnRecoder, recoders.StockRecoder])
def test_a_writer_that_loses_the_race_for_a_shard_builds_on_the_winner(shared_store, recoder, monkeypatch):
    compressors = "auto" if recoder is recoders.OwnRecoder else None
    zarr.create_array(**shared_store, shape=(9, 50), dtype="i4", chunks=(9, 25), compressors=compressors)
    sp.to_zarr(GRID[:1, :25], **shared_store, region=np.s_[:1, :25], device="cpu")  # the other chunk is absent
    recode, rivals = recoder.recode, [lambda: sp.to_zarr(GRID[4:9], **shared_store, region=slice(4, 9), device="cpu")]

    def overtaken(*arguments):
        if rivals:
            rivals.pop()()
        return recode(*arguments)

    monkeypatch.setattr(recoder, "recode", overtaken)
    sp.to_zarr(GRID[:4], **shared_store, region=slice(4), device="cpu")
    assert np.array_equal(load(**shared_store), GRID[:9]) and not rivals


def test_processes_write_the_rows_of_one_shard():
    sp.to_zarr(np.zeros((36, 50), "i4"), "a", chunks=(8, 50), shards=(40, 50), device="cpu")
    script = """import os, numpy as np, shardpress as sp
import shardpress.integrations.zarr.writing
number = 2 * (os.fork() == 0) + (os.fork() == 0)
for row in range(number, 36, 4):
    sp.to_zarr(np.full((1, 50), row + 1, "i4"), "a", region=slice(row, row + 1), device="cpu")"""
    assert not files.python("-c", script, cwd=os.getcwd()).stderr  # which ends when all four have
    assert np.array_equal(load("a"), np.arange(1, 37).repeat(50).reshape(36, 50)) and not leftovers("a")


def test_a_store_without_locks_takes_whole_shards_or_the_callers_word():
    store, expected = as_store("a"), GRID.copy()
    sp.to_zarr(GRID * 0, store, **SHARDED)
    sp.to_zarr(GRID[16:], store, region=slice(16, None), device="cpu")
    with pytest.raises(sp.UsageError, match=r"cuts through the shards .* \(16, 32\).* safe_chunks=False"):
        sp.to_zarr(GRID[3:16], store, region=slice(3, 16), device="cpu")
    sp.to_zarr(GRID[3:16], store, region=slice(3, 16), safe_chunks=False, device="cpu")
    expected[:3] = 0
    assert np.array_equal(load("a"), expected)


def test_appends_to_a_folder_take_turns():
    def append(number):
        path = f"group {number % 2}"
        sp.to_zarr(small(number + 1, number + 2), os.path.join(folder, "a"), path=path, **APPEND)

    folder = os.getcwd()
    for number in range(2):
        sp.to_zarr(small(0, 1), "a", path=f"group {number}", **SHAPES)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(append, range(6)))
    for number in range(2):
        found = opened("a", group=f"group {number}").sortby("t")
        assert found.identical(small(0, 7).isel(t=[0, *range(number + 1, 7, 2)]))


def test_appends_take_turns_in_any_store(shared_store, monkeypatch):
    def append(number):
        sp.to_zarr(GRID[number : number + 1], **shared_store, append_dim=0, device="cpu")

    monkeypatch.setattr(leases, "POLL_SECONDS", 0.05)
    # One process queues its appends to a store, so these must not know of each other.
    monkeypatch.setattr(array_job, "ArrayJob", lambda *arguments: ArrayJob(*arguments[:-1], ""))
    sp.to_zarr(GRID[:1], **shared_store, **SHARDED)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(append, range(1, 5)))
    assert sorted(load(**shared_store).tolist()) == sorted(GRID[:5].tolist())


def test_a_writer_renews_its_lease_and_fails_if_it_loses_that(monkeypatch):
    def once_renewed(block):
        [lease] = folder.glob(f"{leases.SOLE}{'?' * 12}")
        first = lease.read_bytes()
        while lease.read_bytes() == first:
            time.sleep(0.01)
        monkeypatch.setattr(leases, "_write", lambda *_: None)
        while lease.exists():
            lease.unlink()
            time.sleep(0.1)
        return block

    folder = Path("a").absolute()
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.01)
    sp.to_zarr(GRID[:16], "a", **SHARDED)
    source = da.from_array(GRID[16:], -1).map_blocks(once_renewed, meta=GRID[:0])
    with pytest.raises(sp.StorageError, match="another writer has taken"):
        sp.to_zarr(source, as_store("a"), append_dim=0, device="cpu")
    assert np.array_equal(load("a"), GRID[:16])


@pytest.mark.parametrize("place", [str, as_store])
def test_an_append_waits_for_a_region_that_ends_in_the_same_shard(place):
    sp.to_zarr(GRID[:20] * 0, "a", **SHARDED)
    has_begun, may_end = threading.Event(), threading.Event()
    slow = da.from_array(GRID[:20], -1).map_blocks(
        lambda block: (has_begun.set(), may_end.wait(60), block)[2], meta=GRID[:0], name="slow"
    )
    region = sp.submit_zarr(slow, place("a"), region=slice(20), device="cpu")
    assert has_begun.wait(60)
    appends = [
        sp.submit_zarr(da.from_array(part), place("a"), append_dim=0, device="cpu") for part in (GRID[20:30], GRID[30:])
    ]
    with pytest.raises(TimeoutError):
        appends[0].result(timeout=0.2)
    may_end.set()
    for job in (region, *appends):
        job.result()
    assert np.array_equal(load("a"), GRID)


@pytest.mark.parametrize("options", [{"append_dim": 0}, {"region": slice(16)}])
def test_another_writer_is_noticed_where_there_are_no_locks(options):
    def after_a_resize(block):
        zarr.open_array(path).resize((20, 50))
        return block

    path = os.path.abspath("a")
    sp.to_zarr(GRID[:16], "a", **SHARDED)
    source = da.from_array(GRID[:16], -1).map_blocks(after_a_resize, meta=GRID[:0])
    with pytest.raises(sp.StorageError, match="changed by another writer"):
        sp.to_zarr(source, as_store("a"), device="cpu", **options)


def test_workers_append_and_write_regions_in_a_folder_and_on_s3(s3):
    cluster = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0", "processes": False}
    expected = small(0, 11, 1)
    expected["v"].data[1:6] *= -1
    small(0, 3).to_zarr("v2", zarr_format=2)
    on_s3 = {"store": f"{s3.url}/a", "storage_options": s3.options}
    sp.to_zarr(small(0, 3), **on_s3, **SHAPES)
    with distributed.Client(**cluster):
        for place in ({"store": "v2"}, on_s3):
            sp.to_zarr(small(3, 11, 1).chunk(t=3), **place, **APPEND)
            sp.to_zarr(-small(1, 6)[["v"]].chunk(t=2), **place, region="auto", device="cpu")
            assert opened(**place).identical(expected)
    assert not [key for key in s3.files.find(s3.url) if ".shardpress-" in key]
