"""One budget for all that runs in a process."""

import gc
import json
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr

import shardpress as sp
from shardpress.cuda.device import HOST
from shardpress.cuda.discovery import open_gpu
from shardpress.engine import lane_pool
from shardpress.engine.context import JobContext
from shardpress.engine.sizing import SHARE_PER_BATCH_BYTE, SPARE_LANES, size_for_cpu, size_for_gpu
from shardpress.errors import DeviceMemoryError
from shardpress.sizes import GIB, MIB
from tests.emulator import Emulator
from tests.support import files
from tests.support.lanes import use_executor
from tests.support.processes import wait_until


class Meter:
    """The bytes that are alive, of those that an allocator gave."""

    def __init__(self):
        self.now = self.peak = 0
        self._lock = threading.RLock()

    def allocate(self, nbytes):
        self._add(nbytes)
        weakref.finalize(buffer := np.empty(nbytes, np.uint8), self._add, -nbytes)
        return buffer

    def _add(self, nbytes):
        with self._lock:
            self.now += nbytes
            self.peak = max(self.peak, self.now)


@pytest.fixture
def metered(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    device = Emulator()
    device.meters = on_device, pinned = Meter(), Meter()
    device.empty, device.pinned = on_device.allocate, pinned.allocate
    return device


@pytest.mark.emulator
def test_a_save_a_load_and_a_zarr_write_at_once_keep_within_a_small_budget(metered, monkeypatch):
    array, budget = np.arange(200_000, dtype="i4").reshape(200, 1000) // 9, 3 * 32_768 * SHARE_PER_BATCH_BYTE
    small = {"codec": "lz4", "chunk_size": 4096, "shard_size": 65_536}
    sp.compress(array, "old", device="cpu", **small)
    monkeypatch.setattr(lane_pool, "IDLE_SECONDS", 0.05)
    use_executor(monkeypatch, metered, 8, 32_768, budget)  # more lanes than fit
    calls = [
        lambda: sp.compress(array, "new", device="gpu", **small),
        lambda: sp.open("old", device="gpu").submit_load().result(),
        lambda: sp.to_zarr(array, "store", chunks=(1, 1000), shards=(10, 1000), level=1, device="gpu"),
        lambda: sp.open("old", device="gpu").read("data"),
    ]
    with ThreadPoolExecutor() as threads:
        saved, loaded, written, read = threads.map(lambda call: call(), calls)
    assert saved.report.devices == written.devices == ["emulator"] and read == array.tobytes()
    assert all(np.array_equal(found, array) for found in (loaded, sp.open("new").load(), zarr.open_array("store")[...]))
    on_device, pinned = metered.meters
    assert budget / 4 < on_device.peak <= budget and 0 < pinned.peak <= budget
    wait_until(lambda: on_device.now == pinned.now == 0)


@pytest.mark.parametrize("in_order", [False, True])
def test_chunks_that_are_too_large_for_the_budget_take_turns(metered, monkeypatch, in_order):
    executor = use_executor(monkeypatch, metered, 6, 1024, 7 * 1024 * SHARE_PER_BATCH_BYTE)

    def task(lane):
        lane.on_device("input", 65_536)
        return list

    executor.run([task] * 30, JobContext("a"), in_order=in_order)
    assert metered.meters[0].peak == 65_536 and metered.meters[0].now == 0


def test_lanes_that_were_busy_give_up_their_large_buffers_when_memory_runs_out(metered, monkeypatch):
    executor = use_executor(monkeypatch, metered, 2, 4 * MIB)
    with executor.lane() as busy:
        busy.on_device("input", 4 * MIB)
        with pytest.raises(sp.DeviceError), executor.lane():
            raise DeviceMemoryError
    with executor.lane() as lane:
        assert (lane, lane.batch_nbytes, metered.meters[0].now) == (busy, MIB, 0)


def test_a_job_that_waits_for_input_holds_no_memory_and_none_waits_for_ever(metered, monkeypatch):
    executor = use_executor(monkeypatch, metered, 1, 1024, 1024 * SHARE_PER_BATCH_BYTE)

    def borrow(_=None):
        with executor.lane():
            return executor.pool.budget.used / executor.pool.budget.limit

    assert executor.run(((lambda _, share=borrow(): share) for _ in range(2)), JobContext("a")) == [1, 1]  # noqa: B008
    monkeypatch.setattr("shardpress.engine.memory.PATIENCE_SECONDS", 0.01)
    assert executor.run([borrow], JobContext("b")) == [2]


def test_the_cpus_buffers_are_freed_without_the_garbage_collector(monkeypatch):
    data, meter = np.zeros(100_000, np.uint8), Meter()
    use_executor(monkeypatch, HOST, 1, 4096)
    monkeypatch.setattr(HOST, "empty", meter.allocate)
    gc.disable()
    try:
        sp.encode(data, chunk_size=1024)
        assert meter.peak > 0 == meter.now
    finally:
        gc.enable()


def test_the_cpu_keeps_no_memory_and_no_thread_after_a_call(monkeypatch, tmp_path):
    executor, earlier = use_executor(monkeypatch, HOST, 4, MIB), set(threading.enumerate())
    dataset = sp.compress(np.arange(100_000), tmp_path / "ds", shard_size="64KiB", device="cpu")
    wait_until(lambda: "shardpress-lane" not in {thread.name for thread in set(threading.enumerate()) - earlier})
    assert not executor.pool.budget.shares
    assert dataset.read("data", 8, 1) == b"\1" and sp.decode(sp.encode(b"abc")).tobytes() == b"abc"
    assert not executor.pool.budget.shares


@pytest.mark.parametrize("setting", ["16MiB", "100 MB", "1G", "4gib"])
def test_the_option_bounds_the_lanes_of_any_device(monkeypatch, setting):
    monkeypatch.setenv("SHARDPRESS_MEMORY", setting)
    for lanes, batch_nbytes, budget_nbytes in (size_for_gpu(16, 80 * GIB), size_for_cpu(256)):
        assert budget_nbytes == sp.sizes.parse_size(setting, "")
        assert budget_nbytes / 4 < (lanes + SPARE_LANES) * batch_nbytes * SHARE_PER_BATCH_BYTE <= budget_nbytes


@pytest.mark.parametrize("setting", ["100", "half", "0"])
def test_a_wrong_budget_names_its_variable(monkeypatch, setting):
    monkeypatch.setenv("SHARDPRESS_MEMORY", setting)
    with pytest.raises(sp.UsageError, match="SHARDPRESS_MEMORY must be"):
        size_for_cpu(2)


ON_A_GPU = """
import json, time, cupy, numpy as np, zarr, shardpress as sp
from concurrent.futures import ThreadPoolExecutor
from shardpress.engine import lane_pool
lane_pool.IDLE_SECONDS = 0.5
array = cupy.arange(1 << 27, dtype="i4").reshape(-1, 4096) // 9
out, on_host, pool = cupy.zeros_like(array), array.get(), cupy.get_default_memory_pool()
old = sp.compress(array, "old")
time.sleep(2)
pool.free_all_blocks()
before = peak = pool.total_bytes()
with ThreadPoolExecutor() as threads:
    calls = [lambda: sp.compress(array, "new"), lambda: old.load(out=out), lambda: sp.to_zarr(on_host, "store")]
    futures = [threads.submit(call) for call in calls]
    while not all(future.done() for future in futures):
        peak = max(peak, pool.total_bytes())
        time.sleep(0.001)
    [future.result() for future in futures]
time.sleep(2)
kept = [pool.total_bytes() - before, cupy.get_default_pinned_memory_pool().n_free_blocks()]
for found in (out.get(), sp.open("new").load(), zarr.open_array("store")[...]):
    assert np.array_equal(found, on_host)
print(json.dumps([peak - before, kept]))
"""


@pytest.mark.gpu
def test_a_gpu_keeps_within_the_budget_and_gets_its_memory_back(tmp_path):
    path = os.pathsep.join([str(files.REPOSITORY / "src"), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"SHARDPRESS_MEMORY": "128MiB", "PYTHONPATH": path}
    peak, kept = json.loads(subprocess.check_output([sys.executable, "-c", ON_A_GPU], cwd=tmp_path, env=environment))
    assert 16 * MIB < peak <= 128 * MIB and kept == [0, 0]


@pytest.mark.gpu
def test_giving_memory_back_disturbs_neither_a_capture_nor_the_callers_stream(monkeypatch):
    import cupy

    executor, stream = use_executor(monkeypatch, open_gpu(), 1, 4 * MIB), cupy.cuda.Stream(non_blocking=True)
    array = cupy.zeros(4 * MIB, np.uint8)
    cupy.cuda.Device().synchronize()
    stream.use()
    try:
        sp.encode(array)
        assert cupy.cuda.get_current_stream() == stream
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        array.data.memset_async(1, array.size, stream)
        with ThreadPoolExecutor() as threads:
            threads.submit(executor.pool.give_back).result()
        stream.end_capture().launch(stream)
        assert array.all() and not executor.pool.budget.used
    finally:
        cupy.cuda.Stream.null.use()
