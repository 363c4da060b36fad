"""Real processes die. Each test ends in a verified dataset, or in a clear error with the old data whole."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import shardpress as sp
from tests.support import files
from tests.support.processes import COMMAND, Service, is_gone, spawn, wait_until, without_progress
from tests.support.soaks.soak import soak
from tests.support.steps import Steps, run_tasks

pytestmark = pytest.mark.long

SHARDED = {"chunk_size": 4096, "shard_size": 16384}


def assert_holds(*names):
    assert sp.verify("ds", against=names, workers=0).strays == []
    assert sp.open("ds").names == sorted(names)


def test_a_worker_is_killed(service, client):
    service.cues.hold("large", 20 * 16384)
    job = sp.submit("large", "ds", **SHARDED)
    [(pid, _), *_] = wait_until(lambda: service.cues.logged("held", "large"))
    os.kill(pid, signal.SIGKILL)
    service.cues.release("large")
    assert "died or left" in job.result().report.warnings[0]
    assert_holds("large")


@pytest.mark.parametrize(("moment", "mode"), [("before", "overwrite"), ("after", "append")])
def test_the_worker_that_commits_is_killed(service, client, moment, mode):
    sp.compress("small", "ds")
    service.cues.give(f"die-{moment}-commit")
    dataset = sp.compress("large", "ds", **SHARDED, **{mode: True})
    assert "died or left" in dataset.report.warnings[0] and dataset.info()["generation"] == 2
    assert_holds("large", *["small"] * (mode == "append"))


def test_a_poisoned_worker_is_restarted(service, client):
    client.wait_for_workers(2)  # the test before has killed one, and the metrics may not show that yet
    before = {worker.pid for worker in service.workers()}
    service.cues.give("poison-large")
    assert "is being restarted" in sp.compress("large", "ds", **SHARDED).report.warnings[0]
    wait_until(lambda: len({worker.pid for worker in service.workers()} - before) == 1)
    assert_holds("large")
    client.wait_for_workers(2)


def test_work_that_kills_workers_fails_alone(service, client):
    service.cues.give("slow-large", seconds=0.3)
    service.cues.give("crash-small")
    innocent = sp.submit("large", "ds", **SHARDED)
    with pytest.raises(sp.ClusterError, match="4 workers were lost on the same work"):
        sp.compress("small", "small.sp")
    service.cues.clear()
    innocent.result()
    assert_holds("large")


@pytest.mark.parametrize(
    ("victim", "stop"),
    [
        ("serve", "SIGTERM"),
        ("compress", "Ctrl-C"),
        pytest.param("serve", "Ctrl-C", marks=pytest.mark.slow),
        pytest.param("compress", "SIGTERM", marks=pytest.mark.slow),
    ],
)
def test_a_signal_stops_the_work_and_leaves_no_process(tmp_path, victim, stop):
    with open("endless", "wb") as file:
        file.truncate(1 << 40)
    arguments = ["compress", "endless", "-o", "ds", "--shard-size=64M", "--device=cpu"]
    if victim == "serve":
        service = Service(tmp_path / "service")
        service.run(*arguments, "--detach")
        process, log = service.process, service.log
    else:
        with (log := tmp_path / "log").open("w") as errors:
            process = spawn([*COMMAND, *arguments, "--workers=2", "--quiet"], stderr=errors)
    try:
        wait_until(lambda: list(Path("ds").glob("shards/*.idx")))
        children = psutil.Process(process.pid).children(recursive=True)
    finally:
        os.killpg(process.pid, signal.SIGINT) if stop == "Ctrl-C" else process.terminate()
    process.communicate()
    assert process.returncode == (0 if victim == "serve" else 130) and len(children) >= 2
    wait_until(lambda: all(map(is_gone, children)))
    assert len(list(Path("ds").glob("shards/*.zst"))) == len(list(Path("ds").glob("shards/*.idx")))
    assert not os.path.exists("ds/manifest.json") and not (tmp_path / "service/state/scheduler.json").exists()
    assert "Traceback" not in log.read_text()


def test_a_disk_that_is_really_full(tmp_path, private_mounts):
    files.write(tmp_path, {"noise": os.urandom(3 << 20)})
    script = """set -u; mkdir disk; mount -t tmpfs -o size=2M none disk
        "$@" compress small -o disk/ds --quiet
        "$@" compress noise -o disk/ds --shard-size 256K --overwrite --workers 1 --device cpu; echo "status $?"
        "$@" verify disk/ds --against small --quiet && mount -o remount,size=8M disk &&
        "$@" compress noise -o disk/ds --shard-size 256K --overwrite --json && cp -r disk/ds ds"""
    run = subprocess.run([*private_mounts, "bash", "-c", script, "-", *COMMAND], capture_output=True, text=True)
    [error], (status, report) = without_progress(run.stderr).splitlines(), run.stdout.splitlines()
    assert error.startswith("error: cannot write") and error.endswith("No space left on device")
    assert status == "status 1" and json.loads(report)["kept_shards"] >= 4
    assert_holds("noise")


@pytest.mark.parametrize("kills_of_each_kind", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_short_soak(tmp_path, kills_of_each_kind):
    assert soak(tmp_path, kills=4 * kills_of_each_kind, seed=0)["cluster"] == kills_of_each_kind


def test_a_job_that_may_have_committed_does_not_say_that_it_was_cancelled(tmp_path):
    with Service(tmp_path / "service", DASK_SHARDPRESS__WORKERS="1") as service:
        service.cues.give("die-after-commit")
        with sp.connect(scheduler_file=service.facts["scheduler_file"]):
            job = sp.submit("small", "ds")
            wait_until(lambda: job._handle.fresh_record().retries)
            assert not job.cancel() and job.status in ("failed", "done")
    assert sp.verify("ds", against="small").ok


def test_two_workers_run_the_same_shard_tasks_at_once(service, client):
    job = Steps("small")
    service.cues.hold("small")
    attempts = [client.submit(run_tasks, job.tasks, workers=[address], pure=False) for address in client.nthreads()]
    wait_until(lambda: len({pid for pid, _ in service.cues.logged("held", "small")}) == 2)
    service.cues.release("small")
    first, second = client.gather(attempts)
    assert [written.shard for written, _ in first] == [written.shard for written, _ in second]
    assert len(os.listdir("ds/shards")) == 2 * len(first)
    job.finish(first)
    assert_holds("small")


def test_a_worker_that_is_slow_to_come_back_is_replaced(tmp_path):
    impatient = {"DASK_SHARDPRESS__WORKERS": "1", "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "10ms"}
    with Service(tmp_path / "service", **impatient) as service:
        service.workers()[0].kill()
        with sp.connect(scheduler_file=service.facts["scheduler_file"]) as client:
            assert sp.submit("small", "ds").result(timeout=90).names == ["small"]
            assert list(client.run(lambda dask_worker: dask_worker.services).values()) == [{}]
