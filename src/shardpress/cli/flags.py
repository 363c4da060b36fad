"""The commands' flags, and what they become in the public calls."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from shardpress.api.runner import Runner
from shardpress.codecs.filters import FILTERS
from shardpress.engine.auto import DEFAULT_PREFERENCE, PREFERENCES
from shardpress.errors import UsageError

if TYPE_CHECKING:
    from distributed import Client


class DeviceChoice(StrEnum):
    auto = "auto"
    gpu = "gpu"
    cpu = "cpu"


class FormatChoice(StrEnum):
    auto = "auto"
    dataset = "dataset"
    file = "file"


class LinkChoice(StrEnum):
    keep = "keep"
    follow = "follow"


Dest = Annotated[str, Argument(metavar="DEST", help="The dataset's folder or URL.", show_default=False)]
DestOrFile = Annotated[
    str, Argument(metavar="DEST", help="A dataset, a zstd, gzip, lz4 or snappy file, or -.", show_default=False)
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print no progress and no summary.")]
Exclude = Annotated[
    list[str] | None, Option(metavar="GLOB", help="Leave out matching names, at any depth. Repeatable.")
]
FilesFrom = Annotated[
    str | None,
    Option(metavar="FILE", help="More sources, one a line or separated by NULs; - is standard input."),
]
Links = Annotated[
    LinkChoice | None,
    Option(help="Take the symlinks in folders as links, or as what they lead to.", show_default=False),
]
StorageOption = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="For the fsspec file system of URLs. Repeatable."),
]
Dtype = Annotated[
    str | None,
    Option(metavar="TYPE", help="What the files hold, such as float32 or bf16.  [default: a .npy's own]"),
]
Filters = Annotated[
    list[str] | None,
    Option("--filter", metavar="NAME", help=f"Before a codec for bytes: {', '.join(FILTERS)}. Repeatable."),
]
Prefer = Annotated[
    str | None,
    Option(metavar="GOAL", help=f"For auto: {', '.join(PREFERENCES)}.  [default: {DEFAULT_PREFERENCE}]"),
]
ErrorBound = Annotated[float | None, Option(metavar="E", help="Lossy: let each float move by at most E. Uses bitpack.")]
RelativeError = Annotated[
    float | None, Option(metavar="R", help="Lossy: let each float move by at most R times itself.")
]
FillValue = Annotated[float | None, Option(metavar="V", help="A value that a lossy job keeps exactly.")]
Raw = Annotated[bool, Option("--raw", help="The files hold nothing but --dtype, so a bound may apply to every byte.")]
Device = Annotated[DeviceChoice, Option(help="auto uses the GPU if there is one.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
SchedulerFile = Annotated[str | None, Option(metavar="FILE", help="Run on the Dask cluster that it names.")]
Workers = Annotated[
    int | None,
    Option(
        metavar="N",
        help="Start a cluster of N workers; 0 stays in this process. By default a cluster starts from 4 GiB up.",
    ),
]


@contextmanager
def placed(
    device: DeviceChoice, scheduler: str | None, scheduler_file: str | None, workers: int | None, detach: bool = False
) -> Iterator[Runner]:
    """Yield where a job runs. Its client, if it has one, is closed afterwards."""
    if sum(flag is not None for flag in (scheduler, scheduler_file, workers)) > 1:
        raise UsageError("give only one of --scheduler, --scheduler-file and --workers")
    if detach and workers is not None:
        raise UsageError("--detach needs a cluster that outlives the command, not --workers")
    if scheduler is None and scheduler_file is None and not detach:
        yield Runner.choose(device.value, None, "auto" if workers is None else workers)
        return
    with connected(scheduler, scheduler_file) as client:
        yield Runner.choose(device.value, client, None)


@contextmanager
def connected(scheduler: str | None, scheduler_file: str | None) -> Iterator["Client"]:
    """Yield a client of the scheduler that a flag names, or else of this account's service."""
    if scheduler is not None and scheduler_file is not None:
        raise UsageError("give only one of --scheduler and --scheduler-file")
    if "" in (scheduler, scheduler_file):
        raise UsageError("the scheduler's address or file is empty")

    from shardpress.service.connect import connect

    # It tells of a lost scheduler in tracebacks; we say it once.
    logging.getLogger("distributed.client").disabled = True
    client = connect(scheduler, scheduler_file)
    try:
        yield client
    finally:
        client.close()


def parse_attrs(pairs: list[str] | None) -> dict[str, str]:
    attrs: dict[str, str] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise UsageError(f"--attr takes KEY=VALUE, not {pair!r}")
        if attrs.setdefault(key, value) != value:
            raise UsageError(f"--attr gives {key!r} two values")
    return attrs


def parse_storage_options(pairs: list[str] | None) -> dict[str, Any]:
    """Parse KEY=VALUE pairs, where dots nest keys. No error quotes a value, which may be a secret."""
    options: dict[str, Any] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise UsageError("--storage-option takes KEY=VALUE")
        *outer, last = key.split(".")
        section = options
        for name in outer:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                raise UsageError(f"--storage-option gives {name!r} both a value and keys")
        section[last] = _option_value(key, value)
    return options


def _option_value(key: str, value: str) -> object:
    """Read a boolean or a JSON object. Digits stay text, since they may be a password."""
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    try:
        return json.loads(value) if value.startswith("{") else value
    except ValueError:
        raise UsageError(f"the value of --storage-option {key} starts like JSON, but is not") from None
