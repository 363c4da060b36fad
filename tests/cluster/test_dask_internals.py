"""Each use of Dask's undocumented parts, on a cluster in this process.

`make test-newest-dask` runs this file again with the newest release of Dask.
"""

import logging
import os
import sys
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
from tornado.web import RequestHandler

import shardpress as sp
from shardpress.cluster import dask_internals as internals
from shardpress.service import launch
from shardpress.service.web.gate import guard
from tests.support.processes import wait_until

PRIVATE = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
IN_PROCESS = {"processes": False, "n_workers": 1, "threads_per_worker": 1, **PRIVATE}


@pytest.fixture(scope="module")
def client():
    with distributed.Client(protocol="tls", security=True, **IN_PROCESS) as client:
        yield client


@pytest.fixture
def scheduler(client):
    return client.cluster.scheduler


@pytest.fixture
def worker(client):
    [worker] = client.cluster.workers.values()
    return worker


@pytest.fixture
def known_worker(scheduler):
    [address] = internals.worker_addresses(scheduler)
    return internals.DaskWorker(scheduler, address)


def on_loop(owner, coroutine):
    return internals.run_on_loop(owner, coroutine).result(60)


async def reverse(message):
    return message[::-1]


def test_calls_reach_our_handlers(client, scheduler, worker, known_worker):
    assert on_loop(client, internals.call_scheduler(client, "reverse", b"ab")) is None
    for server in (scheduler, worker):
        internals.add_handler(server, "reverse", reverse)
    assert on_loop(client, internals.call_scheduler(client, "reverse", b"ab")) == b"ba"
    assert on_loop(worker, known_worker.call("reverse", b"cd")) == b"dc"


def test_messages_ride_on_a_workers_stream_and_its_heartbeats(scheduler, worker, known_worker):
    received = []
    internals.receive_from_workers(scheduler, "note", received.append)
    internals.send_to_scheduler(worker, "note", b"text")
    assert known_worker.heartbeat == {}
    internals.add_to_heartbeats(worker, lambda: {"count": 3})
    wait_until(lambda: received == [b"text"] and known_worker.heartbeat == {"count": 3})


def test_a_client_keeps_an_object(client):
    assert internals.kept_with(client, "ours", object) is internals.kept_with(client, "ours", object)


def test_what_the_scheduler_knows_of_a_worker(worker, known_worker, monkeypatch):
    assert (known_worker.address, known_worker.name, known_worker.has_nanny) == (worker.address, "0", False)
    assert known_worker.is_running and internals.thread_count(worker) == 1
    for name, value in {"gpu_utilization": 50, "gpu_memory_used": 1, "gpu-memory-total": 2}.items():
        monkeypatch.setitem(worker.metrics, name, lambda _, value=value: value)
    wait_until(lambda: known_worker.gpu)


def test_a_task_holds_its_thread_until_it_secedes(client, known_worker):
    def hold():
        distributed.Event("secede").wait()
        distributed.secede()
        distributed.Event("end").wait()

    assert client.submit(internals.is_task_thread).result() and not internals.is_task_thread()
    secede, end, future = distributed.Event("secede"), distributed.Event("end"), client.submit(hold, key="theirs-1")
    wait_until(lambda: known_worker.is_taken)
    with mock.patch.object(internals, "NAME", "theirs"):
        assert not known_worker.is_taken and not known_worker.has_seceded(future.key)
    secede.set()
    wait_until(lambda: known_worker.has_seceded(future.key))
    assert not known_worker.is_taken
    end.set()
    future.result()


def test_one_worker_gets_a_plugin(worker):
    assert internals.plugin_of(worker, "ours") is None
    on_loop(worker, internals.add_plugin(worker, "ours", plugin := distributed.WorkerPlugin()))
    assert internals.plugin_of(worker, "ours") is plugin


