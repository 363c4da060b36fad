"""Clusters that the user started, with workers that come late, differ or do not fit."""

import os
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import dask
import distributed
import pytest

import shardpress as sp
from shardpress.service import launch
from shardpress.service.connect import link_to
from tests.support import cues, files
from tests.support.processes import environment, kill_group, listed_jobs, spawn, wait_until

pytestmark = pytest.mark.long

SHARDED = {"chunk_size": 4096, "shard_size": 16384}
PRIVATE = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
# Preloads.
WITHOUT_SHARDPRESS = "import sys; sys.modules['shardpress'] = None"
OLDER_SHARDPRESS = "import shardpress; shardpress.__version__ = '0.0.9'"
EDITED_SHARDPRESS = "import shardpress.cluster.identity as identity; identity.SOURCE_DIGEST = 'other'"
EMULATED_GPU = """from shardpress.cluster.worker import plugin as worker
from shardpress.engine import devices, executor, sizing
from tests.emulator import Emulator
worker.gpu_is_present = devices.gpu_is_present = lambda: True
devices.Executors._gpu = lambda self, only=executor.Executor(Emulator(), sizing.Sizing(2, 140_000)): only"""


@pytest.fixture
def client():
    with distributed.LocalCluster(n_workers=0, **PRIVATE) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture
def cued(tmp_path):
    return cues.Cues(tmp_path / "cues")


@pytest.fixture
def add_worker(client, tmp_path):
    def add(preload=cues.__name__, prefix=()):
        before = set(client.nthreads())
        flags = ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
        command = [*prefix, sys.executable, "-m", "dask", "worker", client.scheduler.address, *flags]
        env = environment(tmp_path, DASK_DISTRIBUTED__WORKER__PRELOAD=repr([preload]), CUDA_VISIBLE_DEVICES="")
        workers.callback(kill_group, spawn(command, env=env, cwd="/", stderr=subprocess.DEVNULL))
        return wait_until(lambda: set(client.nthreads()) - before).pop()

    with ExitStack() as workers:
        yield add


def test_a_job_waits_for_the_first_worker_and_uses_those_that_join(client, add_worker, cued):
    cued.hold("large")
    job = sp.submit("large", "ds", **SHARDED)
    assert job.status == "queued" and "queued" in job._repr_html_()
    for count in (1, 2):
        add_worker()
        wait_until(lambda count=count: len({pid for pid, _ in cued.logged("held", "large")}) == count)
    cued.release("large")
    assert job.result().report.shards == 40 and sp.verify("ds", against="large").ok


def test_a_job_survives_a_restart_of_the_cluster(cued, monkeypatch):
    monkeypatch.setenv(cues.VARIABLE, str(cued.folder))
    with distributed.Client(n_workers=1, preload=[cues.__name__], **PRIVATE) as client:
        cued.give("slow-large", seconds=0.5)
        job = sp.submit("large", "ds", device="cpu", **SHARDED)
        wait_until(lambda: job.progress.done)
        client.restart()
        cued.clear()
        assert job.result().report.shards == 40


@pytest.mark.emulator
def test_gpu_and_cpu_workers_share_a_job(client, add_worker):
    add_worker()
    with pytest.raises(sp.DeviceError, match="no GPU is visible to any worker"):
        sp.compress("small", "ds", device="gpu")
    add_worker(EMULATED_GPU)
    assert sp.compress("large", "ds", **SHARDED).report.devices == ["cpu", "emulator"]
    assert sp.verify("ds", against="large", device="gpu").devices == ["emulator"]
    assert sp.decompress("ds", "out", device="cpu").devices == ["cpu"]
    assert files.contents_of(Path("out")) == {"large": Path("large").read_bytes()}


@pytest.mark.parametrize(
    ("preload", "problem"),
    [
        (WITHOUT_SHARDPRESS, "cannot import shardpress"),
        (OLDER_SHARDPRESS, f"has shardpress 0.0.9, not {sp.__version__}"),
        (EDITED_SHARDPRESS, "has another build of shardpress"),
    ],
    ids=["missing", "older", "edited"],
)
def test_a_worker_without_our_shardpress_fails_new_jobs_only(client, add_worker, cued, preload, problem):
    add_worker()
    cued.hold("large")
    running = sp.submit("large", "ds", **SHARDED)
    wait_until(lambda: cued.logged("held", "large"))
    address = add_worker(preload)
    with pytest.raises(sp.ClusterError, match=f"the worker {address} {problem}"):
        sp.compress("small", "small.sp")
    cued.release("large")
    assert "was left out" in running.result().report.warnings[0]


def test_a_scheduler_with_another_shardpress(client, monkeypatch):
    monkeypatch.setattr(sp, "__version__", "9.9")
    for call in (lambda: sp.submit("small", "ds"), lambda: sp.get_job("f00"), lambda: listed_jobs(client)):
        with pytest.raises(sp.ClusterError, match=r"the scheduler has shardpress 9\.9, not .*; restart the service"):
            call()
    assert sp.compress("small", "small.zst", format="file").size == 3000  # which it would only have listed


