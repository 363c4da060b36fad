"""Jobs on `shardpress serve`, from several clients."""

import json
import os
import stat
from pathlib import Path

import distributed
import numpy as np
import psutil
import pytest

import shardpress as sp
from tests.support import files
from tests.support.processes import kill_group, wait_until

pytestmark = pytest.mark.long

SHARDED = ("--chunk-size", "4K", "--shard-size", "16K")


def test_it_listens_on_loopback_and_only_its_owner_has_the_key(service, tmp_path):
    processes = [psutil.Process(service.process.pid), *service.workers()]
    listening = [c.laddr for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {address.ip for address in listening} == {"127.0.0.1"}
    key = service.facts["key_file"]
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (key, os.path.dirname(key))] == [0o600, 0o700]
    address = service.facts["address"]
    for target, security in [(address, distributed.Security.temporary()), (address.replace("tls", "tcp"), None)]:
        with pytest.raises(OSError):
            distributed.Client(target, security=security, timeout=0.5)
    service.run("jobs", "--scheduler", address.removeprefix("tls://"))

    os.chmod(key, 0o640)
    refusal = service.run("jobs", status=1).stderr
    os.chmod(key, 0o600)
    assert "is open to other accounts" in refusal


def test_a_second_service_does_not_take_the_firsts_place(service):
    assert "already running" in service.run("serve", status=1).stderr
    assert os.path.exists(service.facts["scheduler_file"])


def test_a_detached_job_is_listed_followed_and_found_from_python(service, client):
    service.cues.hold("large", 10 * 16384)
    job_id = service.run("compress", "large", "-o", "ds", *SHARDED, "--level=5", "--detach").stdout.strip()
    job = sp.get_job(job_id)
    wait_until(lambda: job.progress.done)
    [row] = [line for line in service.run("jobs").stdout.splitlines() if job_id in line]
    assert all(part in row for part in ("running", "% of 640 KiB", "ratio", "left", os.path.abspath("ds")))
    service.cues.release("large")
    assert json.loads(service.run("jobs", job_id, "--wait", "--json").stdout)["shards"] == 40
    assert job.result().read("large") == Path("large").read_bytes()
    assert job.result().info()["recipes"][0]["codec"]["options"] == {"level": 5}
    assert "was not cancelled: it is done" in service.run("cancel", job_id, status=1).stderr


def test_a_detached_job_that_cannot_start_says_so(service):
    assert "No such file" in service.run("compress", "absent", "-o", "ds", "--detach", status=1).stderr
    assert "has no job 'f00'" in service.run("cancel", "f00", status=1).stderr


def test_python_detaches_to_the_service_and_exits(service):
    service.cues.hold("large")
    code = "import shardpress as sp; print(sp.submit('large', 'ds', detach=True).id)"
    job_id = files.python("-c", code, cwd=".", env=service.env, check=True, timeout=60).stdout.strip()
    service.cues.release("large")
    code = f"import shardpress as sp; print(sp.get_job('{job_id}').result().names)"
    run = files.python("-c", code, cwd="/", env=service.env, timeout=60)
    assert (run.stdout, run.stderr) == ("['large']\n", "")


def test_a_job_finishes_though_its_client_was_killed(service, client):
    service.cues.hold("large")
    command = service.spawn("compress", "large", "-o", "ds", *SHARDED, *service.where)
    wait_until(lambda: service.cues.logged("held", "large"))
    kill_group(command)
    service.cues.release("large")
    newest = json.loads(service.run("jobs", "--json").stdout)[-1]
    assert sp.get_job(newest["id"], client=client).result().report.shards == 40
    assert sp.verify("ds", against="large").ok


def test_a_closed_client_says_that_its_job_goes_on(service, client):
    service.cues.hold("large")
    with sp.connect(scheduler_file=service.facts["scheduler_file"]):
        job = sp.submit("large", "ds")
    with pytest.raises(sp.ClusterError, match=f"job {job.id} goes on"):
        job.result()
    service.cues.release("large")
    assert sp.get_job(job.id, client=client).result().names == ["large"]


