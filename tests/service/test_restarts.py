"""A real service is killed, stopped and upgraded under its jobs."""

import json
import os
import signal
import socket
import stat
from contextlib import contextmanager, suppress
from pathlib import Path

import dask.array as da
import psutil
import pytest

import shardpress as sp
from shardpress.api import calls
from shardpress.api.job import started
from shardpress.cluster.scheduler.job_store import find_in_file
from tests.support import files, samples
from tests.support.processes import Service, environment, wait_until, without_progress
from tests.support.soaks.service_soak import soak

pytestmark = pytest.mark.long

SHARDED = {"chunk_size": 4096, "shard_size": 16384}
ONE_WORKER = {"DASK_SHARDPRESS__WORKERS": "1", "DASK_SHARDPRESS__THREADS_PER_WORKER": "2"}


def shards_in(dest):
    return set(Path(dest).glob("shards/*.idx"))


def test_after_a_kill_each_job_goes_on_or_says_why_not(tmp_path):
    secret, web = "dummy-secret-value", "http://127.0.0.1:9/file"
    files.write(tmp_path, {"waits": b"queued", "gone": b"deleted after its commit"})
    with Service(tmp_path / "service", DASK_SHARDPRESS__JOBS__RUNNING="2", **ONE_WORKER) as service:
        with sp.connect(scheduler_file=service.facts["scheduler_file"]):
            service.cues.give("hold-after-commit")
            committed = sp.submit("gone", "committed", overwrite=True)
            wait_until(lambda: os.path.exists("committed/manifest.json"))
            service.cues.hold("large", 39 * 16384)
            running = sp.submit("large", "running", **SHARDED)
            wait_until(lambda: len(shards_in("running")) == 39)
            umask = os.umask(0o077)
            queued = sp.submit("waits", "queued", codec=sp.get_codec("lz4", level=2), attrs={"a": 1})
            os.umask(umask)
            cancelled = sp.submit("waits", "cancelled")
            assert cancelled.cancel()
            in_options = sp.submit(web, "never", storage_options={"headers": {"Authorization": secret}})
            in_url = sp.submit(f"{web}?signature={secret}", "never")
            in_client = sp.submit(da.ones(4), "arrays")
            wait_until(lambda: in_client.id in str(service.jobs()))
            finished = shards_in("running")
            service.kill()
            for path in (tmp_path / "service/state").iterdir():
                assert stat.S_IMODE(path.stat().st_mode) == 0o600 and secret.encode() not in path.read_bytes()
            os.unlink("gone")
            service.cues.clear()
            late = service.spawn("jobs", running.id, "--wait", "--json")
            assert "the service is down" in late.stderr.readline()
            service.start()

            assert running.result().report.kept_shards == 39 and finished < shards_in("running")
            assert json.loads(late.communicate()[0]) == running.report.to_dict() and late.returncode == 0
            assert committed.result().read("gone") == b"deleted after its commit" and committed.report.size == 24
            assert queued.result().info()["recipes"][0]["codec"]["options"] == {"level": 2}
            assert queued.result().attrs == {"a": 1} and stat.S_IMODE(os.stat("queued").st_mode) == 0o700
            for job, place in ((in_options, "storage options"), (in_url, "URLs")):
                with pytest.raises(sp.ClusterError, match=f"credentials in this job's {place} are never written"):
                    job.result()
            assert in_client.wait(90)
        listed = {job["id"]: job for job in service.jobs()}
        assert "data lived in its client" in listed[in_client.id]["error"] and len(listed) == 7
        assert [listed[job.id]["restarts"] for job in (running, queued, cancelled)] == [1, 1, 0]
        assert "give its --storage-option flags again" in service.run("retry", in_options.id, status=2).stderr
        assert "submit it again" in service.run("retry", in_client.id, status=1).stderr
    assert sp.verify("running", against="large").strays == [] and not os.path.exists("cancelled")
    assert sp.open("committed").info()["generation"] == 1


def test_stopping_suspends_jobs_and_another_build_resumes_them(tmp_path):
    files.write(tmp_path, {"long": samples.mixed(40 * 16384, 3)})
    flags = ["--chunk-size=4K", "--shard-size=16K"]
    with Service(tmp_path / "service", **ONE_WORKER) as service:
        service.cues.give("slow-long", seconds=0.2)
        attached = service.spawn("compress", "long", "-o", "ds", *flags, "--json", *service.where)
        wait_until(lambda: len(shards_in("ds")) >= 2)
        impatient = service.spawn("compress", "long", "-o", "other", *flags, *service.where)
        wait_until(lambda: shards_in("other"))
        service.process.terminate()
        assert service.process.wait() == 0 and service.log.read_text().count(" suspended: ") == 2
        finished = shards_in("ds")
        assert "the service is down" in impatient.stderr.readline()
        impatient.send_signal(signal.SIGINT)
        assert "may not have been cancelled" in impatient.communicate()[1] and impatient.returncode == 130

        service.kill()
        service.cues.clear()
        service.start(another_build=True)
        report, errors = attached.communicate()
        assert attached.returncode == 0 and without_progress(errors).startswith("warning: the service is down"), errors
        assert json.loads(report)["kept_shards"] == len(finished) < 40
        assert "another build" in service.run("jobs", status=1).stderr
    assert sp.verify("ds", against="long").strays == [] and "Traceback" not in service.log.read_text()