def test_the_schedulers_own_tasks_share_a_span_that_does_not_grow(client, scheduler):
    span = internals.SharedSpan(scheduler, "ours")

    async def run_tasks():
        async with await internals.connect_to_itself(scheduler, "own") as own:
            for name in "abc":
                with span.annotation():
                    future = own.submit(abs, -1, key=name)
                assert await future == 1
                future.release()

    on_loop(client, run_tasks())
    wait_until(lambda: not scheduler.tasks.keys() & set("abc"))
    [found] = (each for each in scheduler.extensions["spans"].spans.values() if each.name == ("ours",))
    assert len(found.groups) == 3
    span.trim()
    assert len(found.groups) == 1


def test_tasks_can_be_kept_from_stealing(client, scheduler):
    futures = [client.submit(abs, 1, key=f"{name}-1") for name in ("fixed", "movable")]
    distributed.wait(futures)
    internals.never_steal("fixed")
    ratios = [scheduler.extensions["stealing"].steal_time_ratio(scheduler.tasks[future.key]) for future in futures]
    assert ratios[0] == (None, None) != ratios[1]


def test_the_idle_timeout_is_postponed(scheduler):
    since = wait_until(scheduler.check_idle)
    time.sleep(0.01)
    internals.postpone_idle_timeout(scheduler)
    assert wait_until(scheduler.check_idle) > since


def test_the_dashboard_gets_a_page(client, scheduler):
    class Ours(RequestHandler):
        def get(self):
            self.write("ours")

    assert internals.add_dashboard_page(scheduler, "ours", lambda path: [(path, Ours)]) == "/ours"
    site = internals.web_address(scheduler)
    with urllib.request.urlopen(f"{site}/ours") as ours, urllib.request.urlopen(f"{site}/workers") as theirs:
        assert ours.read() == b"ours" and b'href="ours"' in theirs.read()


def test_a_gate_replaces_the_routes_and_the_web_servers_can_be_closed():
    def status(path):
        try:
            return urllib.request.urlopen(site + path).status
        except urllib.error.HTTPError as error:
            return error.code

    with (
        dask.config.set({"distributed.scheduler.http.routes": [launch.NO_ROUTES_YET]}),
        distributed.LocalCluster(protocol="tcp", preload=[launch.NO_WEB_SERVER], **IN_PROCESS) as cluster,
    ):
        scheduler, site = cluster.scheduler, internals.web_address(cluster.scheduler)
        assert [worker.services for worker in scheduler.workers.values()] == [{}]
        assert [status(path) for path in ("/status", "/health")] == [403, 403]
        guard(scheduler, "t")
        paths = ("/status", "/sitemap.json", "/health", "/metrics", "/status?token=t", "/info?token=t")
        assert list(map(status, paths)) == [403, 403, 200, 200, 200, 403]  # a redirect loses the token
        on_loop(cluster, internals.close_web_server(scheduler))
        assert not internals.has_web_server(scheduler)
        with pytest.raises(OSError, match="refused"):
            status("/health")


def wait_for_release():
    wait_until(lambda: os.path.exists("released"))


def test_a_workers_death_names_its_tasks_and_makes_them_suspects():
    with distributed.Client(protocol="tcp", **IN_PROCESS | {"n_workers": 2}, set_as_default=False) as client:
        scheduler, future = client.cluster.scheduler, client.submit(wait_for_release, key="present")
        [dead] = wait_until(lambda: [address for address, keys in client.processing().items() if keys])
        on_loop(client, scheduler.remove_worker(dead, stimulus_id="test"))
        assert (False, {future.key}) in [internals.departure_in(event) for _, event in client.get_events(dead)]
        [other] = internals.worker_addresses(scheduler)
        assert internals.DaskWorker(scheduler, other).suspect_tasks() == [future.key]
        assert internals.keys_and_address(client) == (client.security, scheduler.address)
        Path("released").touch()


def test_a_task_that_failed_through_another_is_retried(client, scheduler, tmp_path):
    async def retried():
        assert not internals.is_pending(scheduler, future.key)
        internals.await_again(future)
        internals.retry_task(scheduler, future.key)
        assert internals.is_pending(scheduler, future.key)
        return await future

    future = client.compute(dask.delayed(len)(dask.delayed((tmp_path / "late").read_text)()), optimize_graph=False)
    assert isinstance(future.exception(), FileNotFoundError)
    (tmp_path / "late").write_text("abc")
    assert on_loop(client, retried()) == 3


