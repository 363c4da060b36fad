"""The tables of the fsspec file system."""

from collections.abc import Callable

from benchmarks.report.results import Result, Row, table, times


def file_system_reads() -> str:
    def cells(row: Row) -> list[str]:
        rates = [f"{row[f'{side}_gbps']:.2f}" for side in ("ours", "zstd", "zstd_alone")]
        return [row["data"], row["read"], *rates, times(row["ours_gbps"] / row["zstd_gbps"])]

    rows = (cells(row) for row in Result.load("file-system").rows if "read" in row)
    return table(["Data", "Read as", "`shardpress://`", "`zstd -dc`", "`zstd -t`", "Lead over `zstd -dc`"], rows)


def file_system_opening() -> str:
    result = Result.load("file-system")
    counts = result.values("files")
    rows = [
        [question.capitalize(), *(result.cell("{ms:,} ms, {pages}", files=n, question=question) for n in counts)]
        for question in result.values("question")
    ]
    return table(["Time, and pages read", *(f"{count:,} files" for count in counts)], rows)


TABLES: dict[str, Callable[[], str]] = {make.__name__: make for make in (file_system_reads, file_system_opening)}
