"""Adding our page and metrics to a scheduler's web server. Dask has no public call for it, so jobs never rely on it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from distributed import Scheduler

from shardpress.cluster.monitor.overview import Overview
from shardpress.display import one_line

logger = logging.getLogger("shardpress")

PAGE = "compression"

_collectors: list[Any] = []


def mount(scheduler: Scheduler, overview: Callable[[], Overview]) -> Callable[[], None]:
    """Returns the way to take them down."""
    mounted = ExitStack()
    for what, part in {"metrics": _metrics, "dashboard page": _page}.items():
        try:
            mounted.enter_context(part(scheduler, overview))
        except Exception as error:
            logger.warning("this cluster has no %s of shardpress: %s", what, one_line(error))
    return mounted.close


@contextmanager
def _metrics(scheduler: Scheduler, overview: Callable[[], Overview]) -> Iterator[None]:
    """The registry is the process's. As with Dask's own metrics, the newest scheduler's are shown."""
    from prometheus_client import REGISTRY

    from shardpress.cluster.monitor.metrics import Metrics

    @contextmanager
    def changing() -> Iterator[None]:
        for newest in _collectors[-1:]:
            REGISTRY.unregister(newest)
        yield
        for newest in _collectors[-1:]:
            REGISTRY.register(newest)

    with changing():
        _collectors.append(collector := Metrics(overview))
    yield
    with changing():
        _collectors.remove(collector)


@contextmanager
def _page(scheduler: Scheduler, overview: Callable[[], Overview]) -> Iterator[None]:
    dashboard = next((app for app in scheduler.http_application.applications if hasattr(app, "app_paths")), None)
    if dashboard is None:
        yield
        return

    from distributed.dashboard.components.scheduler import env
    from distributed.dashboard.core import BokehApplication
    from distributed.dashboard.scheduler import template_variables
    from tornado.ioloop import IOLoop

    from shardpress.cluster.monitor.page import fill_document

    def make_document(scheduler: Scheduler, variables: dict[str, Any], document: Any) -> None:
        fill_document(document, overview)
        document.template = env.get_template("simple.html")
        document.template_variables.update(variables)

    variables = template_variables(scheduler)  # memoised, and its list feeds every page's navigation bar
    application = BokehApplication({f"/{PAGE}": make_document}, scheduler, dashboard.prefix, variables)
    scheduler.http_application.add_application(application)
    application.initialize(IOLoop.current())
    application.start()
    variables["pages"].insert(1, PAGE)
    yield
    application.stop(wait=False)
