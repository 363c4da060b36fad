"""Where the flags say that a job runs."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from shardpress.errors import UsageError

if TYPE_CHECKING:
    from distributed import Client


@contextmanager
def placed(args: Namespace, detach: bool) -> Iterator[dict[str, Any]]:
    """Yield the options that say where a job runs. Its client, if it has one, is closed afterwards."""
    if sum(flag is not None for flag in (args.scheduler, args.scheduler_file, args.workers)) > 1:
        raise UsageError("give only one of --scheduler, --scheduler-file and --workers")
    if detach and args.workers is not None:
        raise UsageError("--detach needs a cluster that outlives the command, not --workers")
    if args.scheduler is None and args.scheduler_file is None and not detach:
        yield {"workers": "auto" if args.workers is None else args.workers}
        return
    with connected(args.scheduler, args.scheduler_file) as client:
        yield {"client": client}


@contextmanager
def connected(scheduler: str | None, scheduler_file: str | None) -> Iterator["Client"]:
    """Yield a client of the scheduler that a flag names, or else of this account's service."""
    if scheduler is not None and scheduler_file is not None:
        raise UsageError("give only one of --scheduler and --scheduler-file")
    if "" in (scheduler, scheduler_file):
        raise UsageError("the scheduler's address or file is empty")

    from shardpress.cluster.client.connection import close_client
    from shardpress.service.connect import connect

    # It tells of a lost scheduler in tracebacks; we say it once.
    logging.getLogger("distributed.client").disabled = True
    client = connect(scheduler, scheduler_file)
    try:
        yield client
    finally:
        close_client(client)
