"""The commands on datasets and single files, and `doctor`."""

import dataclasses
import os
import sys
from typing import Annotated, Any

from typer import Argument, Exit, Option

from shardpress.api import calls
from shardpress.api.dataset import Dataset
from shardpress.api.file_job import FileJob
from shardpress.cli import flags, running, text
from shardpress.cli.flags import DeviceChoice
from shardpress.cli.output import EXIT_FAILED, show
from shardpress.cli.progress import showing_steps
from shardpress.codecs.registry import DEFAULT_CODEC
from shardpress.engine.method import CODEC_CHOICES, Method
from shardpress.errors import UsageError
from shardpress.formats.dataset.manifest import was_committed_by
from shardpress.formats.dataset.names import to_stored_name
from shardpress.formats.dataset.storage import storage_at
from shardpress.sizes import MIB, parse_size
from shardpress.storage.remote.options import StorageOptions

CAT_NBYTES = 16 * MIB
ENTRY_FIELDS = ("name", "kind", "size", "mode", "mtime_ns", "target", "attrs", "array")


def compress(
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="DEST",
            help="The dataset's folder or URL; or a .zst, .gz, .lz4 or .sz file; or -.",
        ),
    ],
    sources: Annotated[
        list[str] | None,
        Argument(metavar="SRC", help="Files, folders, quoted globs and URLs, or - for standard input."),
    ] = None,
    format: Annotated[
        flags.FormatChoice, Option(help="auto writes a single file if there is one SRC and DEST is named like one.")
    ] = flags.FormatChoice.auto,
    codec: Annotated[
        str | None,
        Option(metavar="NAME", help=f"One of: {', '.join(CODEC_CHOICES)}.  [default: DEST's own, or {DEFAULT_CODEC}]"),
    ] = None,
    level: Annotated[
        int | None,
        Option(metavar="N", help="From 1, the fastest, to 9, the densest.  [default: 3; 1 for lz4, snappy, cascaded]"),
    ] = None,
    dtype: flags.Dtype = None,
    filters: flags.Filters = None,
    prefer: flags.Prefer = None,
    error_bound: flags.ErrorBound = None,
    relative_error: flags.RelativeError = None,
    fill_value: flags.FillValue = None,
    raw: flags.Raw = False,
    chunk_size: Annotated[
        str | None, Option(metavar="SIZE", help="The unit of random access.  [default: 64KiB; 65280 for gzip]")
    ] = None,
    shard_size: Annotated[
        str | None, Option(metavar="SIZE", help="Input bytes in a shard.  [default: 64MiB to 1GiB]")
    ] = None,
    exclude: flags.Exclude = None,
    files_from: flags.FilesFrom = None,
    links: flags.Links = None,
    from_command: Annotated[
        str | None, Option(metavar="CMD", help="In place of SRC: store this shell command's output, unless it fails.")
    ] = None,
    stdin_name: Annotated[str | None, Option(metavar="NAME", help="The entry for - or CMD.  [default: stdin]")] = None,
    attr: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Text to keep with it. Repeatable.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the dataset or file. Others are kept.")] = False,
    append: Annotated[bool, Option("--append", help="Add new names to a dataset.")] = False,
    detach: Annotated[bool, Option("--detach", help="Leave the job to the service, and print its id.")] = False,
    storage_option: flags.StorageOption = None,
    device: flags.Device = DeviceChoice.auto,
    scheduler: flags.Scheduler = None,
    scheduler_file: flags.SchedulerFile = None,
    workers: flags.Workers = None,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> None:
    """Compress files and folders into a dataset, or one file into one ordinary file."""
    encoding: dict[str, Any] = {"codec": codec, "level": level, "dtype": dtype, "filters": filters, "prefer": prefer}
    encoding |= {"error_bound": error_bound, "relative_error": relative_error, "fill_value": fill_value}
    Method.checked(**encoding)  # misuse shows before a cluster is looked for
    storage_options = flags.parse_storage_options(storage_option)

    def has_committed(job_id: str) -> bool:
        return was_committed_by(storage_at(output, StorageOptions(storage_options, output)), job_id)

    with flags.placed(device, scheduler, scheduler_file, workers, detach) as runner:
        job, _ = calls.prepare_compress(
            sources,
            output,
            format=format.value,
            **encoding,
            raw=raw,
            chunk_size=chunk_size,
            shard_size=shard_size,
            exclude=exclude,
            files_from=files_from,
            links=links and links.value,
            from_command=from_command,
            stdin_name=None if stdin_name is None else to_stored_name(stdin_name),
            attrs=flags.parse_attrs(attr),
            overwrite=overwrite,
            append=append,
            storage_options=storage_options,
            detach=detach,
            device=runner.device,
            client=runner.client,
            workers=runner.workers,
        )
        if detach:
            running.leave(job, as_json, has_committed)
        else:
            running.run(job, as_json, quiet, output, has_committed)


