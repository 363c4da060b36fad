"""Closing a cluster is no error, even in the middle of a worker's heartbeat."""

import subprocess

import pytest

from tests.support import cues, files
from tests.support.processes import COMMAND, environment

pytestmark = pytest.mark.long

COMPLAINT = "Failed to communicate with scheduler during heartbeat"
LAUNCH = "from shardpress.service.launch import started\nwith started(1, 'cpu') as client:\n    "
JOB = "import shardpress as sp; sp.compress('small', 'ds', client=client)"
SCRIPTS = {
    "before any job": LAUNCH + "pass",
    "after a restart": LAUNCH + f"client.restart_workers(list(client.nthreads())); {JOB}",
}


@pytest.fixture
def env(tmp_path):
    given = cues.Cues(tmp_path / "cues")
    given.give("beat-while-closing")
    yield environment(tmp_path)
    assert given.logged("beats", "closing")


def test_a_command_prints_nothing_of_it(env):
    command = [*COMMAND, "compress", "small", "-o", "ds", "--workers=1", "--device=cpu", "--quiet"]
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize("moment", SCRIPTS)
def test_a_worker_closes_quietly(env, moment):
    assert files.python("-c", SCRIPTS[moment], cwd=".", env=env, check=True, timeout=120).stderr == ""


def test_a_running_workers_failed_heartbeat_is_still_logged(client):
    async def cut_off(dask_worker):
        beat = await cues.begin_heartbeat(dask_worker)
        dask_worker.rpc.remove(dask_worker.scheduler.address)
        await beat

    client.run(cut_off)
    logs = client.get_worker_logs().values()
    assert [any(COMPLAINT in line for _, line in log) for log in logs] == [True, True]
