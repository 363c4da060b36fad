"""The dashboard's pages. They are rendered here, and `static/live.js` fetches the open one again every second."""

import time
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from tornado.web import RequestHandler, StaticFileHandler

from shardpress.cluster.scheduler.job_store import NO_LIMIT
from shardpress.display import format_duration, format_rate, printable, readable
from shardpress.engine.progress import DONE
from shardpress.engine.stages import STAGES
from shardpress.errors import ShardpressError, UsageError
from shardpress.jobs.query import STATUSES, Query
from shardpress.jobs.reports import Report
from shardpress.service.monitor.figures import Monitor
from shardpress.service.monitor.plots import plots_of
from shardpress.sizes import format_size

ACTIVE_JOBS_SHOWN = 100
RECENT_JOBS_SHOWN = 12
JOBS_PER_PAGE = 50
FILTERS = ("text", "status", "since", "until")
# Nothing but our own script may run, whatever gets into a page.
POLICY = "default-src 'self'; img-src data:; frame-ancestors 'self'; base-uri 'none'"

_FOLDER = Path(__file__).parent
_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
    autoescape=True,
    auto_reload=False,  # an upgrade replaces the files under a service that runs
    finalize=lambda value: printable(value) if type(value) is str else value,  # markup is a subclass of str
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(duration=format_duration, rate=format_rate, size=format_size, readable=readable)
_templates.filters.update(percent="{:.0%}".format, grouped="{:,}".format)
_templates.filters.update(moment=lambda seconds: time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds)))
_templates.globals.update(DONE=DONE, STAGES=STAGES, STATUSES=STATUSES)


def routes(monitor: Monitor, path: str) -> list[Any]:
    for name in _templates.list_templates():
        _templates.get_template(name)
    pages = {"/?": _OverviewPage, "/jobs/?": _ListPage, "/jobs/([^/]+)/?": _JobPage}
    own = [(path + pattern, page, {"monitor": monitor, "home": path}) for pattern, page in pages.items()]
    return [*own, (f"{path}/static/(.*)", StaticFileHandler, {"path": str(_FOLDER / "static")})]


class _Page(RequestHandler):
    def initialize(self, monitor: Monitor, home: str) -> None:
        self._monitor, self._jobs, self._home = monitor, monitor.jobs, home

    async def get(self, *parts: str) -> None:
        try:
            template, values = await self._contents(*parts)
        except ShardpressError as error:
            template, values = "problem.html", {"problem": str(error)}
        # Links are relative, so that they also work behind a proxy that adds a prefix.
        above = "../" * self.request.path.removeprefix(self._home).count("/")
        values |= {"dask": above or "./", "home": above + self._home.rpartition("/")[2], "clock": time.time()}
        values |= {"now": self._monitor.overview(), "cluster": self._jobs}
        self.set_header("Content-Security-Policy", POLICY)
        self.set_header("Cache-Control", "no-store")
        self.write(_templates.get_template(template).render(values))

    async def _contents(self, *parts: str) -> tuple[str, dict[str, Any]]:
        raise NotImplementedError


class _OverviewPage(_Page):
    async def _contents(self, *parts: str) -> tuple[str, dict[str, Any]]:
        counts, jobs = await self._jobs.store.counts(), await self._jobs.search(Query(), RECENT_JOBS_SHOWN)
        values = {"jobs": [*jobs.active[:ACTIVE_JOBS_SHOWN], *jobs.ended.values()], "counts": counts}
        return "overview.html", values | {"plots": list(plots_of(self._monitor.overview().workers))}


class _ListPage(_Page):
    async def _contents(self, *parts: str) -> tuple[str, dict[str, Any]]:
        given = {name: self.get_query_argument(name, "") for name in FILTERS}
        values = {"given": given, "counts": await self._jobs.store.counts(), "jobs": [], "older": "", "problem": ""}
        try:
            query = Query.parse([given["status"]], given["text"], given["since"], given["until"])
            before = self.get_query_argument("before", "")
            found = await self._jobs.search(query, JOBS_PER_PAGE + 1, int(before) if before.isdecimal() else NO_LIMIT)
        except UsageError as error:
            return "list.html", values | {"problem": str(error)}
        numbers = list(found.ended)
        if len(numbers) > JOBS_PER_PAGE:
            values["older"] = urlencode(given | {"before": numbers[JOBS_PER_PAGE - 1]})
        active = [] if before else found.active[:ACTIVE_JOBS_SHOWN]
        return "list.html", values | {"jobs": [*active, *map(found.ended.get, numbers[:JOBS_PER_PAGE])]}


class _JobPage(_Page):
    async def _contents(self, *parts: str) -> tuple[str, dict[str, Any]]:
        for job in await self._jobs.find(list(parts)):
            report = job.ending if isinstance(job.ending, Report) else getattr(job.ending, "report", None)
            can_retry = await self._jobs.store.has_spec(job.id)
            later = await self._jobs.search(Query(text=job.id), JOBS_PER_PAGE) if can_retry and job.has_ended else None
            retries = [each for each in (*later.active, *later.ended.values()) if each.retry_of] if later else []
            values = {"report": vars(report) if report else {}, "can_retry": can_retry}
            return "job.html", values | {"job": job, "retried_as": [each for each in retries if each.id != job.id]}
        self.set_status(404)
        history = self._jobs.store.history
        return "problem.html", {"problem": f"there is no job {parts[0]!r}; the last {history:,} are remembered"}