def test_a_worker_that_dies_before_it_starts_is_recognised():
    with (
        pytest.raises(RuntimeError) as raised,
        mock.patch.dict(sys.modules, __main__=SimpleNamespace(__spec__=None, __file__="/absent")),
    ):
        distributed.LocalCluster(n_workers=1, **PRIVATE)
    assert internals.died_before_starting(raised.value.__cause__) and not internals.died_before_starting(raised.value)


def test_an_adaptive_cluster_takes_our_target_and_retires_its_worker_quietly():
    class Listener(distributed.SchedulerPlugin):
        def log_event(self, topic, msg):
            retired.extend([topic] * (internals.departure_in(msg) == (True, set())))

    wanted, retired = [1], []
    options = IN_PROCESS | {"n_workers": 0, "protocol": "tcp", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        assert internals.dashboard_of(cluster.scheduler) is None and internals.scheduler_is_running(cluster)
        assert internals.client_status(client) == "running"
        cluster.scheduler.add_plugin(Listener())
        internals.ask_for_workers(cluster.scheduler, lambda: wanted[0])
        cluster.adapt(minimum=0, maximum=1, interval="20ms")
        [address] = wait_until(client.nthreads)
        [worker] = cluster.workers.values()
        internals.close_quietly(worker)
        beat = logging.makeLogRecord({"funcName": worker.heartbeat.__name__})
        is_logged = [bool(logging.getLogger("distributed.worker").filter(beat))]

        class AtClose(distributed.WorkerPlugin):
            def teardown(self, worker):
                is_logged.append(bool(logging.getLogger("distributed.worker").filter(beat)))

        on_loop(worker, internals.add_plugin(worker, "at-close", AtClose()))
        wanted[0] = 0
        wait_until(lambda: len(is_logged) == 2)
        assert is_logged == [True, False] and address in retired
    wait_until(lambda: not internals.scheduler_is_running(cluster))
    assert internals.client_status(client) == "closed"


def test_a_worker_that_dask_gave_up_on_comes_back(monkeypatch):
    monkeypatch.setattr(internals, "REFILL_MILLISECONDS", 50)
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"}),
        distributed.LocalCluster(n_workers=1, scheduler_kwargs={"dashboard": False}, **PRIVATE) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        internals.keep_workers_up(cluster)
        [first] = client.nthreads()
        assert internals.DaskWorker(cluster.scheduler, first).has_nanny
        client.retire_workers([first])
        wait_until(lambda: set(client.nthreads()) - {first})
        assert client.submit(abs, -7).result() == 7


def test_dasks_own_configuration_files_are_found(tmp_path, monkeypatch):
    (tmp_path / "ours.yaml").write_text("ours: {}")
    (tmp_path / "theirs.yaml").write_text("theirs: {}")
    monkeypatch.setattr(dask.config, "paths", [str(tmp_path)])
    assert internals.config_files_with("ours") == [tmp_path / "ours.yaml"]


def test_dask_cuda_names_the_visible_gpus(monkeypatch):
    pytest.importorskip("dask_cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    assert internals.visible_gpus() == ["3", "1"]


def test_whole_jobs(client):
    assert sp.compress("large", "ds", shard_size="64KiB", client=client, device="cpu").report.shards == 10
    assert sp.verify("ds", against="large", client=client, device="cpu").ok
    dataset = sp.compress(da.arange(4000, chunks=1000), "array", client=client, device="cpu")
    assert np.array_equal(dataset.to_dask().compute(), np.arange(4000))
    site = client.dashboard_link.removesuffix("/status")
    with urllib.request.urlopen(f"{site}/compression") as page, urllib.request.urlopen(f"{site}/metrics") as metrics:
        assert page.status == 200 and b'shardpress_jobs_ended_total{status="done"} 3' in metrics.read()
