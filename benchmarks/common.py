"""What the benchmarks share: input files, timing a command, and output."""

import json
import lzma
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.table import Table

import shardpress as sp

MIB, GIB = 1 << 20, 1 << 30


def read_sample(path: Path, limit: int) -> bytes:
    """The start of a file; `.xz` files are unpacked."""
    with lzma.open(path) if path.suffix == ".xz" else path.open("rb") as file:
        return file.read(limit)


def cores() -> int:
    return len(os.sched_getaffinity(0))


def time_command(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "shardpress", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def publish(title: str, rows: list[dict[str, Any]], json_path: Path | None, **facts: Any) -> None:
    """The table goes to stdout. The JSON follows it, unless it has a file."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    table = Table(*(column.replace("_", " ") for column in columns), title=escape(title), box=None)
    for row in rows:
        table.add_row(*(escape(str(row.get(column, ""))) for column in columns))
    Console(width=None if sys.stdout.isatty() else 200).print(table)

    machine = {"shardpress": sp.__version__, "python": platform.python_version(), "cores": cores()}
    text = json.dumps({**machine, **facts, "rows": rows}, indent=1)
    if json_path:
        json_path.write_text(text + "\n")
    else:
        print(text)
