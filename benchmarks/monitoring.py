"""What durability and monitoring cost: whole jobs with them and without, in turns, on one warm service.

With them, jobs are stored on disk, and the page and /metrics are fetched every second. Without them, nothing is
stored, nobody looks, and the stage clocks, heartbeat figures and sampling are all cut out.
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
from urllib.parse import urljoin

import numpy as np
from distributed import Client

import shardpress as sp
from benchmarks.common import GIB, MIB, publish, read_sample
from benchmarks.end_to_end import option_parser, remove, source_nbytes, write_sources
from shardpress.service.connect import link_to
from shardpress.service.launch import launched
from shardpress.service.monitor.figures import Monitor
from shardpress.service.resident import ResidentPlugin
from shardpress.service.settings import Settings
from shardpress.service.state_folder import StateFolder

STAMP_STRIDE = 4096  # words from one counter to the next; a snapshot would store a repeated sample only once
REPEATS = {"compress": 1, "snapshot": 1, "verify": 3, "compress 1 MiB": 20}  # so that a turn is not too short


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
    page, done = link_to(client).ask("link_to_page"), threading.Event()

    def look() -> None:
        while True:
            for url in (page, urljoin(page, "/metrics")):
                urllib.request.urlopen(url).read()
            if done.wait(1):
                return

    client.run(switch_worker, True)
    threading.Thread(target=look).start()
    yield
    done.set()


@contextmanager
def unwatched(client: Client) -> Iterator[None]:
    client.run(switch_worker, False)
    store = client.cluster.scheduler.plugins["shardpress"].store
    with mock.patch.object(Monitor, "sample"), mock.patch.multiple(store, path=None, _write=mock.AsyncMock()):
        yield


def compare(client: Client, jobs: dict[str, Callable[[], Any]], out: Path, rounds: int) -> list[Any]:
    rates: dict[tuple[str, object], list[float]] = {(job, way): [] for job in jobs for way in (watched, unwatched)}
    for number in range(rounds):
        for way in (watched, unwatched)[:: 1 if number % 2 else -1]:
            with way(client):
                for job, run in jobs.items():
                    start = time.perf_counter()
                    nbytes = sum(run().size for _ in range(REPEATS[job]))
                    rates[job, way].append(nbytes / (time.perf_counter() - start) / 1e9)
            remove(out)
    return [_row(job, rates[job, watched], rates[job, unwatched]) for job in jobs]


def _row(job: str, on: list[float], off: list[float]) -> dict[str, Any]:
    costs = [100 * (1 - with_it / without) for with_it, without in zip(on, off, strict=True)]
    return {
        "job": job,
        "gbps_with": round(statistics.mean(on), 3),
        "gbps_without": round(statistics.mean(off), 3),
        "cost_percent": round(statistics.mean(costs), 1),
        "two_standard_errors": round(2 * statistics.stdev(costs) / len(costs) ** 0.5, 1),
    }


def main() -> None:
    options = option_parser(__doc__, room="twice", rounds=30).parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=options.dir))
        state = StateFolder(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = Settings(dashboard_address="127.0.0.1:0")
        client = stack.enter_context(launched(settings, True, logging.ERROR, ResidentPlugin(state, settings.jobs)))
        link_to(client).ask("open")
        source, small, out = (Path(folder, name) for name in ("source", "small", "out"))
        sample = read_sample(options.sample, GIB)
        for number, path in enumerate(write_sources(sample, source, source_nbytes(options.gib))):
            stamps = np.memmap(path, np.uint64, "r+", shape=path.stat().st_size // 8)[::STAMP_STRIDE]
            stamps[:] = np.arange(len(stamps)) + (number << 40)
        small.write_bytes(sample[:MIB])

        def compress(source: Path, name: str, **more: Any) -> Any:
            return sp.compress(source, out / name, client=client, **more).report

        jobs = {
            "compress": partial(compress, source, "plain"),
            "snapshot": partial(compress, source, "snapshots", snapshot="first"),
            "verify": partial(sp.verify, out / "plain", client=client),
            "compress 1 MiB": partial(compress, small, "small", overwrite=True),
        }
        devices = jobs["compress"]().devices
        remove(out)
        compare(client, jobs, out, rounds=2)
        rows = compare(client, jobs, out, options.rounds)
    publish(f"{options.gib} GiB on {devices}", rows, options.json, gib=options.gib, devices=devices)


if __name__ == "__main__":
    main()