def decompress(
    dest: flags.DestOrFile,
    output: Annotated[
        str, Option("--output", "-o", metavar="OUT", help="The folder to restore into; for a single file, a file or -.")
    ],
    only: Annotated[list[str] | None, Option(metavar="GLOB", help="Restore only these names. Repeatable.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that are already there.")] = False,
    salvage: Annotated[
        bool, Option("--salvage", help="Also write what is left of each damaged file, as NAME.damaged.")
    ] = False,
    storage_option: flags.StorageOption = None,
    device: flags.Device = DeviceChoice.auto,
    scheduler: flags.Scheduler = None,
    scheduler_file: flags.SchedulerFile = None,
    workers: flags.Workers = None,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> None:
    """Restore a dataset's files, or decompress a single file from any tool."""
    storage_options = flags.parse_storage_options(storage_option)
    with flags.placed(device, scheduler, scheduler_file, workers) as runner:
        job = calls.decompress_job(dest, output, only, overwrite, salvage, storage_options, runner)
        if output == "-" and not isinstance(job, FileJob):
            _open(dest, storage_option)  # it may not be there at all
            raise UsageError("a dataset is restored into a folder; use cat for one entry, or write ./- for that name")
        running.run(job, as_json, quiet, output)


def verify(
    dest: flags.DestOrFile,
    more_sources: Annotated[list[str] | None, Argument(metavar="--against SRC", hidden=True)] = None,
    against: Annotated[
        list[str] | None, Option(metavar="SRC...", help="Also compare with the sources, as given to compress.")
    ] = None,
    exclude: flags.Exclude = None,
    files_from: flags.FilesFrom = None,
    links: flags.Links = None,
    storage_option: flags.StorageOption = None,
    device: flags.Device = DeviceChoice.auto,
    scheduler: flags.Scheduler = None,
    scheduler_file: flags.SchedulerFile = None,
    workers: flags.Workers = None,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> None:
    """Check every byte of a dataset or a single file."""
    if more_sources and not against:
        raise UsageError(f"verify takes one dataset; to compare with {more_sources[0]!r}, put --against before it")
    sources = [*against, *(more_sources or [])] if against else None
    storage_options = flags.parse_storage_options(storage_option)
    with flags.placed(device, scheduler, scheduler_file, workers) as runner:
        job = calls.verify_job(dest, sources, exclude, files_from, links and links.value, storage_options, runner)
        running.run(job, as_json, quiet)


def repair(
    dest: flags.Dest,
    storage_option: flags.StorageOption = None,
    device: flags.Device = DeviceChoice.auto,
    scheduler: flags.Scheduler = None,
    scheduler_file: flags.SchedulerFile = None,
    workers: flags.Workers = None,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> None:
    """Check every byte of a dataset, and rebuild its damaged or missing files."""
    storage_options = flags.parse_storage_options(storage_option)
    with flags.placed(device, scheduler, scheduler_file, workers) as runner:
        running.run(calls.repair_job(dest, storage_options, runner), as_json, quiet)


def info(
    dest: flags.Dest,
    shards: Annotated[bool, Option("--shards", help="Print the shards' paths instead, in order.")] = False,
    storage_option: flags.StorageOption = None,
    as_json: flags.Json = False,
) -> None:
    """Describe a dataset."""
    facts = _open(dest, storage_option).info(shards=shards)
    show(facts, facts["shard_files"] if shards else text.describe_info(facts), as_json)


def ls(dest: flags.Dest, storage_option: flags.StorageOption = None, as_json: flags.Json = False) -> None:
    """List a dataset's entries."""
    entries = _open(dest, storage_option).entries()
    rows = [{key: getattr(entry, key) for key in ENTRY_FIELDS} for entry in entries] if as_json else None
    show(rows, map(text.describe_entry, entries), as_json)


def cat(
    dest: flags.Dest,
    name: Annotated[str, Argument(metavar="NAME", help="The entry's whole name.", show_default=False)],
    offset: Annotated[str, Option(metavar="N", help="Start at this byte.")] = "0",
    length: Annotated[str | None, Option(metavar="N", help="Write at most this many bytes.")] = None,
    storage_option: flags.StorageOption = None,
    device: Annotated[DeviceChoice, Option(help="auto uses the CPU.")] = DeviceChoice.auto,
) -> None:
    """Write an entry, or a range of it, to standard output."""
    start, left = parse_size(offset, "--offset"), sys.maxsize if length is None else parse_size(length, "--length")
    with _open(dest, storage_option, device).open(to_stored_name(name)) as file:
        file.seek(start)
        while data := file.read(min(left, CAT_NBYTES)):
            left -= len(data)
            _write_all(data)


def doctor(as_json: flags.Json = False) -> None:
    """Check the installation and every GPU."""
    from shardpress.api.doctor import run_checks

    with showing_steps("Checking", quiet=False) as tell:
        tell("every codec")
        checks = list(run_checks())
    is_ok = all(check.status != "failed" for check in checks)
    lines = [f"{check.status:<8}{check.name:<12}{line}" for check in checks for line in check.detail.splitlines()]
    show({"ok": is_ok, "checks": [dataclasses.asdict(check) for check in checks]}, lines, as_json)
    if not is_ok:
        raise Exit(EXIT_FAILED)


def _open(dest: str, storage_option: list[str] | None, device: DeviceChoice = DeviceChoice.auto) -> Dataset:
    return calls.open(dest, storage_options=flags.parse_storage_options(storage_option), device=device.value)


def _write_all(data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(sys.stdout.fileno(), rest) :]
