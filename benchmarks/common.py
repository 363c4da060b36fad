"""What the benchmarks share: input files, timing a command, and output."""

import json
import lzma
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.table import Table

import shardpress as sp
from shardpress.codecs.numeric.item_types import ItemType, parse_item_type

MIB, GIB = 1 << 20, 1 << 30


def read_sample(path: Path, limit: int) -> bytes:
    """The start of a file; `.xz` files are unpacked."""
    with lzma.open(path) if path.suffix == ".xz" else path.open("rb") as file:
        return file.read(limit)


def files_in(sources: list[Path]) -> list[Path]:
    """Those given, and those in the folders given."""
    listed = (sorted(source.iterdir()) if source.is_dir() else [source] for source in sources)
    return [path for paths in listed for path in paths if not path.is_dir()]


def item_type_in_name(path: Path) -> ItemType | None:
    """As in field.f32 or weights.bf16.xz."""
    try:
        return parse_item_type(Path(path.name.removesuffix(".xz")).suffix[1:])
    except sp.UsageError:
        return None


def cores() -> int:
    return len(os.sched_getaffinity(0))


def time_command(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "shardpress", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


@contextmanager
def serving(state_directory: str, **settings: object) -> Iterator[dict[str, Any]]:
    """Run `shardpress serve`, and yield what it prints."""
    settings |= {"STATE_DIRECTORY": state_directory, "DASHBOARD_ADDRESS": "127.0.0.1:0"}
    env = os.environ | {f"DASK_SHARDPRESS__{name}": str(value) for name, value in settings.items()}
    command = [sys.executable, "-m", "shardpress", "serve", "--json", "--quiet"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as service:
        try:
            yield json.loads(service.stdout.readline())
        finally:
            service.terminate()


def _command() -> str:
    """As it was given, but without folders and --json, so that it says nothing about this machine's files."""
    words = sys.argv[1:]
    if "--json" in words:
        del words[words.index("--json") : words.index("--json") + 2]
    return shlex.join(["python", "-m", sys.modules["__main__"].__spec__.name, *(Path(word).name for word in words)])


def _hardware() -> dict[str, str]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    hardware = {"cpu": models[0] if models else platform.machine()}
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        hardware["gpu"] = subprocess.run(query, capture_output=True, text=True).stdout.partition("\n")[0]
    return hardware


def publish(title: str, rows: list[dict[str, Any]], json_path: Path | None, **facts: Any) -> None:
    """The table goes to stdout. The JSON follows it, unless it has a file."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    table = Table(*(column.replace("_", " ") for column in columns), title=escape(title), box=None)
    for row in rows:
        table.add_row(*(escape(str(row.get(column, ""))) for column in columns))
    Console(width=None if sys.stdout.isatty() else 200).print(table)

    machine = {"shardpress": sp.__version__, "python": platform.python_version(), "cores": cores(), **_hardware()}
    head = json.dumps({"command": _command(), **machine, **facts}, indent=1).removesuffix("\n}")
    text = head + ',\n "rows": [\n  ' + ",\n  ".join(map(json.dumps, rows)) + "\n ]\n}"
    if json_path:
        json_path.write_text(text + "\n")
    else:
        print(text)
