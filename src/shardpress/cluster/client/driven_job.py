"""A job that this process drives. The scheduler is kept informed, so that the cluster lists it and can cancel it."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from shardpress.cluster.client.connection import WATCH_SECONDS
from shardpress.cluster.client.link import Link
from shardpress.cluster.messages import NO_WORKER, QUIET_WAIT_SECONDS, Request
from shardpress.display import one_line
from shardpress.engine.context import JobContext
from shardpress.errors import CancelledError, ClusterError, ShardpressError
from shardpress.jobs.endings import Ending
from shardpress.jobs.record import JobStatus
from shardpress.jobs.reports import Report
from shardpress.latch import Latch

PATIENCE_SECONDS = 1.0


def run_driven(link: Link, request: Request, context: JobContext, work: Callable[[], Report]) -> Report:
    """Do the work in this thread, as a job of the cluster.

    A job that needs workers first waits for some, and after a failure it raises only once none of them writes any more.
    Any other job is merely listed, so a cluster that is slow, lost or of another release does not hinder it.
    """
    record, needs_workers, is_over = request.record, request.needs_workers, Latch()
    status: JobStatus = "queued"
    ending: Ending

    def keep_informed() -> None:
        with suppress(ShardpressError):
            if not needs_workers:
                link.ask("submit", replace(request, record=record.updated("running", context)))
            while not is_over.wait(WATCH_SECONDS):
                try:
                    link.ask("report_client_job", record.updated(status, context), 0)
                except ShardpressError as error:
                    if (needs_workers or isinstance(error, CancelledError)) and not is_over.is_set():
                        context.tracker.stop(error)
            link.ask("end_client_job", record.ended(ending, context))

    if needs_workers:
        link.submit(request, context.raise_if_stopped)
    informer = threading.Thread(target=keep_informed, name="shardpress-informer", daemon=True)
    informer.start()
    try:
        patience = context.seconds + QUIET_WAIT_SECONDS
        while needs_workers and not link.ask("report_client_job", record.updated(status, context), WATCH_SECONDS):
            context.raise_if_stopped()
            if context.seconds > patience:
                context.warn(NO_WORKER)
        context.notes.warnings.pop(NO_WORKER, None)
        status = "running"
        ending = report = work()
    except BaseException as error:
        ending = (
            error if isinstance(error, ShardpressError) else ClusterError(f"{type(error).__name__}: {one_line(error)}")
        )
        raise
    finally:
        is_over.set()
        informer.join(None if needs_workers else PATIENCE_SECONDS)
    return report
