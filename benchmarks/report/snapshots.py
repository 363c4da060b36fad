"""The tables of snapshots: whole commands beside restic, cutting and hashing, small commits and the index."""

from collections.abc import Callable

from benchmarks.report.results import Result, Row, rate, table, times


def _seconds(row: Row, by: str) -> str:
    return f"{row[f'{by}_seconds']:.2f} ({times(row['restic_seconds'] / row[f'{by}_seconds'])})"


def _megabytes(row: Row, by: str) -> str:
    return "" if "restore" in row["job"] else f"{row[f'{by}_added_nbytes'] / 1e6:,.1f}"


def _beside_restic(names: list[str], ours: dict[str, str]) -> str:
    """`ours` has the heading of each of our runs. A later result's row replaces an earlier one's."""
    header = ["Job", *(f"Seconds{own}" for own in ours.values()), "restic's"]
    header += [*(f"MB added{own}" for own in ours.values()), "restic's"]
    rows = (
        [
            row["job"].capitalize(),
            *(_seconds(row, by) for by in ours),
            f"{row['restic_seconds']:.2f}",
            *(_megabytes(row, by) for by in (*ours, "restic")),
        ]
        for row in {row["job"]: row for name in names for row in Result.load(name).rows}.values()
    )
    return table(header, rows)


def pieces() -> str:
    def cells(row: Row) -> list[str]:
        rates = (rate(row[step]) if step in row else "" for step in ("cut", "hash", "both", "copy"))
        return [f"{row['mib']:,} MiB", row["pieces"], *rates]

    return table(["Batch", "Pieces", "Cut", "Hash", "Both", "Pack"], map(cells, Result.load("pieces").rows))


def growth() -> str:
    *commits, index = Result.load("snapshots-growth").rows
    rows = [
        [row["job"], f"{row['first_milliseconds']} ms at first, {row['last_milliseconds']} ms at last"]
        for row in commits
    ]
    loading = f"Loads in {index['load_seconds']} s and {index['peak_mib']} MiB"
    rows.append([index["job"].capitalize(), f"{loading}; finds {index['found_per_second']:,} a second"])
    return table(["In one process", "Cost"], rows)


TABLES: dict[str, Callable[[], str]] = {
    "snapshots": lambda: _beside_restic(["snapshots", "snapshots-large-file"], {"ours": "", "no_gpu": ", no GPU"}),
    "snapshots_two_cores": lambda: _beside_restic(["snapshots-two-cores"], {"no_gpu": ", 2 cores"}),
    "pieces": pieces,
    "snapshot_growth": growth,
}
