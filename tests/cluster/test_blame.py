"""A job fails for what it has done itself, and its error names that."""

import os
import time
from pathlib import Path

import dask
import dask.array as da
import distributed
import numpy as np
import pytest

import shardpress as sp
from shardpress.cluster.scheduler.pool_worker import CrashCount, WorkerLostError
from tests.support import cues, files
from tests.support.processes import wait_until

pytestmark = pytest.mark.long

PRIVATE = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}


@pytest.fixture
def cued(tmp_path, monkeypatch):
    monkeypatch.setenv(cues.VARIABLE, str(tmp_path / "cues"))
    return cues.Cues(tmp_path / "cues")


@pytest.fixture
def client(cued):
    """By default a `LocalCluster` closes a worker for good if that is down 15 s after any of its deaths."""
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.Client(n_workers=1, threads_per_worker=3, preload=[cues.__name__], **PRIVATE) as client,
    ):
        yield client


def crash():
    time.sleep(0.7)
    os._exit(1)


def wait_for_file(path, result=None):
    wait_until(lambda: os.path.exists(path))
    return result


def test_jobs_outlast_a_task_that_keeps_crashing_their_worker(client, cued, tmp_path):
    cued.hold("large")
    on_files = sp.submit("large", "files")
    blocks = da.ones(8, chunks=8).map_blocks(lambda block: wait_for_file(tmp_path / "go", block), meta=np.ones(0))
    on_blocks = sp.submit(blocks, "blocks")
    wait_until(lambda: cued.logged("held", "large") and on_blocks.status == "running")
    wait_until(lambda: len(*client.processing().values()) == 2)
    with pytest.raises(distributed.KilledWorker):
        client.submit(crash).result()
    cued.release("large")
    Path("go").touch()
    assert on_files.result().read("large") == Path("large").read_bytes() and on_blocks.result().load().sum() == 8


@pytest.mark.slow
def test_a_job_that_crashes_its_worker_spares_the_task_beside_it(client, cued, tmp_path):
    innocent = client.submit(wait_for_file, tmp_path / "go", "done")
    cued.give("crash-small")
    job = sp.submit("small", "ds")
    wait_until(lambda: job._handle.fresh_record().retries == 2)
    Path("go").touch()
    assert innocent.result() == "done"
    with pytest.raises(sp.ClusterError, match="workers were lost on the same work"):
        job.result()


@pytest.mark.slow
def test_a_block_that_crashes_its_worker_fails_its_job(client):
    with pytest.raises(sp.ClusterError, match="workers keep dying on a block"):
        sp.compress(da.ones(8, chunks=8).map_blocks(lambda _: os._exit(1), meta=np.ones(0)), "ds")


@pytest.mark.slow
def test_of_two_jobs_on_blocks_only_the_one_that_crashes_fails(client):
    def blocks(work):
        return da.ones(8, chunks=8).map_blocks(lambda block: work() or block, meta=np.ones(0))

    innocent, culprit = sp.submit(blocks(lambda: time.sleep(3)), "innocent"), sp.submit(blocks(crash), "culprit")
    with pytest.raises(sp.ClusterError, match="workers keep dying on a block"):
        culprit.result()
    assert innocent.result().load().sum() == 8


def test_an_array_is_sent_again_if_its_worker_dies(client, monkeypatch):
    def submit_and_kill(*arguments, submit=client.submit, **options):
        monkeypatch.setattr(client, "submit", submit)
        held = submit(time.sleep, 60, pure=False)
        future = submit(lambda *_: None, held, *arguments[1:], key=options["key"])
        os.kill(*client.run(os.getpid).values(), 9)
        return future

    monkeypatch.setattr(client, "submit", submit_and_kill)
    dataset = sp.compress(np.arange(9), "ds", client=client)
    assert "lost with its worker" in dataset.report.warnings[0] and dataset.load().tolist() == [*range(9)]


def test_deaths_beside_other_tasks_are_forgiven_only_if_those_kill_without_us():
    crashes, shared = CrashCount(), WorkerLostError("died", by_others=True)
    for _ in range(50):
        crashes.note(shared)
        crashes.note(WorkerLostError("has left", had_begun=False, by_others=True))
    with pytest.raises(sp.ClusterError, match="12 workers were lost"):
        for _ in range(12):
            crashes.note(shared)


@pytest.mark.parametrize("first_line", ["", "import os; os.mkdir('made')"], ids=["plain", "cannot run twice"])
def test_a_script_without_a_main_guard_is_told_so(first_line):
    Path("job.py").write_text(f"{first_line}\nimport shardpress as sp\nsp.compress('small', 'ds', workers=1)\n")
    run = files.python("job.py", cwd=".", timeout=90)
    assert run.returncode == 1 and 'under `if __name__ == "__main__":`' in run.stderr.splitlines()[-1]
    assert run.stderr.count("Traceback") == 1 + bool(first_line)
