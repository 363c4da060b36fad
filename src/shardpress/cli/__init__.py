"""The command line: flags in, text out."""

import logging
import os
import signal
import sys

from shardpress.cli.analyze_command import analyze
from shardpress.cli.commands import app
from shardpress.cli.output import EXIT_FAILED, EXIT_MISUSED
from shardpress.cli.signals import interrupt_on
from shardpress.display import printable
from shardpress.errors import CompileError, ShardpressError, UsageError

app.command()(analyze)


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
    except ShardpressError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(EXIT_MISUSED if isinstance(error, UsageError) else EXIT_FAILED)
    except OSError as error:  # standard output is full, or the current folder is gone
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try to flush again
        sys.exit(f"error: {printable(str(error))}")
