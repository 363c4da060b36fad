"""The table of whole commands on folders and files."""

import re

from benchmarks.report.results import Result, Row, table, times

REAL_WORK = ("real-work-large", "real-work-two-cores", "real-work-disk", "real-work")


def _job(row: Row) -> str:
    if row["job"].startswith(("--", "ls")):
        return f"`{row['job']}`"
    return row["job"][0].upper() + row["job"][1:]


def real_work() -> str:
    def cells(row: Row) -> list[object]:
        has_size = "stored_nbytes" in row and not re.search("disk|nested", row["job"])
        size = f"{row['stored_nbytes'] / row['peer_stored_nbytes']:.1%}" if has_size else ""
        lead = times(row["speedup"]) if row["speedup"] >= 1 else f"{row['seconds'] - row['peer_seconds']:+.2f} s"
        seconds = (f"{row[key]:.2f}" for key in ("seconds", "peer_seconds"))
        return [_job(row), *seconds, lead, size, row["peak_mib"], row.get("devices", "")]

    header = ["Command", "Seconds", "The peer's", "Ours is", "Size, of the peer's", "Peak MiB", "Devices"]
    return table(header, (cells(row) for name in REAL_WORK for row in Result.load(name).rows))


TABLES = {"real_work": real_work}
