"""Kill a service at random moments under a stream of jobs. Each must end once, and take effect once.

python -m tests.support.soaks.service_soak --kills 100 --seed 1
"""

import argparse
import json
import logging
import random
import sqlite3
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import shardpress as sp
from shardpress.api import calls
from shardpress.api.compressing import prepare_compress
from shardpress.api.job import started
from shardpress.cluster.client.connection import close_client
from shardpress.service.connect import connect
from tests.support import files, samples
from tests.support.processes import Service, is_gone, kill_group, wait_until

KINDS = ("new", "overwrite", "append", "snapshot", "restore", "verify")
SHARDED = {"chunk_size": 4096, "shard_size": 1 << 16}
SOURCES, IN_FLIGHT = 8, 8
LONGEST_LIFE_SECONDS = 3.5
# A job is failed, as it should be, at its fifth death in a row. So the kills pause for one that has had three.
NEARLY_BLAMED = "SELECT id FROM jobs WHERE json_extract(state, '$.deaths') >= 3"


class Stream(threading.Thread):
    """It keeps a few jobs on the service, and follows each one through the handle that it got for it."""

    def __init__(self, folder, scheduler_file, rng):
        super().__init__(daemon=True)
        self.folder, self.scheduler_file, self.rng = folder, scheduler_file, rng
        self.accepted, self.is_over, self.client, self.error = [], threading.Event(), None, None

    def run(self):
        number = 0
        try:
            while not self.is_over.wait(0.01):
                if sum(not job.wait(0) for *_, job in self.accepted[-50:]) < IN_FLIGHT:
                    with suppress(sp.ClusterError):
                        self.submit(number := number + 1)
        except BaseException as error:
            self.error = error

    def submit(self, number):
        if not self.client or self.client.status != "running":
            self.client = None
            wait_until(lambda: self.is_over.is_set() or Path(self.scheduler_file).exists())
            self.client = connect(None, self.scheduler_file)
        kind, folder, on = self.rng.choice(KINDS), self.folder, {"client": self.client}
        source = folder / "sources" / str(number)
        source.symlink_to(folder / "data" / str(number % SOURCES))
        dest = folder / (kind if kind in ("append", "snapshot") else f"out/{number}")
        if kind == "overwrite":
            sp.compress(folder / "data/0", dest, workers=0, device="cpu")
        if kind == "restore":
            job = calls.prepare_decompress(folder / "tree", dest, **on)
        elif kind == "verify":
            job = calls.prepare_verify(folder / "tree", **on)
        else:
            mode = {"new": {}, "snapshot": {"snapshot": str(number)}}.get(kind, {kind: True})
            job = prepare_compress(source, dest, **mode, **SHARDED, **on)
        self.accepted.append((kind, source, dest, started(job, wait=False, delivers_early=False)))


def stored(folder, query):
    with closing(sqlite3.connect(folder / "service/state/jobs.sqlite")) as store:
        return store.execute(query).fetchall()


def check(folder, accepted, ended):
    """`ended` has a row for each time that the service has recorded an end, also of jobs whose ids never arrived."""
    assert max(Counter(job_id for job_id, *_ in ended).values()) == 1
    failures = [record for _, status, record in ended if status != "done"]
    assert not failures, failures
    assert {job.id for *_, job in accepted} <= {job_id for job_id, *_ in ended}
    for kind, source, dest, job in accepted:
        assert job.wait(90) and job.report, job.result()
        if kind == "restore":
            assert (
                files.contents_of(dest / "data") == files.contents_of(folder / "data") and len([*dest.iterdir()]) == 1
            )
        elif kind != "verify":
            dataset = sp.open(dest, at=source.name if kind == "snapshot" else None)
            assert dataset.read(source.name) == source.read_bytes() and job.report.size == source.stat().st_size
            if kind in ("new", "overwrite"):
                assert dataset.names == [source.name] and dataset.info()["generation"] == 1 + (kind == "overwrite")
                assert sp.verify(dest, workers=0, device="cpu").strays == []
    for dest in (folder / "append", folder / "snapshot"):
        commits = sum(json.loads(record)["dataset"] == str(dest) for *_, record in ended)
        assert sp.open(dest).info()["generation"] == 1 + commits
        assert sp.verify(dest, workers=0, device="cpu").strays == []


def soak(folder, kills, seed):
    rng = random.Random(seed)
    contents = {f"data/{number}": samples.mixed(rng.randrange(1 << 18, 1 << 22), number) for number in range(SOURCES)}
    (files.write(folder, contents) / "sources").mkdir()
    for name in ("tree", "append", "snapshot"):
        sp.compress(folder / "data", folder / name, workers=0, device="cpu", **SHARDED)
    with Service(folder / "service") as service:
        stream = Stream(folder, service.facts["scheduler_file"], random.Random(seed + 1))
        stream.start()
        wait_until(lambda: stream.accepted)
        for _ in range(kills):
            wait_until(lambda: not stored(folder, NEARLY_BLAMED))
            time.sleep(rng.uniform(0, LONGEST_LIFE_SECONDS))
            workers = service.workers()
            if rng.random() < 0.5:  # or else they die with it
                service.process.kill()
                wait_until(lambda workers=workers: all(map(is_gone, workers)))
            service.kill()
            if rng.random() < 0.2:  # while it starts, and reads its jobs
                starting = service.spawn("serve")
                time.sleep(rng.uniform(0, LONGEST_LIFE_SECONDS))
                kill_group(starting)
            service.start()
        stream.is_over.set()
        stream.join()
        assert not stream.error, stream.error
        wait_until(lambda: not service.jobs("--status", "queued,running"))
        ended = stored(folder, "SELECT id, status, record FROM ended JOIN jobs USING (id)")
        check(folder, stream.accepted, ended)
        if stream.client:
            close_client(stream.client)
    tally = Counter(kind for kind, *_ in stream.accepted)
    tally["restarted"] = sum(json.loads(record)["restarts"] > 0 for *_, record in ended)
    tally["kept shards"] = sum(getattr(job.report, "kept_shards", 0) for *_, job in stream.accepted)
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    logging.disable(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as temporary:
        print(dict(soak(Path(temporary), options.kills, options.seed)))
