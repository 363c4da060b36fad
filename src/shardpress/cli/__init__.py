"""The command line: flags in, text out."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from shardpress.cli.flags import COMMANDS
from shardpress.cli.output import EXIT_DOUBTED, EXIT_FAILED, EXIT_INTERRUPTED, EXIT_MISUSED
from shardpress.cli.parser import parse
from shardpress.cli.process import exiting_quickly, importing_quickly, print_warnings
from shardpress.cli.signals import ignore_interrupts_at_exit, interrupt_on
from shardpress.display import readable
from shardpress.errors import (
    CompileError,
    EntryNotFoundError,
    ShardpressError,
    SnapshotNotFoundError,
    TrailingBytesError,
    UsageError,
)


def run(words: Sequence[str]) -> None:
    """Run a command line, in a process that is not ours alone. Errors and interrupts are raised."""
    name, args = parse(words)
    getattr(import_module(f"{__name__}.{COMMANDS[name].module}"), name)(args)


def main() -> NoReturn:
    interrupt_on(signal.SIGINT)
    interrupt_on(signal.SIGTERM)
    if sys.stdout is None:
        sys.exit("error: standard output is closed")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with exiting_quickly():
        try:
            name, args = parse(sys.argv[1:])
            with importing_quickly():
                print_warnings()
                module = import_module(f"{__name__}.{COMMANDS[name].module}")
            getattr(module, name)(args)
            sys.exit(0)
        except KeyboardInterrupt:
            sys.exit(EXIT_INTERRUPTED)
        except TrailingBytesError as error:
            print(f"warning: {readable(str(error))}", file=sys.stderr)
            sys.exit(EXIT_DOUBTED)
        except CompileError as error:
            _fail(str(error))
        except SnapshotNotFoundError as error:
            _fail(readable(str(error)))
        except EntryNotFoundError as error:
            _fail(f"{readable(str(error))}; `shardpress ls` lists the whole names")
        except ShardpressError as error:
            _fail(readable(str(error)), EXIT_MISUSED if isinstance(error, UsageError) else EXIT_FAILED)
        except OSError as error:  # standard output is full or unread, or the current folder is gone
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try to flush again
            if isinstance(error, BrokenPipeError):  # as after `| head`, which needs no message
                sys.exit(EXIT_FAILED)
            _fail(readable(str(error)))
        finally:
            ignore_interrupts_at_exit()


def _fail(message: str, status: int = EXIT_FAILED) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
