"""What monitoring costs: whole jobs with it and without it, in turns, on one warm service.

With it, the page is open and /metrics is read every second. Without it, nobody looks, and the stage clocks, NVTX
ranges, heartbeat figures and sampling are all cut out.
"""

import logging
import statistics
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from bokeh.client import pull_session
from distributed import Client

import shardpress as sp
from benchmarks.common import GIB, publish, read_sample
from benchmarks.end_to_end import option_parser, remove, source_nbytes, write_sources
from shardpress.service.launch import launched
from shardpress.service.monitor.figures import WorkerFigures
from shardpress.service.settings import Settings

REPEATS = {"compress": 1, "verify": 3}  # so that a turn lasts a second or more


def switch_worker(is_on: bool, dask_worker: Any) -> None:
    from shardpress.engine.stages import StageClock

    cut = dask_worker.__dict__.setdefault("cut_out", ExitStack())
    cut.close()
    if not is_on:
        idle = dict.fromkeys(("start", "stop", "enter", "begin_batch", "end_batch"), lambda *_: None)
        plain = {"enqueue": lambda self, stage, call, *arguments: call(*arguments), "take": lambda self: {}}
        cut.enter_context(mock.patch.multiple(StageClock, **idle, **plain))
        cut.enter_context(mock.patch.dict(dask_worker.metrics, shardpress=lambda worker: {}))


@contextmanager
def watched(client: Client) -> Iterator[None]:
    site, done = client.dashboard_link.removesuffix("/status"), threading.Event()

    def scrape() -> None:
        while True:
            urllib.request.urlopen(f"{site}/metrics").read()
            if done.wait(1):
                return

    client.run(switch_worker, True)
    with pull_session(url=f"{site}/compression"):
        threading.Thread(target=scrape).start()
        yield
        done.set()


@contextmanager
def unwatched(client: Client) -> Iterator[None]:
    client.run(switch_worker, False)
    with mock.patch.object(WorkerFigures, "sample", lambda *_: None):
        yield


def compare(client: Client, jobs: dict[str, Callable[[], object]], out: Path, nbytes: int, rounds: int) -> list[Any]:
    rates: dict[tuple[str, object], list[float]] = {(job, way): [] for job in jobs for way in (watched, unwatched)}
    for number in range(rounds):
        for way in (watched, unwatched)[:: 1 if number % 2 else -1]:
            with way(client):
                for job, run in jobs.items():
                    start = time.perf_counter()
                    for _ in range(REPEATS[job]):
                        run()
                    rates[job, way].append(REPEATS[job] * nbytes / (time.perf_counter() - start) / 1e9)
            remove(out)
    return [_row(job, rates[job, watched], rates[job, unwatched]) for job in jobs]


def _row(job: str, on: list[float], off: list[float]) -> dict[str, Any]:
    costs = [100 * (1 - with_it / without) for with_it, without in zip(on, off, strict=True)]
    return {
        "job": job,
        "gbps_with": round(statistics.mean(on), 2),
        "gbps_without": round(statistics.mean(off), 2),
        "cost_percent": round(statistics.mean(costs), 1),
        "two_standard_errors": round(2 * statistics.stdev(costs) / len(costs) ** 0.5, 1),
    }


def main() -> None:
    options = option_parser(__doc__, room="twice", rounds=30).parse_args()
    nbytes = source_nbytes(options.gib)
    settings = Settings(dashboard_address="127.0.0.1:0")
    with tempfile.TemporaryDirectory(dir=options.dir) as folder, launched(settings, True, logging.ERROR) as client:
        source, out = Path(folder, "source"), Path(folder, "out")
        write_sources(read_sample(options.sample, GIB), source, nbytes)
        jobs = {
            "compress": partial(sp.compress, source, out, client=client),
            "verify": partial(sp.verify, out, client=client),
        }
        devices = jobs["compress"]().report.devices
        remove(out)
        compare(client, jobs, out, nbytes, rounds=2)
        rows = compare(client, jobs, out, nbytes, options.rounds)
    publish(f"{options.gib} GiB on {devices}", rows, options.json, gib=options.gib, devices=devices)


if __name__ == "__main__":
    main()
