"""A Dask worker closes its connections under its own last heartbeat, and logs that as an error with a traceback."""

import logging
import weakref

from distributed import Worker
from distributed.core import Status


def close_quietly(dask_worker: Worker) -> None:
    """Heartbeats that fail at any other time are still logged."""
    worker = weakref.ref(dask_worker)  # the logger outlives a worker that runs in its client's process

    def is_news(record: logging.LogRecord) -> bool:
        return record.funcName != "heartbeat" or getattr(worker(), "status", None) != Status.closing

    logging.getLogger("distributed.worker").addFilter(is_news)
