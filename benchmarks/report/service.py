"""The tables of jobs through Dask, of the service under load, and of S3."""

from benchmarks.report.results import Result, Row, table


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


def end_to_end() -> str:
    rows = []
    for codec, library in {"zstd": "libzstd, level 1", "lz4": "liblz4"}.items():
        result = Result.load(f"end-to-end-{codec}")
        for job in result.values("job"):
            copy, *ours = (
                result.one(job=job, by=by) for by in ("copy only", "shardpress, cluster", "shardpress, in process")
            )
            shares = [f"{row['gbps']} ({row['of_copy_only']:.0%})" for row in ours]
            rows.append([f"{job.title()} `{codec}`", copy["gbps"], *shares, result.cell("{gbps}", job=job, by=library)])
    return table(["Job", "Copy only", "Through Dask", "In one process", "The library at level 1"], rows)


def s3() -> str:
    result, tools = Result.load("s3"), ("shardpress", "s5cmd")
    figures = ("{seconds:.1f}", "{cpu_seconds:.1f}", "{requests:,}", "{most_in_flight}")
    rows = [
        [job, *(" / ".join(result.cell(figure, job=job, tool=tool) for tool in tools) for figure in figures)]
        for job in result.values("job")
    ]
    return table(["Job: shardpress / s5cmd", "Seconds", "CPU seconds", "Requests", "Most in flight"], rows)


TABLES = {make.__name__: make for make in (end_to_end, monitoring, history, s3)}