def test_a_small_job_passes_a_large_one_that_holds_every_lane(service, client):
    service.cues.hold("large")
    large = sp.submit("large", "large.sp", chunk_size=4096, shard_size=16384)
    wait_until(lambda: len(service.cues.logged("held", "large")) == 4)
    assert sp.compress("small", "small.sp").names == ["small"]
    assert (large.status, large.progress.done) == ("running", 0)
    service.cues.release("large")
    assert large.result().report.shards == 40


def test_cancel_stops_the_work_and_a_rerun_keeps_the_finished_shards(service, client):
    def has_heard(job_id, dask_worker):
        return dask_worker.plugins["shardpress"].was_stopped(job_id)

    service.cues.hold("large", 24 * 16384)
    job = sp.submit("large", "ds", chunk_size=4096, shard_size=16384)
    wait_until(lambda: job.progress.done >= 4 * 16384)
    with service.spawn("cancel", job.id) as cancel:
        wait_until(lambda: all(client.run(has_heard, job.id).values()))
        service.cues.release("large")
        assert cancel.communicate()[0] == f"Cancelled job {job.id}\n" and cancel.returncode == 0
    with pytest.raises(sp.CancelledError):
        job.result()
    left = set(os.listdir("ds/shards"))
    service.cues.clear()
    report = sp.compress("large", "ds", chunk_size=4096, shard_size=16384).report
    assert 4 <= report.kept_shards == len(left) / 2 < 40 and left < set(os.listdir("ds/shards"))
    assert len(service.cues.logged("reads", "large")) == 40  # each is written or compared, and none both


def test_the_service_keeps_to_the_sources_privacy_and_the_clients_umask(service, client):
    os.chmod("large", 0o600)
    assert sp.compress("large", "private", shard_size="128K").report.private_to == "owner"
    umask = os.umask(0o077)
    try:
        sp.compress({"array": np.ones(3)}, "masked", client=client)
        sp.compress("small", "masked", append=True)
        sp.decompress("masked", "out")
    finally:
        os.umask(umask)
    paths = [*Path("private").rglob("*"), *Path("masked").rglob("*"), Path("out/array.npy")]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o600, 0o700}


def test_repair_is_a_job_like_any_other(service, client):
    sp.compress("large", "ds", shard_size="128K")
    before = files.contents_of(Path("ds"))
    for path in [Path("ds/manifest.json"), *Path("ds/shards").glob("*.idx")]:
        path.unlink()
    assert service.run("repair", "ds", *service.where).stdout.count("Rebuilt: ") == 6
    assert files.contents_of(Path("ds")) == before and "repair" in service.run("jobs").stdout


def test_of_two_jobs_on_one_destination_one_wins(service, client):
    service.cues.hold("large")
    loser = sp.submit("large", "ds", chunk_size=4096, shard_size=16384)
    wait_until(lambda: service.cues.logged("held", "large"))
    service.run("compress", "small", "-o", "ds", "--workers", "1")  # on another cluster
    service.cues.release("large")
    with pytest.raises(sp.StorageError, match="another job wrote"):
        loser.result()
    assert sp.verify("ds", against="small").strays == []


def test_a_transient_error_on_a_worker_is_retried_and_counted(service, client):
    before = service.metrics()[("shardpress_retries_total",)]
    service.cues.give("hiccup-small")
    job = sp.submit("small", "ds")
    assert "Stale file handle" in job.result().report.warnings[0]
    assert json.loads(service.run("jobs", job.id, "--json").stdout)["retries"] == 1
    assert service.metrics()[("shardpress_retries_total",)] == before + 1


def test_workers_keep_to_the_clients_umask_and_earlier_warnings_are_shown(service, tmp_path):
    os.mkfifo(files.write(tmp_path / "data", {"file": b"1"}) / "pipe")
    before = os.umask(0o077)
    job_id = service.run("compress", "data", "-o", "ds", "--detach").stdout.strip()
    os.umask(before)
    assert "warning: skipped the FIFO" in service.run("jobs", job_id, "--wait").stderr
    assert stat.S_IMODE(os.stat("ds").st_mode) == 0o700