@contextmanager
def connected_across_kills(service):
    """If a kill cuts Dask's own attempt to reconnect, its client raises Tornado's ValueError when it is closed."""
    client = sp.connect(scheduler_file=service.facts["scheduler_file"])
    try:
        yield
    finally:
        with suppress(ValueError):
            client.close()


def test_a_job_that_keeps_killing_the_service_fails_alone(tmp_path):
    with Service(tmp_path / "service", **ONE_WORKER) as service:
        with connected_across_kills(service):
            service.cues.hold("large")
            innocent = sp.submit("large", "ds")
            wait_until(lambda: service.cues.logged("held", "large"))
            service.cues.give("kill-service-small")
            killer = sp.submit("small", "never")
            for death in range(1, 6):
                service.process.wait(90)
                service.kill()
                if death == 2:
                    service.cues.release("large")
                service.start(may_die=True)
            with pytest.raises(sp.ClusterError, match="died 5 times while this job ran, the last 3 with no other job"):
                killer.result(90)
            assert innocent.result(90).names == ["large"]
        service.cues.clear()
        assert json.loads(service.run("retry", killer.id, "--wait", "--json").stdout)["size"] == 3000


def test_a_job_that_had_committed_ends_without_waiting_for_its_turn(tmp_path):
    with Service(tmp_path / "service", **ONE_WORKER) as service:
        service.cues.hold("large")
        service.cues.give("hold-after-commit")
        ids = [
            service.run("compress", name, "-o", f"{name}.sp", "--detach").stdout.strip() for name in ("large", "small")
        ]
        wait_until(lambda: os.path.exists("small.sp/manifest.json"))
        service.kill()
        service.cues.withdraw("hold-after-commit")
        service.env["DASK_SHARDPRESS__JOBS__RUNNING"] = "1"
        service.start()
        assert json.loads(service.run("jobs", ids[1], "--wait", "--json").stdout)["size"] == 3000


def test_a_full_state_directory_hangs_nobody(service, client):
    def limit_files(nbytes):
        psutil.Process(service.process.pid).rlimit(psutil.RLIMIT_FSIZE, (nbytes, psutil.RLIM_INFINITY))

    service.cues.hold("small")
    job = sp.submit("small", "ds")
    wait_until(lambda: service.cues.logged("held", "small"))
    limit_files(1)
    try:
        service.cues.release("small")
        for call in (job.result, lambda: sp.submit("small", "other")):
            with pytest.raises(sp.StorageError, match="cannot use the list of jobs"):
                call()
    finally:
        limit_files(psutil.RLIM_INFINITY)
    wait_until(lambda: find_in_file(Path(service.facts["key_file"]).with_name("jobs.sqlite"), job.id).has_ended)
    assert not os.path.exists("ds/manifest.json")


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        env = environment(tmp_path, DASK_SHARDPRESS__PORT=str(port := taken.getsockname()[1]))
        run = files.python("-m", "shardpress", "serve", env=env, timeout=90)
    assert (
        run.stderr.splitlines()[-1].startswith(f"error: port {port} is in use") and "AttributeError" not in run.stderr
    )


def test_a_restore_that_loses_its_worker_while_it_moves_files_goes_on(service, client):
    sp.compress(["small", "large"], "ds")
    service.cues.give("die-after-moving")
    job = started(calls.prepare_decompress("ds", "out"), wait=False)
    assert "died or left" in job.result().warnings[0]
    assert files.contents_of(Path("out")) == {name: Path(name).read_bytes() for name in ("large", "small")}


def test_a_failed_job_is_found_and_retried_from_another_folder(service, tmp_path, monkeypatch):
    failure = service.run("compress", "late", "-o", "ds", "--exclude=late/b", "--level=5", "--detach", status=1).stderr
    done = service.run("compress", "small", "-o", "small.sp", "--detach").stdout.strip()
    [job] = service.jobs("--status=failed", "--search", f"{tmp_path}/LATE", "--since=1h")
    assert job["sources"] == [f"{tmp_path}/late"] and job["settings"]["level"] == "5"
    assert f"  {failure}" in service.run("jobs", "--search", job["id"]).stdout
    assert service.run("jobs", "--until=2020-01-01").stdout == "No job matches\n"

    monkeypatch.chdir(files.write(tmp_path / "late", {"a": b"1", "b": b"2"}))
    again = json.loads(service.run("retry", job["id"], "--json").stdout)
    service.run("jobs", again["id"], "--wait")
    assert again["retry_of"] == job["id"] != again["id"] and sp.open(tmp_path / "ds").names == ["late/a"]
    assert [job["id"] for job in service.jobs("--limit=1")] == [again["id"]]
    assert "is done; only a failed" in service.run("retry", done, status=1).stderr


@pytest.mark.slow
def test_a_short_soak(tmp_path):
    assert soak(tmp_path / "soak", kills=20, seed=0)["restarted"]
