"""On a cluster whose worker has one thread, as dask-cuda's have."""

import threading

import dask.array as da
import distributed
import numpy as np
import pytest
import zarr
from zarr.storage import MemoryStore

import shardpress as sp
from shardpress.formats.zarr import shapes
from shardpress.formats.zarr.shard_reader import ShardReader
from shardpress.formats.zarr.shard_writer import ShardWriter
from tests.emulator import Emulator
from tests.support.lanes import use_executor
from tests.zarr_stores.stores import GRID

CLUSTER = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr("shardpress.cluster.worker.plugin.gpu_is_present", lambda: True)  # the emulator
    with distributed.Client(processes=False, **CLUSTER) as client:
        yield client


@pytest.mark.emulator
def test_one_thread_keeps_every_lane_busy(client, monkeypatch):
    meeting = threading.Barrier(2, timeout=60)
    use_executor(monkeypatch, Emulator(), lanes=2, batch_nbytes=140_000)
    monkeypatch.setattr(shapes, "MIN_PART_NBYTES", 1)

    def in_pairs(call):
        return lambda *arguments: (meeting.wait(), call(*arguments))[1]

    monkeypatch.setattr(ShardWriter, "_write", in_pairs(ShardWriter._write))
    monkeypatch.setattr(ShardReader, "_read", in_pairs(ShardReader._read))
    report = sp.to_zarr(da.from_array(GRID, chunks=(16, 32)), "a", shards=(16, 32), device="gpu")
    assert report.devices == ["emulator"] and np.array_equal(zarr.open_array("a")[...], GRID)
    assert np.array_equal(sp.from_zarr("a", device="gpu", chunks=(16, 32)).compute(), GRID)


def test_a_store_that_workers_would_only_get_a_copy_of_is_refused(client):
    with pytest.raises(sp.UsageError, match="no worker can write it"):
        sp.to_zarr(da.from_array(GRID), MemoryStore(), device="cpu")


@pytest.mark.gpu
def test_cupy_blocks_on_dask_cuda():
    cupy, dask_cuda = pytest.importorskip("cupy"), pytest.importorskip("dask_cuda")
    expected = np.arange(96 << 18, dtype="i4").reshape(96, 512, 512) // 9
    with dask_cuda.LocalCUDACluster(**CLUSTER) as cluster, distributed.Client(cluster):
        report = sp.to_zarr(da.from_array(expected, chunks=(20, 512, 512)).map_blocks(cupy.asarray), "a")
        loaded = sp.from_zarr("a", device="gpu").compute()
    assert [label[:3] for label in report.devices] == ["gpu"]
    assert np.array_equal(loaded.get(), expected) and np.array_equal(zarr.open_array("a")[...], expected)


@pytest.mark.gpu
def test_a_tensor_whose_work_is_still_queued():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros((3000, 4000), dtype=torch.int32, device="cuda")
        for _ in range(500):
            tensor += 1
        sp.to_zarr(tensor.T, "a")
    assert (zarr.open_array("a")[...] == 500).all()
