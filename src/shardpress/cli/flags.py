"""The flags that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

from shardpress.errors import UsageError


class DeviceChoice(StrEnum):
    auto = "auto"
    gpu = "gpu"
    cpu = "cpu"


Dest = Annotated[str, Argument(metavar="DEST", help="The dataset's folder.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print no progress and no summary.")]
Exclude = Annotated[
    list[str] | None, Option("--exclude", metavar="GLOB", help="Leave out matching names, at any depth. Repeatable.")
]
FilesFrom = Annotated[
    str | None,
    Option("--files-from", metavar="FILE", help="More sources, one a line or separated by NULs; - is standard input."),
]
Device = Annotated[DeviceChoice, Option("--device", help="auto uses the GPU if there is one.")]
Scheduler = Annotated[str | None, Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")]
SchedulerFile = Annotated[
    str | None,
    Option("--scheduler-file", metavar="FILE", help="Run on the Dask cluster that it names."),
]
Workers = Annotated[
    int | None,
    Option(
        "--workers",
        metavar="N",
        help="Start a cluster of N workers; 0 stays in this process. By default a cluster starts from 4 GiB up.",
    ),
]


@contextmanager
def placed(
    device: DeviceChoice, scheduler: str | None, scheduler_file: str | None, workers: int | None
) -> Iterator[dict[str, Any]]:
    """The keywords that say where a job runs."""
    if sum(flag is not None for flag in (scheduler, scheduler_file, workers)) > 1:
        raise UsageError("give only one of --scheduler, --scheduler-file and --workers")
    if scheduler is None and scheduler_file is None:
        yield {"device": device.value, "client": None, "workers": "auto" if workers is None else workers}
        return
    if not (scheduler or scheduler_file):
        raise UsageError("the scheduler's address or file is empty")

    from shardpress.cluster.connect import connected

    with connected(scheduler, scheduler_file) as client:
        yield {"device": device.value, "client": client, "workers": None}


def parse_attrs(pairs: list[str]) -> dict[str, str]:
    attrs: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise UsageError(f"--attr takes KEY=VALUE, not {pair!r}")
        if attrs.setdefault(key, value) != value:
            raise UsageError(f"--attr gives {key!r} two values")
    return attrs
