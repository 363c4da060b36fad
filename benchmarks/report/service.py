"""The tables of the service under load."""

from collections.abc import Callable

from benchmarks.report.results import Result, Row, table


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


def monitoring() -> str:
    def cells(row: Row) -> list[str]:
        rates = (f"{row[key]:.3g}" for key in ("gbps_with", "gbps_without"))
        return [
            row["job"][0].upper() + row["job"][1:],
            *rates,
            f"{row['cost_percent']}% ± {row['two_standard_errors']}",
        ]

    return table(["Job", "With", "Without", "Cost, ± two standard errors"], map(cells, Result.load("monitoring").rows))


def history() -> str:
    sides = Result.load("history").rows
    names = {"start_seconds": "`serve` is ready, s", "job_ms": "A job of 1 MiB, ms", "list_ms": "Listing 200 jobs, ms"}
    names |= {"page_ms": "The page, ms", "metrics_ms": "`/metrics`, ms", "search_ms": "A search that finds nothing, ms"}
    rows = [[name, *(side[key] for side in sides)] for key, name in (names | {"file_mib": "The file, MiB"}).items()]
    return table(["Ended jobs", *(f"{side['history']:,}" for side in sides)], rows)


TABLES: dict[str, Callable[[], str]] = {make.__name__: make for make in (coordinator, many_jobs, monitoring, history)}
