"""The commands that run a job."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from shardpress.api import calls
from shardpress.api.compressing import prepare_compress
from shardpress.api.file_job import FileJob
from shardpress.cli import running
from shardpress.cli.pairs import parse_attrs, parse_storage_options
from shardpress.cli.placement import placed
from shardpress.engine.method import Method
from shardpress.errors import UsageError
from shardpress.formats.dataset.manifest import was_committed_by
from shardpress.formats.dataset.names import to_stored_name
from shardpress.formats.dataset.storage import storage_at
from shardpress.jobs.handle import Handle
from shardpress.storage.remote.options import StorageOptions

ENCODING_FLAGS = (
    "codec",
    "level",
    "dtype",
    "filters",
    "prefer",
    "error_bound",
    "relative_error",
    "range_error",
    "fill_value",
)


def compress(args: Namespace) -> None:
    is_committed = partial(has_committed, args, args.output)
    Method.checked(**{name: getattr(args, name) for name in ENCODING_FLAGS})  # before a cluster is looked for
    parsed = {"attrs": parse_attrs(args.attr), "stdin_name": args.stdin_name and to_stored_name(args.stdin_name)}
    with _prepared(prepare_compress, args, args.sources or None, args.output, **parsed) as job:
        if args.detach:
            running.leave(job, args.json, is_committed)
        else:
            running.run(job, args.json, args.quiet, args.output, is_committed)


def decompress(args: Namespace) -> None:
    with _prepared(calls.prepare_decompress, args, args.dest, args.output) as job:
        if args.output == "-" and not isinstance(job, FileJob):
            calls.open(args.dest, storage_options=parse_storage_options(args.storage_option))  # it may not be there
            raise UsageError("a dataset is restored into a folder; use cat for one entry, or write ./- for that name")
        running.run(job, args.json, args.quiet, args.output)


def verify(args: Namespace) -> None:
    if args.more and not args.against:
        raise UsageError(f"verify takes one dataset; to compare with {args.more[0]!r}, put --against before it")
    against = args.against and args.against + args.more
    if against or args.concat_dim is not None or args.drop_variables:
        from shardpress.integrations.convert.calls import holder_of_variables

        if not against or holder_of_variables(args.dest, args.at, parse_storage_options(args.storage_option)):
            from shardpress.cli.convert_command import verify_variables

            verify_variables(args, against)
            return
    with _prepared(calls.prepare_verify, args, args.dest, against=against) as job:
        running.run(job, args.json, args.quiet)


def repair(args: Namespace) -> None:
    with _prepared(calls.prepare_repair, args, args.dest) as job:
        running.run(job, args.json, args.quiet)


def diff(args: Namespace) -> None:
    with _prepared(calls.prepare_diff, args, args.dest, args.old, args.new) as job:
        running.run(job, args.json, args.quiet)


def forget(args: Namespace) -> None:
    with _prepared(calls.prepare_forget, args, args.dest, args.names) as job:
        running.run(job, args.json, args.quiet, has_committed=partial(has_committed, args, args.dest))


def remove(args: Namespace) -> None:
    with _prepared(calls.prepare_remove, args, args.dest, list(map(to_stored_name, args.names))) as job:
        running.run(job, args.json, args.quiet, has_committed=partial(has_committed, args, args.dest))


def has_committed(args: Namespace, dest: str, job_id: str) -> bool:
    return was_committed_by(storage_at(dest, StorageOptions(parse_storage_options(args.storage_option), dest)), job_id)


@contextmanager
def _prepared(prepare: Any, args: Namespace, *arguments: object, **parsed: object) -> Iterator[Handle]:
    """Yield a job that has not started. Each option of `prepare` is the flag of its name, unless it is in `parsed`."""
    options = {name: value for name, value in vars(args).items() if name in prepare.__kwdefaults__} | parsed
    options["storage_options"] = parse_storage_options(args.storage_option)
    with placed(args, bool(options.get("detach"))) as where:
        yield prepare(*arguments, **options | where)._handle
