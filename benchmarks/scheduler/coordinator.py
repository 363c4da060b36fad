"""Time the coordinator on plans that are too large to run: 10 and 100 TB, and 100,000 and 1,000,000 files.

The sparse sources, the scheduler, its TLS traffic, the workers' lanes and the manifest's pages are real. Writing a
shard is replaced by a stand-in, so the commit is left out too. Each case has processes of its own.
"""

import argparse
import asyncio
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster, Security, Worker

import shardpress as sp
from benchmarks.common import cores, publish
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.shard_writer import Written
from shardpress.formats.dataset.shards import Shard
from shardpress.operations.commit.change import Change
from shardpress.operations.compress.destination import Destination
from shardpress.operations.compress.files import WriteShard
from shardpress.sources.files import Watch

LANES = 16
FILES_PER_FOLDER = 1000
CASES = {
    "10 TB": (10, 10**12),
    "100 TB": (100, 10**12),
    "100,000 files": (10**5, 4096),
    "1,000,000 files": (10**6, 4096),
}
SPAWN = multiprocessing.get_context("spawn")


def make_sources(folder: Path, count: int, nbytes: int) -> None:
    for number in range(count):
        subfolder = folder / f"{number // FILES_PER_FOLDER:04}"
        if not number % FILES_PER_FOLDER:
            subfolder.mkdir(parents=True)
        with open(subfolder / f"file-{number:07}.bin", "wb") as file:
            file.truncate(nbytes)


def host_workers(address: str, security: Security, count: int, gbps: float) -> None:
    """Several workers in one process, each with the lanes of a GPU."""

    def stand_in(task: WriteShard, lane: Any) -> tuple[Written, Watch]:
        name, stream = task.writer.index_name, task.writer.stream
        if gbps:
            time.sleep(len(stream) * LANES / gbps / 1e9)
        lane.tick(len(stream), len(stream) // 2)
        shard = Shard(layout.new_shard_name(name, ".zst"), name, "0" * 64, len(stream), len(stream) // 2, stream.start)
        return Written(shard, task.writer.recipe), Watch()

    def write_only_pages(destination: Destination, build: Callable[[Change], None], *_: Any) -> None:
        build(Change(destination.storage, destination.batch, None, destination.generation))

    async def serve() -> None:
        options = {"nthreads": LANES, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
        workers = [await Worker(address, security=security, silence_logs=40, **options) for _ in range(count)]
        await asyncio.gather(*(worker.finished() for worker in workers))

    WriteShard.__call__, Destination.commit = stand_in, write_only_pages
    dask.config.set({"distributed.worker.profile.enabled": False, "distributed.admin.system-monitor.interval": "10s"})
    asyncio.run(serve())


def peak_mib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def measure(folder: Path, workers: int, gbps: float) -> dict[str, Any]:
    """The scheduler is in this process, with a client that only waits."""
    private = {"host": "127.0.0.1", "protocol": "tls", "security": True, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, silence_logs=50, **private) as cluster, Client(cluster) as client:
        count = min(max(cores() - 2, 1), workers)
        shares = [len(range(first, workers, count)) for first in range(count)]
        hosts = [
            SPAWN.Process(target=host_workers, args=(cluster.scheduler_address, cluster.security, share, gbps))
            for share in shares
        ]
        for host in hosts:
            host.start()
        client.wait_for_workers(workers)
        try:
            return _time_job(client, folder)
        finally:
            for host in hosts:
                host.kill()


def _time_job(client: Client, folder: Path) -> dict[str, Any]:
    sp.submit(__file__, folder / "warm-up", device="cpu").wait()
    start, job = time.perf_counter(), sp.submit(folder / "source", folder / "dataset", device="cpu")
    while job.progress.total is None and not job.wait(0.02):
        pass
    planned, cpu_before = time.perf_counter(), time.process_time()
    while job.progress.fraction < 1 and not job.wait(0.1):
        pass
    dealt, cpu_seconds = time.perf_counter(), time.process_time() - cpu_before
    job.wait()
    report = job._handle.record.report()
    return {
        "shards": report.shards,
        "plan_seconds": round(planned - start, 2),
        "tasks_seconds": round(dealt - planned, 2),
        "pages_seconds": round(time.perf_counter() - dealt, 2),
        "shards_per_second": round(report.shards / (dealt - planned)),
        "scheduler_cpu_seconds": round(cpu_seconds, 2),
        "scheduler_mib": peak_mib(),
        "worker_mib": max(client.run(peak_mib).values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", default="/dev/shm", help="where to work; it must allow sparse files")
    parser.add_argument("--workers", type=int, default=256)
    parser.add_argument("--gbps", type=float, default=0, help="the pace of each worker; by default shards take no time")
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    rows = []
    for case in options.case or CASES:
        with tempfile.TemporaryDirectory(dir=options.dir) as folder, ProcessPoolExecutor(1, SPAWN) as process:
            make_sources(Path(folder, "source"), *CASES[case])
            rows.append({"case": case} | process.submit(measure, Path(folder), options.workers, options.gbps).result())
    facts = {"workers": options.workers, "gbps": options.gbps}
    publish(f"The coordinator, with stand-in work: {facts}", rows, options.json, **facts)


if __name__ == "__main__":
    main()
