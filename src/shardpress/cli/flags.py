"""Every command with its flags. The help names filters and goals itself, since their modules need NumPy."""

from argparse import SUPPRESS
from typing import Any, NamedTuple

from shardpress.codecs.registered import REGISTERED

Flag = tuple[list[str], dict[str, Any]]
"""The arguments of `ArgumentParser.add_argument`."""


class Command(NamedTuple):
    module: str
    """The module of this package that has a function of the command's name."""
    summary: str
    flags: list[Flag]


def value(names: str, metavar: str | None, help: str, **more: Any) -> Flag:
    return names.split(), {"metavar": metavar, "help": help, **more}


def repeatable(names: str, metavar: str, help: str, **more: Any) -> Flag:
    return value(names, metavar, f"{help} Repeatable.", action="append", **more)


def choice(names: str, choices: str, help: str) -> Flag:
    default = "auto" if "auto" in choices else None
    help += f" [default: {default}]" if default else ""
    return value(names, choices, help, choices=choices.split("|"), default=default)


def switch(names: str, help: str) -> Flag:
    return names.split(), {"action": "store_true", "help": help}


DEST = value("dest", "DEST", "The dataset's folder or URL.")
DEST_OR_FILE = value("dest", "DEST", "A dataset, a zstd, gzip, lz4 or snappy file, or -.")
JSON = switch("--json", "Print the result as JSON.")
QUIET = switch("-q --quiet", "Print no progress and no summary.")
STORAGE_OPTION = repeatable(
    "--storage-option",
    "KEY=VALUE",
    "For the fsspec file system of URLs. Dots nest keys; true, false and JSON objects are parsed.",
)
DEVICE = choice("--device", "auto|gpu|cpu", "auto uses the GPU if there is one.")
AT = value("--at", "NAME", "The snapshot. [default: the latest]")
DRY_RUN = switch("-n --dry-run", "Say what would happen, and change nothing.")
ALLOW_TRAILING = switch("--allow-trailing", "Only warn if other bytes follow the data of a compressed file.")
SELECTION = [
    repeatable("--exclude", "GLOB", "Leave out matching names, at any depth."),
    value("--files-from", "FILE", "More sources, one a line or separated by NULs; - is standard input."),
    choice("--links", "keep|follow", "Take the symlinks in folders as links, or as what they lead to."),
]
SCHEDULER = [
    value("--scheduler", "ADDRESS", "Run on this Dask cluster."),
    value("--scheduler-file", "FILE", "Run on the Dask cluster that it names."),
]
WORKERS = value(
    "--workers",
    "N",
    "Start a cluster of N workers; 0 stays in this process. By default one starts only for a long job on several GPUs.",
    type=int,
)
JOB = [STORAGE_OPTION, DEVICE, *SCHEDULER, WORKERS, JSON, QUIET]

