"""The commands that read through xarray: `convert`, and `verify` for what that wrote."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

from shardpress.api.job import Job
from shardpress.cli import running, text
from shardpress.cli.job_commands import has_committed
from shardpress.cli.output import show
from shardpress.cli.pairs import parse_by_variable, parse_storage_options
from shardpress.cli.phrases import counted, in_columns, short_bound
from shardpress.cli.placement import placed
from shardpress.display import printable
from shardpress.integrations.convert import calls
from shardpress.integrations.convert.reports import ConvertReport, VariableReport
from shardpress.sizes import format_size
from shardpress.sources.xarray.bounds import BY_VARIABLE


def convert(args: Namespace) -> None:
    bounds = {name: parse_by_variable(getattr(args, name), f"--{name.replace('_', '-')}") for name in BY_VARIABLE}
    has_written = False

    def wait(job: Job[Any]) -> Any:
        nonlocal has_written
        is_to_dataset = job._handle.record.kind == "compress"
        report = running.step(
            job._handle, args.quiet, partial(has_committed, args, args.output) if is_to_dataset else None
        )
        has_written = True
        return report

    try:
        report = _called(calls.convert, args, args.sources, args.output, **bounds, _wait=wait)
    except KeyboardInterrupt:
        if has_written:
            print(printable(f"warning: {args.output} is there, but unchecked; run verify --against"), file=sys.stderr)
        raise
    show(report.to_dict(), [] if args.quiet else _describe(report), args.json)


def verify_variables(args: Namespace, against: list[str]) -> None:
    def wait(job: Job[Any]) -> Any:
        return running.step(job._handle, args.quiet)

    verify = partial(_called, calls.verify, args, args.dest, against=against, _wait=wait)
    running.show_end(verify, args.json, args.quiet)


def _called(call: Any, args: Namespace, *arguments: object, **parsed: object) -> Any:
    options = {name: value for name, value in vars(args).items() if name in call.__kwdefaults__} | parsed
    warnings.filterwarnings("ignore", "The data type .* does not have a Zarr V3 spec")  # convert says it in one line
    with placed(args, detach=False) as where:
        return call(*arguments, **options | where, storage_options=parse_storage_options(args.storage_option))


def _describe(report: ConvertReport) -> Iterator[str]:
    data = [own for own in report.variables if not own.is_coordinate]
    header = ("VARIABLE", "SIZE", "STORED", "RATIO", "BOUND", "LARGEST ERROR")
    yield from in_columns([header, *map(_row, data)]) if data else ()
    coordinates = len(report.variables) - len(data)
    others = f" and {counted(coordinates, 'exact coordinate', 'exact coordinates')}" if coordinates else ""
    amount = f"{counted(len(data), 'variable', 'variables')}{others}, {format_size(report.size)}"
    result = f"{format_size(report.stored_size)} (ratio {report.ratio:.2f})"
    yield f"Converted {amount} to {result} in {text.timing_of(report)}"
    yield f"{'Zarr store' if report.format == 'zarr' else 'Dataset'}: {report.dataset}"


def _row(own: VariableReport) -> tuple[str, ...]:
    bound = short_bound(own.error_bound, own.relative_error) or "exact"
    sizes = map(format_size, (own.size, own.stored_size))
    return printable(own.name), *sizes, f"{own.ratio:.2f}", bound, f"{own.largest_error:.6g}"
