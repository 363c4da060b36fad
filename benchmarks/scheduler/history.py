"""What a long history costs a service: the same requests with few ended jobs, and with many."""

import argparse
import asyncio
import statistics
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import shardpress as sp
from benchmarks.common import MIB, publish, read_sample, serving
from shardpress.cluster.scheduler.job_store import JobStore
from shardpress.jobs.query import Query
from shardpress.service.connect import connect, link_to
from shardpress.service.state_folder import StateFolder

LEAST_HISTORY = 200  # so that both sides list as many
REPEATS, BATCH = 40, 1000


async def fill(store: JobStore, count: int) -> None:
    """Copy the one job that it has, under other ids and names."""
    [listed] = (await store.search(Query(), 1)).values()
    [job] = await store.find([listed.id])
    for first in range(0, count, BATCH):
        numbers = range(count)[first : first + BATCH]
        copies = [
            replace(job, id=f"{n * 0x9E3779B97F4B % (1 << 48):012x}", dataset=f"{job.dataset}-{n}") for n in numbers
        ]
        await asyncio.gather(*(store.add(copy, {}, None, sync=False) for copy in copies))
        await store.end(*copies)


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def start_with(history: int, sample: bytes, stack: ExitStack) -> tuple[dict[str, Any], dict[str, Callable[[], object]]]:
    """Start a service with that many ended jobs. Return its first figures, and the requests to time."""
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    (source := Path(folder, "source")).write_bytes(sample)
    compress, file = partial(sp.compress, source, Path(folder, "out"), overwrite=True), StateFolder(folder).jobs_file
    with serving(folder) as facts, connect(None, facts["scheduler_file"]) as client:
        compress(client=client)
    with closing(JobStore(file, history)) as store:
        asyncio.run(fill(store, history))
    start = time.perf_counter()
    facts = stack.enter_context(serving(folder, JOBS__HISTORY=history))
    row = {"history": history, "start_seconds": round(time.perf_counter() - start, 1)}
    client = stack.enter_context(connect(None, facts["scheduler_file"]))
    search = partial(link_to(client).ask, "search")
    return row | {"file_mib": round(Path(file).stat().st_size / MIB, 1)}, {
        "job_ms": partial(compress, client=client),
        "list_ms": partial(search, Query(), LEAST_HISTORY),
        "page_ms": lambda: urllib.request.urlopen(facts["dashboard"]).read(),
        "metrics_ms": lambda: urllib.request.urlopen(facts["metrics"]).read(),
        "search_ms": partial(search, Query(text="in no job"), LEAST_HISTORY),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="a file of your data, of which each job takes 1 MiB")
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    sample = read_sample(options.sample, MIB)
    with ExitStack() as stack:
        rows, calls = zip(*(start_with(count, sample, stack) for count in (LEAST_HISTORY, options.jobs)), strict=True)
        for name in calls[0]:
            turns = [[seconds(side[name]) for side in calls] for _ in range(REPEATS)]
            for row, times in zip(rows, zip(*turns, strict=True), strict=True):
                row[name] = round(1000 * statistics.median(times), 1)
    publish("A service's history", list(rows), options.json)


if __name__ == "__main__":
    main()
