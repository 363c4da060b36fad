"""Arrays on clusters."""

import gc
import os
import signal
import time
from functools import partial
from pathlib import Path

import dask.array as da
import distributed
import numpy as np
import pytest

import shardpress as sp
from shardpress.cluster.messages import BLOCK_TASKS
from shardpress.service.connect import link_to
from tests.support.arrays import GRID, SMALL, bits_of
from tests.support.processes import wait_until

pytestmark = pytest.mark.long

PRIVATE = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
GIB = 1 << 30


def blocks_of(make, count, length=1000, meta=None):
    return da.map_blocks(make, chunks=((length,) * count,), meta=np.empty(0, "i8") if meta is None else meta)


def held_from(first):
    """Blocks from that number on say in which process they wait, until there is a file `go`."""
    folder = Path.cwd()

    def make(block_id):
        if block_id[0] >= first:
            (folder / f"held-{os.getpid()}").touch()
            while not (folder / "go").exists():
                time.sleep(0.01)
        return np.arange(1000) + 1000 * block_id[0]

    return make


def test_blocks_stay_on_the_workers_that_hold_them(client, service):
    def bytes_sent():
        return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())

    holder = min(client.nthreads())
    lazy = client.persist(da.arange(4_000_000, chunks=100_000), workers=[holder])
    distributed.wait(lazy)
    before = bytes_sent()
    with distributed.get_task_stream(client) as stream:
        job = sp.submit({"lazy": lazy, "here": GRID}, "ds", device="cpu")
        dataset = job.result()
    assert {task["worker"] for task in stream.data if BLOCK_TASKS in str(task["key"])} == {holder}
    assert bytes_sent() - before < lazy.nbytes / 100
    assert (dataset.to_dask("lazy") == lazy).all().compute() and bits_of(dataset.load("here")) == bits_of(GRID)
    assert f"{job.id}  " in (listed := service.run("jobs").stdout) and " done " in listed
    assert sp.get_job(job.id, client=client).result().names == ["here", "lazy"]


def test_host_arrays_travel_only_to_a_client_that_is_given(client, service):
    def count_done():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = count_done()
    sp.compress(GRID, "here", **SMALL)
    assert count_done() == before
    dataset = sp.compress({"a": GRID[::-1], "b": GRID.T}, "ds", client=client, **SMALL)
    assert count_done() - before == dataset.report.shards == 4
    assert bits_of(dataset.load("a")) == bits_of(GRID[::-1]) and bits_of(dataset.load("b")) == bits_of(GRID.T)


def test_anyone_can_cancel_it_and_nothing_is_left(client, caplog):
    job = sp.submit(blocks_of(held_from(20), 40), "ds", **SMALL)
    wait_until(lambda: list(Path().glob("ds/shards/*")) and list(Path().glob("held-*")))
    link_to(client).connection.ask_any_release("cancel", job.id)
    with pytest.raises(sp.CancelledError):
        job.result()
    Path("go").touch()
    wait_until(lambda: not any(client.processing().values()))
    assert sp.get_job(job.id, client=client).status == "cancelled" and not list(Path().glob("ds/*/*"))
    gc.collect()
    assert "never retrieved" not in caplog.text


def test_errors_are_raised_as_they_are(client):
    with pytest.raises(ZeroDivisionError):
        sp.compress(blocks_of(lambda block_id: np.ones(1000, "i8") * (1 // (block_id[0] - 3)), 9), "ds", **SMALL)
    with pytest.raises(sp.UsageError, match="but computes float64"):
        sp.compress(blocks_of(lambda block_id: np.ones(1000), 2), "ds", **SMALL)
    with pytest.raises(sp.DeviceError, match="no GPU is visible to any worker"):
        sp.compress(da.ones(5), "ds", device="gpu")
    assert not list(Path().glob("ds/*/*"))


def test_a_killed_worker_costs_no_block(client):
    job = sp.submit(blocks_of(held_from(10), 30), "ds", **SMALL)
    held = wait_until(lambda: list(Path().glob("held-*")))
    os.kill(int(held[0].name.removeprefix("held-")), signal.SIGKILL)
    Path("go").touch()
    assert np.array_equal(job.result().load(), np.arange(30_000)) and not sp.verify("ds").strays


@pytest.mark.slow
def test_ten_times_the_workers_memory():
    def make(block_id):
        return np.arange(1 << 20) // 99 + (block_id[0] << 20)

    # Dask spills at 70% of the limit, and with pandas, PyArrow and xarray a worker's imports alone take 180 MiB.
    limits = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": GIB * 3 // 4}
    with distributed.LocalCluster(**limits, **PRIVATE) as cluster, distributed.Client(cluster) as client:
        workers, lazy = set(client.nthreads()), blocks_of(make, 1920, 1 << 20)
        dataset = sp.compress(lazy, "ds", level=1, device="cpu")
        assert dataset.report.size == 15 * GIB and (dataset.to_dask() == lazy).all().compute()
        spilled = client.run(lambda dask_worker: dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0))
        assert spilled == dict.fromkeys(workers, 0)


@pytest.mark.gpu
@pytest.mark.slow
def test_ten_times_the_gpus_memory():
    cupy, dask_cuda = map(pytest.importorskip, ("cupy", "dask_cuda"))

    def make(block_id):
        return cupy.arange(1 << 24) + (block_id[0] << 24)

    def limit_memory(nbytes):
        cupy.get_default_memory_pool().set_limit(nbytes)

    with dask_cuda.LocalCUDACluster(n_workers=1, **PRIVATE) as cluster, distributed.Client(cluster) as client:
        client.run(partial(limit_memory, 10 * GIB))
        lazy = blocks_of(make, 800, 1 << 24, cupy.empty(0, "i8"))
        dataset = sp.compress(lazy, "ds", codec="cascaded")
        assert dataset.report.size == 100 * GIB and not dataset.report.warnings
        assert dataset.report.devices[0].startswith("gpu")
        assert (dataset.to_dask(device="gpu") == lazy).all().compute()