COMPRESS = [
    value("sources", "SRC", "Files, folders, quoted globs and URLs, or - for standard input.", nargs="*", default=[]),
    value("-o --output", "DEST", "The dataset's folder or URL; or a .zst, .gz, .lz4 or .sz file; or -.", required=True),
    choice(
        "--format", "auto|dataset|file", "auto writes a single file if there is one SRC and DEST is named like one."
    ),
    switch("--seekable", "Write a .zst file with a seek table, or a .gz file as BGZF."),
    value(
        "--codec", "NAME", f"One of: {', '.join(REGISTERED)}, auto. [default: DEST's own, or zstd] Tensors get auto."
    ),
    value(
        "--level",
        "N",
        "From 1, the fastest, to 9, the densest. [default: 3; 6 for a .gz file; 1 for lz4, snappy, cascaded]",
        type=int,
    ),
    value("--dtype", "TYPE", "What the files hold, such as float32 or bf16. [default: a .npy's own]"),
    repeatable("--filter", "NAME", "Before a codec for bytes: shuffle, bitshuffle, delta.", dest="filters"),
    value("--prefer", "GOAL", "For auto: speed, balanced, ratio. [default: balanced]"),
    value("--error-bound", "E", "Lossy: let each float move by at most E.", type=float),
    value("--relative-error", "R", "Lossy: let each float move by at most R times itself.", type=float),
    value("--range-error", "R", "Lossy: let each float move by at most R times its file's range.", type=float),
    value("--fill-value", "V", "A value that a lossy job keeps exactly.", type=float),
    switch("--raw", "The files hold nothing but --dtype, so a bound may apply to every byte."),
    value(
        "--chunk-size", "SIZE", "The unit of random access. [default: 4MiB for zstd; 1MiB for a .gz file; else 64KiB]"
    ),
    value("--shard-size", "SIZE", "Input bytes in a shard. [default: 4MiB to 1GiB]"),
    *SELECTION,
    switch("--unpack", "Store the content of .gz, .zst, .lz4 and .sz sources, without the suffix."),
    ALLOW_TRAILING,
    value("--from-command", "CMD", "In place of SRC: store this shell command's output, unless it fails."),
    value("--stdin-name", "NAME", "The entry for - or CMD. [default: stdin]"),
    repeatable("--attr", "KEY=VALUE", "Text to keep with it."),
    switch("--overwrite", "Replace the dataset or file. Others are kept."),
    switch("--append", "Add new names to a dataset."),
    value("--snapshot", "NAME", "Add the sources as a snapshot of that name, and store only what is new."),
    switch("--reread", "For a snapshot: also read the files that look unchanged, and check the shards that it uses."),
    switch("--detach", "Leave the job to the service, and print its id."),
    *JOB,
]
JOINING = [
    value("--concat-dim", "DIM", "Join netCDF and the like in their order along DIM. [default: by coordinates]"),
    repeatable("--drop-variable", "NAME", "Leave out the sources' variable of that name.", dest="drop_variables"),
]
CONVERT = [
    value("sources", "SRC", "netCDF, HDF5 and .npy files, Zarr stores, datasets, quoted globs and URLs.", nargs="+"),
    value("-o --output", "DEST", "The dataset's folder or URL; or a Zarr store, if it ends in .zarr.", required=True),
    repeatable("--error-bound", "[NAME=]E", "Lossy: let a variable's floats move by at most E; without NAME, all."),
    repeatable("--range-error", "[NAME=]R", "Lossy: by at most R times the variable's range."),
    repeatable("--relative-error", "[NAME=]R", "Lossy: by at most R times each value."),
    repeatable("--fill-value", "[NAME=]V", "A value to keep exactly. [default: the variable's own]"),
    switch("--allow-second-loss", "Let a bound apply to what is lossy already. The errors add up."),
    *JOINING,
    switch("--overwrite", "Replace the dataset or store."),
    *JOB,
]
DECOMPRESS = [
    DEST_OR_FILE,
    value("-o --output", "OUT", "The folder to restore into; for a single file, a file or -.", required=True),
    AT,
    repeatable("--only", "GLOB", "Restore only these names."),
    switch("--overwrite", "Replace files that are already there."),
    switch("--salvage", "Also write what is left of each damaged file, as NAME.damaged."),
    ALLOW_TRAILING,
    *JOB,
]
VERIFY = [
    DEST_OR_FILE,
    value("more", None, SUPPRESS, nargs="*", default=[]),  # the sources after the first of --against
    value("--against", "SRC...", "Also compare with the sources, as given to compress or convert.", action="append"),
    value("--at", "NAME", "Check only this snapshot. [default: all, and the latest for --against]"),
    *SELECTION,
    ALLOW_TRAILING,
    *JOINING,
    *JOB,
]
INFO = [DEST, switch("--shards", "Print the shards' paths instead, in order."), AT, STORAGE_OPTION, JSON]
CAT = [
    DEST,
    value("name", "NAME", "The entry's whole name."),
    value("--offset", "N", "Start at this byte. [default: 0]", default="0"),
    value("--length", "N", "Write at most this many bytes."),
    AT,
    STORAGE_OPTION,
    choice("--device", "auto|gpu|cpu", "auto uses the CPU."),
]
DIFF = [DEST, value("old", "OLD", "A snapshot."), value("new", "NEW", "Another."), *JOB]
FORGET = [
    DEST,
    value("names", "NAME", "The snapshots to forget.", nargs="*", default=[]),
    value("--keep-last", "N", "Instead, forget all but the last N of each set of sources.", type=int),
    switch("--across-sources", "Keep the last N in all, as for a folder whose name changes every night."),
    switch("--erase", "Erase every unused byte, also in shards that are mostly in use."),
    DRY_RUN,
    *JOB,
]
REMOVE = [
    DEST,
    value("names", "NAME", "Entries, as ls shows them. A folder goes with all in it.", nargs="+"),
    DRY_RUN,
    *JOB,
]
ANALYZE = [
    value("sources", "SRC", "Files, folders, quoted globs and URLs.", nargs="+"),
    value("--dtype", "TYPE", "The items, such as float32. [default: a .npy header's, or a guess]"),
    value("--chunk-size", "SIZE", "As for compress."),
    repeatable("--variable", "NAME", "Only try error bounds, on this float variable. [default: the 12 largest]"),
    value("--svg", "FILE", "Also draw ratio against error into this file."),
    STORAGE_OPTION,
    DEVICE,
    JSON,
    switch("-q --quiet", "Print no progress."),
]
SERVE = [
    value("--config", "FILE", "Settings, in YAML."),
    switch("--check", "Print the settings that would apply, and start nothing."),
    JSON,
    switch("-q --quiet", "Log no jobs."),
]
JOBS = [
    value("job", "JOB", "Only this job.", nargs="?"),
    switch("--wait", "Follow JOB to its end, and exit as it did."),
    repeatable("--status", "STATUS", "Only jobs that are queued, running, done, failed or cancelled."),
    value("--search", "TEXT", "Only jobs with this text in their id, paths, settings, warnings or error."),
    value("--since", "TIME", "Only jobs that had not ended by then, as 2026-12-31, '2026-12-31 18:00', 12h or 7d."),
    value("--until", "TIME", "Only jobs that were submitted by then."),
    value("--limit", "N", "Of the ended jobs, list the last N. [default: 200]", type=int),
    *SCHEDULER,
    JSON,
    QUIET,
]
CANCEL = [value("job", "JOB", "The job's id."), *SCHEDULER, JSON, QUIET]
RETRY = [
    value("job", "JOB", "The id of a job that has failed or was cancelled."),
    switch("--wait", "Follow the new job to its end, in place of printing its id."),
    STORAGE_OPTION,
    *SCHEDULER,
    JSON,
    QUIET,
]
DASHBOARD = [value("job", "JOB", "Link to this job's own page.", nargs="?"), *SCHEDULER, JSON]

