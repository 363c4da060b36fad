"""The commands that run a job."""

from argparse import Namespace

from shardpress.api import calls
from shardpress.api.file_job import FileJob
from shardpress.cli import running
from shardpress.cli.pairs import parse_attrs, parse_storage_options
from shardpress.cli.placement import placed
from shardpress.engine.method import Method
from shardpress.errors import UsageError
from shardpress.formats.dataset.manifest import was_committed_by
from shardpress.formats.dataset.names import to_stored_name
from shardpress.formats.dataset.storage import storage_at
from shardpress.storage.remote.options import StorageOptions

ENCODING_FLAGS = ("codec", "level", "dtype", "filters", "prefer", "error_bound", "relative_error", "fill_value")


def compress(args: Namespace) -> None:
    encoding = {name: getattr(args, name) for name in ENCODING_FLAGS}
    Method.checked(**encoding)  # misuse shows before a cluster is looked for
    storage_options = parse_storage_options(args.storage_option)

    def has_committed(job_id: str) -> bool:
        return was_committed_by(storage_at(args.output, StorageOptions(storage_options, args.output)), job_id)

    with placed(args, args.detach) as runner:
        job, _ = calls.prepare_compress(
            args.sources or None,
            args.output,
            format=args.format,
            **encoding,
            raw=args.raw,
            chunk_size=args.chunk_size,
            shard_size=args.shard_size,
            exclude=args.exclude,
            files_from=args.files_from,
            links=args.links,
            from_command=args.from_command,
            stdin_name=None if args.stdin_name is None else to_stored_name(args.stdin_name),
            attrs=parse_attrs(args.attr),
            overwrite=args.overwrite,
            append=args.append,
            storage_options=storage_options,
            detach=args.detach,
            device=runner.device,
            client=runner.client,
            workers=runner.workers,
        )
        if args.detach:
            running.leave(job, args.json, has_committed)
        else:
            running.run(job, args.json, args.quiet, args.output, has_committed)


def decompress(args: Namespace) -> None:
    options = parse_storage_options(args.storage_option)
    with placed(args) as runner:
        job = calls.decompress_job(args.dest, args.output, args.only, args.overwrite, args.salvage, options, runner)
        if args.output == "-" and not isinstance(job, FileJob):
            calls.open(args.dest, storage_options=options)  # it may not be there at all
            raise UsageError("a dataset is restored into a folder; use cat for one entry, or write ./- for that name")
        running.run(job, args.json, args.quiet, args.output)


def verify(args: Namespace) -> None:
    if args.more and not args.against:
        raise UsageError(f"verify takes one dataset; to compare with {args.more[0]!r}, put --against before it")
    sources = [*args.against, *args.more] if args.against else None
    options = parse_storage_options(args.storage_option)
    with placed(args) as runner:
        job = calls.verify_job(args.dest, sources, args.exclude, args.files_from, args.links, options, runner)
        running.run(job, args.json, args.quiet)


def repair(args: Namespace) -> None:
    options = parse_storage_options(args.storage_option)
    with placed(args) as runner:
        running.run(calls.repair_job(args.dest, options, runner), args.json, args.quiet)
