"""The plugin that clients put on a scheduler: its jobs, with their limits, the dashboard's page and the metrics."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from distributed import Client, Scheduler

from shardpress.cluster import NAME, dask_internals
from shardpress.cluster.client.link import Link
from shardpress.cluster.scheduler.plugin import JobsPlugin
from shardpress.cluster.scheduler.pool_worker import PoolWorker
from shardpress.display import one_line
from shardpress.service.monitor.figures import Overview, WorkerFigures
from shardpress.service.settings import settings_of

logger = logging.getLogger("shardpress")

PAGE = "compression"

_links_lock = threading.Lock()


def link_to(client: Client) -> Link:
    """Return the client's link to its scheduler's jobs. The first call through it installs the plugin there."""
    with _links_lock:
        return dask_internals.kept_with(client, NAME, lambda: Link(client, ServicePlugin))


class ServicePlugin(JobsPlugin):
    """The whole plugin. Only the scheduler imports Prometheus and Bokeh, which would slow every client."""

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        """This is no coroutine, so that of two clients that register the plugin at once only one starts it."""
        limits = settings_of("jobs").jobs
        self._figures: dict[PoolWorker, WorkerFigures] = {}
        self._shown = ExitStack()
        self.take_jobs(scheduler, limits.running, limits.history)
        with _if_possible("metrics"):
            from shardpress.service.monitor.metrics import OVERVIEWS

            OVERVIEWS.append(self._overview)
            self._shown.callback(OVERVIEWS.remove, self._overview)
        with _if_possible("dashboard page"):
            if dask_internals.dashboard_of(scheduler):
                from shardpress.service.monitor.page import fill_document

                fill = partial(fill_document, overview=self._overview)
                self._shown.callback(dask_internals.add_dashboard_page(scheduler, PAGE, fill))

    async def before_close(self) -> None:
        await super().before_close()
        self._shown.close()

    def tick(self, scheduler: Scheduler) -> None:
        super().tick(scheduler)
        for figures in self._worker_figures():
            figures.sample()

    def _worker_figures(self) -> list[WorkerFigures]:
        self._figures = {each: self._figures.get(each) or WorkerFigures(each) for each in self.pool.workers.values()}
        return sorted(self._figures.values(), key=lambda figures: (len(figures.name), figures.name))

    def _overview(self) -> Overview:
        return Overview(self.records(), self._worker_figures(), self.event_log)


@contextmanager
def _if_possible(what: str) -> Iterator[None]:
    """Turn a failure into a warning. Dask has no public call for adding a page or metrics, so no job relies on them."""
    try:
        yield
    except Exception as error:
        logger.warning("this cluster has no %s of shardpress: %s", what, one_line(error))
