"""The tables of other tools' long gzip and `zstd` streams, and of those that we write."""

from benchmarks.report.results import Result, Row, rate, rate_with_lead, table


def _files() -> list[Row]:
    return Result.load("streams").rows


def _beside(row: Row, ours: str, peer: str) -> str:
    return rate_with_lead(row[ours], row[ours] / row[peer])


def gzip_streams() -> str:
    def cells(row: Row) -> list[str]:
        ours = [_beside(row, job, "rapidgzip") for job in ("verify", "into device", "verify, CPU")]
        return [row["file"], f"{row['ratio']:.1f}", rate(row["rapidgzip"]), rate(row["nvlzcat"]), *ours]

    rows = [cells(row) for row in _files() if "rapidgzip" in row]
    return table(["File", "Ratio", "rapidgzip", "`nvlzcat`", "`sp.verify`", "Into device memory", "No GPU"], rows)


def gzip_commands() -> str:
    def cells(row: Row) -> list[str]:
        peers = [rate(row[peer]) if peer in row else "" for peer in ("rapidgzip to a file", "nvlzcat to a file")]
        return [row["file"], *peers, _beside(row, "decompress command", "rapidgzip to a file")]

    rows = [cells(row) for row in _files() if "rapidgzip to a file" in row]
    return table(["To a file", "rapidgzip", "`nvlzcat`", "`shardpress decompress`"], rows)


def zstd_streams() -> str:
    def cells(row: Row) -> list[str]:
        ours = [_beside(row, job, "zstd -t") for job in ("verify", "into device", "verify, CPU")]
        return [row["file"], f"{row['ratio']:.1f}", rate(row["zstd -t"]), *ours, rate(row["decompress command"])]

    result = Result.load("streams")
    rows = [cells(row) for row in _files() if "zstd -t" in row]
    rows.append(["XXH64 alone, on one core", "", "", rate(result.facts["xxh64"]), "", "", ""])
    return table(["File", "Ratio", "`zstd -t`", "`sp.verify`", "Into device memory", "No GPU", "The command"], rows)


def unpacking() -> str:
    row = Result.load("streams").one(file="folder")
    ours = [_beside(row, job, "pipe") for job in ("unpack", "unpack command")]
    return table(
        ["`rapidgzip \\| zstd -T0`", "`sp.compress`", "The command", "The dataset's ratio"],
        [[rate(row["pipe"]), *ours, f"{row['ratio']:.1f}"]],
    )


def written_streams() -> str:
    rows = [row for row in _files() if "compress" in row]
    return table(
        ["Beside", *(row["file"] for row in rows)],
        [["Size", *(f"{row['size'] - 1:+.1%}" for row in rows)], ["GB/s", *(rate(row["compress"]) for row in rows)]],
    )


TABLES = {make.__name__: make for make in (gzip_streams, gzip_commands, zstd_streams, unpacking, written_streams)}
