"""Watch the memory of `shardpress serve` over many small jobs: compress, verify, restore, and one that fails."""

import argparse
import gc
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from distributed import Client

import shardpress as sp
from benchmarks.common import MIB, publish, read_sample, serving

JOBS_PER_ROUND = 4


def memory() -> tuple[float, int]:
    gc.collect()
    return round(psutil.Process().memory_info().rss / MIB, 1), len(gc.get_objects())


def run_round(source: Path, folder: Path) -> None:
    sp.compress(source, folder / "dataset")
    sp.verify(folder / "dataset")
    sp.decompress(folder / "dataset", folder / "out")
    with suppress(sp.StorageError):
        sp.compress(folder / "absent", folder / "other")
    shutil.rmtree(folder)


def watch(client: Client, source: Path, jobs: int, step: int) -> list[dict[str, Any]]:
    rows = []
    for done in range(step, jobs + 1, step):
        start = time.perf_counter()
        for _ in range(step // JOBS_PER_ROUND):
            run_round(source, source.with_name("round"))
        row = {"jobs": done, "ms_per_job": round((time.perf_counter() - start) / step * 1000)}
        row["scheduler_mib"], row["scheduler_objects"] = client.run_on_scheduler(memory)
        row["worker_mib"], row["worker_objects"] = max(client.run(memory).values())
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="a file of your data, of which each job takes 1 MiB")
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--step", type=int, default=500)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "source")).write_bytes(read_sample(options.sample, MIB))
        with serving(folder) as facts, sp.connect(scheduler_file=facts["scheduler_file"]) as client:
            rows = watch(client, source, options.jobs, options.step)
    publish(f"Small jobs on {facts['devices']}", rows, options.json, devices=facts["devices"])


if __name__ == "__main__":
    main()
