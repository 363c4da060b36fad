"""Jobs, in this process and on real Dask clusters."""

import gzip
import os
import shutil
import threading
from contextlib import nullcontext

import distributed
import psutil
import pytest

import shardpress as sp
from shardpress.cluster.client.link import ClusterJob
from shardpress.service.launch import started
from shardpress.sources import files as sources
from tests.support import arrays, files, samples

SMALL = {"chunk_size": 4096, "shard_size": 16384}


@pytest.fixture(scope="module", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def cluster(request):
    with started(2 if request.param == "cpu" else 1, request.param) as client:
        yield client, request.param


def test_the_whole_job_on_a_cluster(cluster, tmp_path):
    client, device = cluster
    source, where = files.awkward_tree(tmp_path / "data"), {"client": client, "device": device}
    with distributed.get_task_stream(client) as stream:
        job = sp.submit(source, tmp_path / "ds", **SMALL, **where)
        [label] = job.result().report.devices
    assert label.startswith(device) and (job.status, job.progress.fraction) == ("done", 1)
    assert {task["worker"] for task in stream.data} == set(client.nthreads())
    assert isinstance(client.cluster, distributed.LocalCluster)
    assert (type(client.cluster).__name__ == "LocalCUDACluster") == (device == "gpu")

    assert sp.verify(tmp_path / "ds", against=source, **where).devices == [label]
    sp.decompress(tmp_path / "ds", tmp_path / "out", **where)
    assert files.snapshot(tmp_path / "out/data") == files.snapshot(source)

    sp.compress(source, tmp_path / "here", device=device, workers=0, **SMALL)
    here, there = ([path.read_bytes() for path in files.shards_of(tmp_path / name)] for name in ("here", "ds"))
    assert here == there

    files.flip(files.shards_of(tmp_path / "ds")[3], 50)
    with pytest.raises(sp.DamageError, match="deep/er/mixed"):
        sp.verify(tmp_path / "ds", **where)


def test_numbers_on_a_cluster(cluster, tmp_path):
    client, device = cluster
    field, where = arrays.field(20_000), {"client": client, "device": device}
    source = files.write(tmp_path / "data", {"field.npy": arrays.as_npy(field), "text": samples.mixed(40_000)})
    files.write(tmp_path, {"counts.npy": arrays.as_npy(arrays.steps())})
    sp.compress(source, tmp_path / "ds", error_bound=0.01, **SMALL, **where)
    dataset = sp.compress(tmp_path / "counts.npy", tmp_path / "ds", codec="auto", append=True, **SMALL, **where)
    assert arrays.sizes_by_dtype(dataset, lossy=True) == {"float32": field.nbytes}
    assert 0 < abs(arrays.load(dataset, "data/field.npy").astype("f8") - field).max() <= 0.01
    assert sp.verify(tmp_path / "ds", against=[source, tmp_path / "counts.npy"], **where).lossy


def test_our_clusters_listen_on_loopback_and_need_keys(cluster):
    client, _ = cluster
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = [c.laddr for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {address.ip for address in listening} == {"127.0.0.1"}
    assert all(address.startswith("tls://") for address in [client.scheduler.address, *client.nthreads()])
    with pytest.raises(OSError):
        distributed.Client(client.scheduler.address, security=distributed.Security.temporary(), timeout=1)


@pytest.fixture(params=["here", "current client"])
def held_job(request, tmp_path, monkeypatch):
    """A job whose reads wait for `release`. The user's client has threads as workers, so that they wait too."""
    reading, release, read = threading.Event(), threading.Event(), sources.read_local

    def held_read(*arguments):
        reading.set()
        release.wait()
        return read(*arguments)

    monkeypatch.setattr(sources, "read_local", held_read)
    source = files.write(tmp_path / "data", {"mixed": samples.mixed(1_000_000)})
    options = {"processes": False, "n_workers": 1, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    with nullcontext() if request.param == "here" else distributed.Client(host="127.0.0.1", protocol="tcp", **options):
        job = sp.submit(source, tmp_path / "ds", device="cpu", **SMALL)
        reading.wait()
        try:
            yield job, release
        finally:
            release.set()
            job.wait()
    assert isinstance(job._handle, ClusterJob) == (request.param != "here")


def test_a_job_reports_on_itself(held_job):
    job, release = held_job
    assert (job.status, job.progress.done, job.progress.total) == ("running", 0, 1_000_000)
    with pytest.raises(TimeoutError):
        job.result(timeout=0.01)
    release.set()
    assert job.result().report.ratio == pytest.approx(job.progress.ratio, rel=0.01)
    assert (job.progress.seconds_left, job.cancel(), job.status) == (0, False, "done")


def test_a_cancelled_job_leaves_no_dataset_and_can_be_run_again(held_job, tmp_path):
    job, release = held_job
    threading.Timer(0.3, release.set).start()
    assert job.cancel() and job.status == "cancelled"
    with pytest.raises(sp.CancelledError):
        job.result()
    assert sorted(os.listdir(tmp_path / "ds")) == ["commits", "pages", "shards"]
    sp.compress(tmp_path / "data", tmp_path / "ds")
    assert sp.verify(tmp_path / "ds", against=tmp_path / "data").strays == []


def test_a_tasks_error_reaches_the_caller(held_job, tmp_path):
    job, release = held_job
    shutil.rmtree(tmp_path / "ds/commits")  # where each index is drafted
    release.set()
    with pytest.raises(sp.StorageError, match=r"cannot write .*\.idx"):
        job.result()
    assert job.status == "failed"


def test_a_file_that_changes_under_a_task_is_read_again(held_job, tmp_path):
    job, release = held_job
    os.truncate(tmp_path / "data/mixed", 5)
    release.set()
    assert job.result().read("data/mixed") == (tmp_path / "data/mixed").read_bytes()


@pytest.mark.parametrize("client", ["None", "Client(n_workers=1, host='127.0.0.1', dashboard_address='127.0.0.1:0')"])
def test_a_script_that_ends_first_waits_for_its_job(tmp_path, client):
    files.write(tmp_path, {"data": samples.mixed(1_000_000)})
    code = f"""import shardpress as sp; from distributed import Client
sp.submit("data", "ds", client={client}, device="cpu", **{SMALL})"""
    assert "Traceback" not in files.python("-c", code, cwd=tmp_path, check=True, timeout=120).stderr
    assert sp.verify(tmp_path / "ds", against=tmp_path / "data").ok


def test_unpacking_and_comparing_with_what_was_unpacked(client, tmp_path):
    contents = {f"reads/{number}": samples.mixed(700_000, number) for number in range(5)}
    files.write(tmp_path, {f"{name}.gz": gzip.compress(content, 0) for name, content in contents.items()})
    assert sp.compress("reads", "unpacked", unpack=True, client=client).report.shards > 1
    assert files.read_all("unpacked") == contents
    assert sp.verify("unpacked", against="reads", client=client).compared == 6


def test_workers_give_safetensors_files_their_default(cluster, tmp_path):
    (client, device), stock, weights = cluster, pytest.importorskip("safetensors.numpy"), arrays.field(50_000)
    model = files.write(tmp_path / "model", {"config.json": b"{}", "model.safetensors": stock.save({"w": weights})})
    dataset = sp.compress(model, tmp_path / "ds", client=client, device=device)
    assert (dataset.report.codec, arrays.sizes_by_dtype(dataset)["float32"]) == ("auto", weights.nbytes)
    assert dataset.info()["recipes"][0]["codec"]["name"] == "zstd" and sp.verify(tmp_path / "ds", against=model).ok
