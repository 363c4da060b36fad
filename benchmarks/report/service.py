"""The tables of the service under load."""

from collections.abc import Callable

from benchmarks.report.results import Result, table


def coordinator() -> str:
    rows = []
    for result in map(Result.load, ("coordinator", "coordinator-paced", "coordinator-files")):
        pace = f", each worker paced at {result.facts['gbps']:g} GB/s" if result.facts["gbps"] else ""
        for row in result.rows:
            seconds = [f"{row[f'{stage}_seconds']:.1f}" for stage in ("plan", "tasks", "pages")]
            memory = [f"{row[f'{process}_mib']:,} MiB" for process in ("scheduler", "worker")]
            rows.append([row["case"] + pace, result.facts["workers"], f"{row['shards']:,}", *seconds, *memory])
    return table(["Job", "Workers", "Shards", "Planning", "Tasks", "Pages", "Scheduler", "Worker"], rows)


def many_jobs() -> str:
    steps = Result.load("many-jobs").rows
    names = {"ms_per_job": "Milliseconds a job", "scheduler_mib": "Scheduler, MiB", "worker_mib": "Worker, MiB"}
    rows = [[name, *(round(step[key]) for step in steps)] for key, name in names.items()]
    return table(["After job", *(f"{step['jobs']:,}" for step in steps)], rows)


TABLES: dict[str, Callable[[], str]] = {make.__name__: make for make in (coordinator, many_jobs)}