COMMANDS = {
    "compress": Command(
        "job_commands", "Compress files and folders into a dataset, or one file into one ordinary file.", COMPRESS
    ),
    "convert": Command(
        "convert_command", "Store netCDF, HDF5 or Zarr as a dataset or a Zarr store, exactly or within bounds.", CONVERT
    ),
    "decompress": Command(
        "job_commands", "Restore a dataset's files, or decompress a single file from any tool.", DECOMPRESS
    ),
    "verify": Command("job_commands", "Check every byte of a dataset or a single file.", VERIFY),
    "repair": Command(
        "job_commands", "Check every byte of a dataset, and rebuild its damaged or missing files.", [DEST, *JOB]
    ),
    "snapshots": Command("dataset_commands", "List a dataset's snapshots.", [DEST, STORAGE_OPTION, JSON]),
    "diff": Command("job_commands", "List what differs between two snapshots.", DIFF),
    "forget": Command("job_commands", "Drop snapshots, and free the room that only they took.", FORGET),
    "remove": Command("job_commands", "Erase entries from every snapshot.", REMOVE),
    "info": Command("dataset_commands", "Describe a dataset.", INFO),
    "ls": Command("dataset_commands", "List a dataset's entries.", [DEST, AT, STORAGE_OPTION, JSON]),
    "cat": Command("dataset_commands", "Write an entry, or a range of it, to standard output.", CAT),
    "analyze": Command(
        "analyze_command", "Measure each codec, and each error bound, on a sample of your files.", ANALYZE
    ),
    "doctor": Command("doctor_command", "Check the installation and every GPU.", [JSON]),
    "serve": Command("service_commands", "Run a cluster for detached and shared jobs, with a dashboard.", SERVE),
    "jobs": Command("service_commands", "List a cluster's jobs.", JOBS),
    "cancel": Command(
        "service_commands", "Stop a job on a cluster. Its finished shards stay for the next run.", CANCEL
    ),
    "retry": Command("service_commands", "Run a cluster's job again, as a new job.", RETRY),
    "dashboard": Command("service_commands", "Print the link to the dashboard, with its token.", DASHBOARD),
}
