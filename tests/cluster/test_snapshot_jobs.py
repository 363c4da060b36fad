"""Snapshots on a service with two workers."""

import json
from pathlib import Path

import pytest

import shardpress as sp
from tests.support.processes import wait_until
from tests.support.snapshots import KIB, MIB, all_snapshots, is_anywhere_in, noise, put, restored, take

pytestmark = pytest.mark.long

SMALL = {"shard_size": "256KiB", "chunk_size": "64KiB", "device": "auto"}
BIG, SECRET = noise(2 * MIB), noise(99, 1)


def test_each_command_is_a_job_and_the_workers_store_equal_bytes_once(service, client):
    put({f"copy-{number}": BIG for number in range(6)} | {"secret": SECRET})
    assert take("monday", **SMALL).stored_size < 1.04 * len(BIG)
    expected = put({"shifted": b"!" + BIG, "secret": SECRET})
    assert take("tuesday", **SMALL).stored_size < MIB and restored() == expected
    assert sp.diff("ds", "monday", "tuesday").added == ["work/shifted"]
    assert sp.remove("ds", "work/secret").snapshots == ["monday", "tuesday"] and not is_anywhere_in("ds", SECRET)
    assert json.loads(service.run("forget", Path("ds").absolute(), "monday", "--json", *service.where).stdout)[
        "snapshots"
    ]
    assert all_snapshots() == {"tuesday": {"work/shifted": b"!" + BIG}} and sp.verify("ds").strays == []
    jobs = json.loads(service.run("jobs", "--json").stdout)
    assert {"diff", "remove", "forget"} <= {job["kind"] for job in jobs if job["status"] == "done"}


@pytest.mark.parametrize("cue", ["die-before-commit", "die-after-commit"])
def test_a_worker_dies_in_the_commit_of_forget(service, client, cue):
    take("monday", {"old": noise(90 * KIB), "kept": SECRET}, workers=0)
    take("tuesday", {"kept": SECRET}, workers=0)
    service.cues.give(cue)
    assert sp.forget("ds", "monday").rewritten_shards == 1
    assert all_snapshots() == {"tuesday": {"work/kept": SECRET}} and sp.verify("ds", workers=0).strays == []


def test_a_file_that_changes_is_read_again_and_a_job_beside_it_lands_too(service, client):
    put({"held": BIG})
    service.cues.hold("held")
    job = sp.submit("work", "ds", snapshot="cluster", **SMALL)
    wait_until(lambda: service.cues.logged("held", "held"))
    sp.compress("small", "ds", snapshot="local", workers=0)
    expected = put({"held": BIG[::-1]})
    service.cues.release("held")
    assert job.result().snapshot == "cluster" and restored() == expected
    assert list(all_snapshots()) == ["local", "cluster"] and sp.verify("ds").strays == []
