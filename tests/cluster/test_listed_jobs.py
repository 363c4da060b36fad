"""Loads, Zarr writes and single files are jobs like any other, and a cluster shows them."""

import threading

import dask.array as da
import distributed
import numpy as np
import pytest
import zarr

import shardpress as sp
from shardpress.cli import text
from shardpress.engine import pipeline
from shardpress.errors import TransientStorageError
from tests.support.processes import listed_jobs, wait_until

ARRAY = np.arange(60_000).reshape(60, 1000)
CLUSTER = {"n_workers": 1, "threads_per_worker": 2, "processes": False, "protocol": "tcp://"}
CLUSTER |= {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return sp.compress(ARRAY, "ds", shard_size="64KiB", device="cpu")


@pytest.fixture(scope="module")
def client():
    with distributed.Client(**CLUSTER) as client:
        yield client


STARTS = {
    "load": lambda dataset: dataset.submit_load(),
    "to_zarr": lambda dataset: sp.submit_zarr(da.from_array(ARRAY, 20), "store", device="cpu"),
    "compress": lambda dataset: sp.submit(__file__, "file.zst", format="file", device="cpu"),
}


def before_each_call(monkeypatch, action):
    for name in ("encode", "decode"):
        call = getattr(pipeline, name)
        monkeypatch.setattr(pipeline, name, lambda *given, call=call, **more: (action(), call(*given, **more))[1])


def listed(client, job):
    return next((record for record in listed_jobs(client) if record.id == job.id), None)


@pytest.mark.parametrize("kind", STARTS)
def test_it_has_progress_retries_a_report_and_a_row(kind, client, dataset, monkeypatch, quick_retries):
    failures = [TransientStorageError("not now")]

    def fail_once():
        if failures:
            raise failures.pop()

    before_each_call(monkeypatch, fail_once)
    result = (job := STARTS[kind](dataset)).result()
    assert job.progress.done == job.progress.total == job.report.size > 0 and job.progress.stored > 0
    assert job.report.devices == ["cpu"] and job.report.warnings == ["trying again: not now"]
    wait_until(lambda: (row := listed(client, job)) and row.has_ended)
    assert (listed(client, job).kind, listed(client, job).status, listed(client, job).retries) == (kind, "done", 1)
    assert sp.get_job(job.id, client=client).result() == job.report and list(text.describe_report(job.report))
    if kind != "compress":
        assert np.array_equal(result if kind == "load" else zarr.open_array("store")[...], ARRAY)


@pytest.mark.parametrize("from_cluster", [False, True])
@pytest.mark.parametrize("kind", STARTS)
def test_it_can_be_cancelled_and_leaves_nothing(kind, from_cluster, client, dataset, monkeypatch, tmp_path):
    begun, before = threading.Event(), sorted(tmp_path.iterdir())

    def hold():
        begun.set()
        wait_until(lambda: sp.retry.raise_if_stopped())

    before_each_call(monkeypatch, hold)
    job = STARTS[kind](dataset)
    wait_until(lambda: begun.is_set() and listed(client, job))
    assert (sp.get_job(job.id, client=client) if from_cluster else job).cancel()
    with pytest.raises(sp.CancelledError):
        job.result()
    assert job.report is None and sorted(tmp_path.iterdir()) == before


def test_only_a_long_load_is_listed(client, dataset, monkeypatch):
    def loads():
        return sum(record.kind == "load" for record in listed_jobs(client))

    before = loads()
    monkeypatch.setattr("shardpress.api.load.JOB_FROM_NBYTES", ARRAY.nbytes)
    assert np.array_equal(dataset["data"][:59], ARRAY[:59]) and np.array_equal(dataset.to_dask().compute(), ARRAY)
    assert np.array_equal(dataset.load(), ARRAY)
    wait_until(lambda: loads() == before + 1)


def test_a_load_outlives_the_cluster_that_shows_it(dataset, monkeypatch):
    closed = threading.Event()
    before_each_call(monkeypatch, closed.wait)
    with distributed.Client(**CLUSTER) as own:
        job = dataset.submit_load()
        wait_until(lambda: listed(own, job))
    closed.set()
    assert np.array_equal(job.result(), ARRAY)