def test_paths_that_a_worker_cannot_see(client, add_worker, tmp_path, private_mounts):
    files.write(tmp_path, {"local/file": b"only here"})
    sp.compress("small", "local/ds", workers=0)
    add_worker(prefix=[*private_mounts, "sh", "-c", f'mount -t tmpfs none {tmp_path}/local && exec "$@"', "-"])
    assert sp.compress("small", "ds").names == ["small"]
    for call, path in [
        (lambda: sp.compress("local/file", "other.sp"), "local/file"),
        (lambda: sp.compress("small", "local/new/ds"), "local/new/ds"),
        (lambda: sp.verify("local/ds"), "local/ds"),
        (lambda: sp.decompress("ds", "local"), "local"),
    ]:
        with pytest.raises(sp.StorageError, match=f"the worker .* cannot see '{tmp_path / path}'"):
            call()
    assert sorted(os.listdir("local")) == ["ds", "file"]


def test_history_and_running_jobs_are_bounded(add_worker, client, cued):
    add_worker()
    cued.hold("large")
    with dask.config.set({"shardpress.jobs": {"history": 2, "running": 1}}):
        first = sp.submit("large", "ds")
    jobs = [sp.submit("small", f"ds{number}") for number in range(6)]
    wait_until(lambda: cued.logged("held", "large"))
    assert {job.status for job in jobs} == {"queued"} and jobs.pop().cancel()
    cued.release("large")
    assert [job.result().names for job in (first, *jobs)] == [["large"]] + 5 * [["small"]]
    assert [record.id for record in listed_jobs(client)] == [job.id for job in jobs[-2:]]
    [span] = client.cluster.scheduler.extensions["spans"].spans.values()
    wait_until(lambda: not client.cluster.scheduler.tasks and len(span.groups) == 1)


def test_a_job_that_left_the_history_lingers_only_for_its_client(add_worker, client, monkeypatch):
    add_worker()
    monkeypatch.setattr("shardpress.cluster.scheduler.held_jobs.LINGER_SECONDS", 2)
    with dask.config.set({"shardpress.jobs.history": 0}):
        job = sp.submit("small", "ds")
    assert job.result().names == ["small"] and listed_jobs(client) == []
    wait_until(lambda: link_to(client).watch([job.id], 0) == [])
    with pytest.raises(sp.JobNotFoundError, match="remembers the last 0"):
        sp.get_job(job.id)


def test_each_worker_of_a_cuda_cluster_has_its_own_device_and_a_fair_share(cued, monkeypatch):
    pytest.importorskip("dask_cuda")
    if launch.can_try_gpu():
        pytest.skip("this stands in for two GPUs on a machine that has none")
    monkeypatch.setenv("DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setenv(cues.VARIABLE, str(cued.folder))
    monkeypatch.setattr(launch, "can_try_gpu", lambda: True)
    cued.give("slow-large", seconds=0.05)
    with launch.started(None, "auto") as client:
        assert type(client.cluster).__name__ == "LocalCUDACluster"
        client.run(cues.dask_setup, None)
        own_devices = client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0])
        assert sorted(own_devices.values()) == ["0", "1"]
        sp.compress("large", "ds", client=client, **SHARDED)
    shares = Counter(pid for pid, _ in cued.logged("reads", "large"))
    assert len(shares) == 2 and min(shares.values()) >= 14 and shares.total() == 40
    assert sp.verify("ds", against="large").ok


def test_a_worker_that_other_tasks_hold_does_not_hold_up_a_job(client, add_worker, cued):
    taken, _ = add_worker(), add_worker()
    release = distributed.Event()
    blocker = client.submit(release.wait, workers=[taken])
    wait_until(lambda: client.processing()[taken])
    assert sp.compress("large", "ds", **SHARDED).report.warnings == []
    release.set()
    blocker.result()


def test_a_bundle_that_waits_for_a_thread_moves_to_a_worker_that_joins(client, add_worker):
    taken, release = add_worker(), distributed.Event()
    blocker = client.submit(release.wait)
    wait_until(lambda: client.processing()[taken])
    job = sp.submit("large", "ds", **SHARDED)
    wait_until(lambda: len(client.processing()[taken]) > 1)
    add_worker()
    assert job.result().report.warnings == []
    release.set()
    blocker.result()


def test_an_adaptive_cluster_grows_from_nothing(client):
    client.cluster.adapt(minimum=0, maximum=1, interval="100ms")
    assert sp.compress("small", "ds", device="cpu").names == ["small"]


def test_retiring_workers_is_no_fault_of_the_job(client, add_worker, cued, monkeypatch):
    monkeypatch.setattr("shardpress.cluster.scheduler.pool_worker.LOSSES_BEFORE_FAILURE", 1)
    first = add_worker()
    cued.hold("small")
    job = sp.submit("small", "ds")
    wait_until(lambda: cued.logged("held", "small"))
    add_worker()
    client.retire_workers([first])
    cued.release("small")
    assert job.result().names == ["small"]
