"""Faults on a real GPU."""

import os
import signal

import distributed
import pytest

import shardpress as sp
from tests.support import cues, files, samples
from tests.support.processes import metrics_at, wait_until

pytestmark = pytest.mark.gpu

SHARDED = {"shard_size": "1MiB", "device": "gpu"}


@pytest.fixture
def cued(tmp_path, monkeypatch):
    files.write(tmp_path, {"data": samples.mixed(1 << 20) * 200})
    monkeypatch.setenv(cues.VARIABLE, str(tmp_path / "cues"))
    return cues.Cues(tmp_path / "cues")


def start(cluster, **options):
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "preload": [cues.__name__]}
    return cluster(**private, **options)


def access_illegally():
    import cupy

    kernel = cupy.RawKernel('extern "C" __global__ void stray(int* at) { *at = 1; }', "stray")
    kernel((1,), (1,), (cupy.uint64(0xDEAD0000),))
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="cudaErrorIllegalAddress"):
        cupy.cuda.Device().synchronize()


def test_one_of_two_workers_on_a_card_is_killed(cued):
    with start(distributed.LocalCluster, n_workers=2, threads_per_worker=1) as cluster, distributed.Client(cluster):
        cued.hold("data", 100 << 20)
        job = sp.submit("data", "ds", **SHARDED)
        wait_until(lambda: len({pid for pid, _ in cued.logged("held", "data")}) == 2)
        os.kill(cued.logged("held", "data")[0][0], signal.SIGKILL)
        cued.release("data")
        report = job.result().report
    assert "died or left" in report.warnings[0] and report.devices[0].startswith("gpu")
    assert sp.verify("ds", against="data", device="cpu").strays == []


def test_an_illegal_access_restarts_the_worker(cued):
    from dask_cuda import LocalCUDACluster

    with start(LocalCUDACluster, n_workers=1) as cluster, distributed.Client(cluster) as client:
        pids = []
        for moment in ("in a job", "before the first job"):
            pids += client.run(os.getpid).values()
            if moment == "in a job":
                cued.hold("data", 100 << 20)
                job = sp.submit("data", "ds", **SHARDED)
                wait_until(lambda: cued.logged("held", "data"))
                client.run(access_illegally)
                cued.release("data")
            else:
                client.restart()
                client.run(access_illegally)
                job = sp.submit("data", "ds", shard_size="1MiB", overwrite=True)
            report = job.result().report
            assert "is being restarted" in report.warnings[0] and [name[:3] for name in report.devices] == ["gpu"]
            assert not set(client.run(os.getpid).values()) & set(pids)
            assert sp.verify("ds", against="data", device="cpu", workers=0).strays == []

        url = client.dashboard_link.replace("status", "metrics")
        metrics = wait_until(lambda: (found := metrics_at(url))["shardpress_worker_decoded_bytes_total", "0"] and found)
        assert 0 < metrics["shardpress_gpu_memory_used_bytes", "0"] < metrics["shardpress_gpu_memory_size_bytes", "0"]
        assert all(metrics["shardpress_job_stage_seconds", job.id, stage] > 0 for stage in ("upload", "download"))


def test_a_worker_that_runs_out_of_device_memory_takes_smaller_batches(cued):
    def limit_memory():
        import cupy

        cupy.get_default_memory_pool().set_limit(size=100 << 20)

    from dask_cuda import LocalCUDACluster

    with start(LocalCUDACluster, n_workers=1) as cluster, distributed.Client(cluster) as client:
        client.run(limit_memory)
        report = sp.compress("data", "ds", device="gpu").report
        assert "out of memory" in report.warnings[0]
        assert sp.verify("ds", against="data", device="gpu").ok
    sp.compress("data", "roomy", device="gpu", workers=0)
    assert [path.read_bytes() for path in files.shards_of("ds")] == [
        path.read_bytes() for path in files.shards_of("roomy")
    ]
