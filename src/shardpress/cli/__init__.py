"""The command line: flags in, text out."""

import logging
import os
import signal
import sys
from typing import Annotated

import typer

from shardpress.cli.analyze_command import analyze
from shardpress.cli.commands import cat, compress, decompress, doctor, info, ls, repair, verify
from shardpress.cli.output import EXIT_FAILED, EXIT_MISUSED
from shardpress.cli.service_commands import cancel, jobs, serve
from shardpress.cli.signals import ignore_interrupts_at_exit, interrupt_on
from shardpress.display import printable
from shardpress.errors import CompileError, EntryNotFoundError, ShardpressError, UsageError
from shardpress.version import __version__

EXAMPLE = """\b
For example:
  shardpress compress data -o data.sp
  shardpress verify data.sp --against data
  shardpress decompress data.sp -o restored"""

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (compress, decompress, verify, repair, info, ls, cat, analyze, doctor, serve, jobs, cancel):
    app.command(short_help=command.__doc__)(command)  # so that the list wraps it, and does not cut it


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"shardpress {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]}, epilog=EXAMPLE)
def _shardpress(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Compress files on GPUs into sharded, checksummed datasets that open anywhere."""


class _WarningPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"warning: {printable(record.getMessage())}", file=sys.stderr)


def main() -> None:
    logger = logging.getLogger("shardpress")
    logger.addHandler(_WarningPrinter(logging.WARNING))
    logger.propagate = False
    interrupt_on(signal.SIGINT)
    interrupt_on(signal.SIGTERM)
    if sys.stdout is None:
        sys.exit("error: standard output is closed")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="shardpress")
    except CompileError as error:
        sys.exit(f"error: {error}")
    except EntryNotFoundError as error:
        sys.exit(f"error: {printable(str(error))}; `shardpress ls` lists the whole names")
    except ShardpressError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(EXIT_MISUSED if isinstance(error, UsageError) else EXIT_FAILED)
    except OSError as error:  # standard output is full, or the current folder is gone
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try to flush again
        sys.exit(f"error: {printable(str(error))}")
    finally:
        ignore_interrupts_at_exit()
