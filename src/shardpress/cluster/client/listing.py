"""Showing a job that runs in this process on a cluster's dashboard, from where it can also be cancelled."""

import threading
from collections.abc import Callable
from contextlib import suppress

from distributed import Client

from shardpress.cluster.client.link import WATCH_SECONDS, Link
from shardpress.display import one_line
from shardpress.engine.context import JobContext
from shardpress.errors import CancelledError, ClusterError, ShardpressError
from shardpress.jobs.record import Ending, JobRecord
from shardpress.jobs.reports import Report
from shardpress.latch import Latch

PATIENCE_SECONDS = 1.0


def run_listed(client: Client, record: JobRecord, context: JobContext, work: Callable[[], Report]) -> Report:
    """The job does not need the cluster, so one that is slow, lost or of another release does not hinder it."""
    is_over = Latch()
    ending: Ending

    def keep_informed() -> None:
        with suppress(ShardpressError):
            link = Link.of(client)
            link.list_job(record.updated("running", context))
            while not is_over.wait(WATCH_SECONDS):
                try:
                    link.ask("hear_of", record.updated("running", context))
                except CancelledError as error:
                    context.tracker.stop(error)
            link.ask("dismiss", record.ended(ending, context), ending)

    informer = threading.Thread(target=keep_informed, name="shardpress-informer", daemon=True)
    informer.start()
    try:
        ending = report = work()
    except BaseException as error:
        ending = error if isinstance(error, ShardpressError) else ClusterError(one_line(error))
        raise
    finally:
        is_over.set()
        informer.join(PATIENCE_SECONDS)
    return report
