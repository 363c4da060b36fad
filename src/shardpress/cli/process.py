"""What the command may do because the process is its own, and a library may not."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shardpress.display import readable

BLAS_THREADS = "OPENBLAS_NUM_THREADS"


@contextmanager
def importing_quickly() -> Iterator[None]:
    """Import without collecting garbage, and without the thread for each core that NumPy's OpenBLAS would start.

    Afterwards the environment is the user's again, since `--from-command` and a cluster's workers inherit it.
    """
    users = os.environ.get(BLAS_THREADS)
    os.environ[BLAS_THREADS] = "1"
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        if users is None:
            del os.environ[BLAS_THREADS]
        else:
            os.environ[BLAS_THREADS] = users


@contextmanager
def exiting_quickly() -> Iterator[None]:
    """After a `sys.exit` in the body, end the process without taking its modules and CUDA apart.

    Exit hooks run from the newest to the oldest. So Python still joins threads, and runs the hooks of whatever the body
    imported, such as those that stop a cluster and delete temporary files.
    """
    status: object = None

    def end() -> None:
        if isinstance(status, int):
            with suppress(OSError, ValueError):  # Python will try again, and report it
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(status)

    atexit.register(end)
    try:
        yield
    except SystemExit as ending:
        status = ending.code
        raise


def print_warnings() -> None:
    import logging

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            print(f"warning: {readable(record.getMessage())}", file=sys.stderr)

    logger = logging.getLogger("shardpress")
    logger.addHandler(Printer(logging.WARNING))
    logger.propagate = False
