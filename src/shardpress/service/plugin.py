"""The plugin that clients put on a scheduler: its jobs, with their limits, the dashboard's page and the metrics."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from distributed import Scheduler

from shardpress.cluster import dask_internals
from shardpress.cluster.scheduler.job_store import JobStore
from shardpress.cluster.scheduler.plugin import JobsPlugin
from shardpress.display import one_line
from shardpress.service.monitor.figures import Monitor
from shardpress.service.settings import settings_of

logger = logging.getLogger("shardpress")

PAGE = "compression"


class ServicePlugin(JobsPlugin):
    """The whole plugin. Only the scheduler imports Prometheus and Jinja, which would slow every client."""

    token: str | None = None

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        """This is no coroutine, so that of two clients that register the plugin at once only one starts it."""
        limits = settings_of("jobs").jobs
        self.set_up(scheduler, limits.running, JobStore(None, limits.history))
        self.open()

    def set_up(self, scheduler: Scheduler, most_running: int, store: JobStore) -> None:
        self._monitor, self._shown, self._page = Monitor(self), ExitStack(), ""
        self.take_jobs(scheduler, most_running, store)
        with _if_possible("metrics"):
            from shardpress.service.monitor.metrics import OVERVIEWS

            OVERVIEWS.append(self._monitor.overview)
            self._shown.callback(OVERVIEWS.remove, self._monitor.overview)
        with _if_possible("dashboard page"):
            if dask_internals.dashboard_of(scheduler):
                from shardpress.service.monitor.page import routes

                path = dask_internals.add_dashboard_page(scheduler, PAGE, partial(routes, self._monitor))
                self._page = dask_internals.web_address(scheduler) + path

    async def before_close(self) -> None:
        await super().before_close()
        if self.has_started:
            self._shown.close()

    def tick(self, scheduler: Scheduler) -> None:
        super().tick(scheduler)
        self._monitor.sample()

    def link_to_page(self, job_id: str | None = None) -> str | None:
        """Return the link to the dashboard, or to a job on it, with the token."""
        job, token = f"/jobs/{job_id}" if job_id else "", f"?token={self.token}" if self.token else ""
        return self._page + job + token if self._page else None


@contextmanager
def _if_possible(what: str) -> Iterator[None]:
    """Turn a failure into a warning. Dask has no public call for adding a page or metrics, so no job relies on them."""
    try:
        yield
    except Exception as error:
        logger.warning("this cluster has no %s of shardpress: %s", what, one_line(error))
