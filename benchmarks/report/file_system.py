"""The table of the fsspec file system."""

from benchmarks.report.results import Result, Row, table, times


def file_system_reads() -> str:
    def cells(row: Row) -> list[str]:
        rates = [f"{row[f'{side}_gbps']:.2f}" for side in ("ours", "zstd", "zstd_alone")]
        return [row["data"], row["read"], *rates, times(row["ours_gbps"] / row["zstd_gbps"])]

    rows = (cells(row) for row in Result.load("file-system").rows if "read" in row)
    return table(["Data", "Read as", "`shardpress://`", "`zstd -dc`", "`zstd -t`", "Lead over `zstd -dc`"], rows)


TABLES = {make.__name__: make for make in (file_system_reads,)}
