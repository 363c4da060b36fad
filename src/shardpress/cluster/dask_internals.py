"""Every use of a part of Dask that it does not document. No other module touches one.

`tests/cluster/test_dask_internals.py` tries each, with the release that dask-cuda pins and with the newest.
"""

import asyncio
import concurrent.futures
import copy
import logging
import secrets
import weakref
from collections.abc import Callable, Collection, Coroutine
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import dask
from dask.base import annotate
from distributed import Client, Scheduler, Security, Worker, WorkerPlugin, stealing, threadpoolexecutor
from distributed.core import Status
from tornado.ioloop import PeriodicCallback
from tornado.routing import Router
from tornado.web import Application, RequestHandler

from shardpress.cluster import NAME

T = TypeVar("T")

REFILL_MILLISECONDS = 2000


# Messages of our own.


def add_handler(server: Scheduler | Worker, name: str, handler: Callable[..., Any]) -> None:
    """Answer the calls of `call_scheduler` or `DaskWorker.call` with `handler(message)`."""
    server.handlers[name] = lambda message: handler(message)  # Dask fails on a callable that has no name


async def call_scheduler(caller: Client | Worker, name: str, message: bytes) -> bytes | None:
    """Return the answer of the scheduler's handler, or None if it has none of that name."""
    return cast(bytes | None, await getattr(caller.scheduler, name)(message=message))


def send_to_scheduler(worker: Worker, name: str, message: bytes) -> None:
    """From any thread, add a message to the stream that also tells the scheduler of the worker's tasks."""
    worker.loop.add_callback(worker.batched_send, {"op": name, "message": message})


def receive_from_workers(scheduler: Scheduler, name: str, receive: Callable[[bytes], None]) -> None:
    scheduler.stream_handlers[name] = lambda message, **sender: receive(message)


def run_on_loop(owner: Client | Worker, coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    """Start a coroutine on the owner's event loop. `Client.sync` would wait forever if the client closed meanwhile."""
    return asyncio.run_coroutine_threadsafe(coroutine, cast(Any, owner.loop).asyncio_loop)


# On a client.


def client_status(client: Client) -> str:
    """Return a word such as "running" or "closed"."""
    return str(client.status)


def keys_and_address(client: Client) -> tuple[Security, str | None]:
    """Return what another client needs to reach the same scheduler."""
    return client.security, client.scheduler.address if client.scheduler else None


def await_again(future: Any) -> None:
    """Forget a future's error, since `retry_task` is about to run its task again."""
    future._state.retry()


def kept_with(client: Client, name: str, make: Callable[[], T]) -> T:
    """Return the object that the client keeps under `name` for as long as it lives, and make it if there is none."""
    if name not in client.extensions:
        client.extensions[name] = make()
    return cast(T, client.extensions[name])


# On the scheduler.


class Gpu(NamedTuple):
    """What Dask reads from NVML, which counts every process on the card. `use` is from 0 to 1."""

    use: float
    used_nbytes: int
    total_nbytes: int


class DaskWorker:
    """A worker as Dask's scheduler knows it."""

    def __init__(self, scheduler: Scheduler, address: str) -> None:
        self._scheduler, self._state = scheduler, scheduler.workers[address]
        self.address, self.name, self.has_nanny = address, str(self._state.name), bool(self._state.nanny)

    @property
    def is_running(self) -> bool:
        """False while it is paused or closing."""
        return self._state.status == Status.running

    @property
    def gpu(self) -> Gpu | None:
        use, used, total = map(self._state.metrics.get, ("gpu_utilization", "gpu_memory_used", "gpu-memory-total"))
        return Gpu((use or 0) / 100, used, total) if used is not None and total else None

    @property
    def heartbeat(self) -> dict[str, Any]:
        """What `add_to_heartbeats` last sent."""
        return cast(dict[str, Any], self._state.metrics.get(NAME, {}))

    @property
    def is_taken(self) -> bool:
        """Whether other people's tasks hold all of its threads."""
        state = self._state
        if len(state.processing) - len(state.long_running) < state.nthreads:
            return False
        others = [task for task in state.processing - state.long_running if not task.prefix.name.startswith(NAME)]
        return len(others) >= state.nthreads

    def suspect_tasks(self) -> list[Any]:
        """Return the keys of its tasks that have been on a worker when that died."""
        return [task.key for task in self._state.processing if task.suspicious]

    def has_seceded(self, key: Any) -> bool:
        return self._scheduler.tasks.get(key) in self._state.long_running

    async def call(self, name: str, message: bytes) -> bytes:
        return cast(bytes, await getattr(self._scheduler.rpc(self.address), name)(message=message))


def worker_addresses(scheduler: Scheduler) -> Any:
    """Return a live view of the addresses of the scheduler's workers."""
    return scheduler.workers.keys()


class Departure(NamedTuple):
    was_retired: bool
    tasks: Collection[Any]
    """The keys of those that the worker ran, or was about to."""


def departure_in(event: object) -> Departure | None:
    """Read the event in a worker's log that says how it left. Dask tells a death from a retirement nowhere else."""
    if isinstance(event, dict) and event.get("action") == "remove-worker":
        return Departure(bool(event.get("expected")), event.get("processing-tasks", ()))
    return None


def retry_task(scheduler: Scheduler, key: Any) -> None:
    """Run a failed task again. `Future.retry` raises a KeyError if it has failed through a task that has no future."""
    if key in scheduler.tasks and scheduler.tasks[key].state == "erred":
        scheduler.stimulus_retry([key])


def is_pending(scheduler: Scheduler, key: Any) -> bool:
    return key in scheduler.tasks and scheduler.tasks[key].state in ("waiting", "queued", "no-worker", "processing")


def never_steal(prefix: str) -> None:
    """Keep Dask from moving the tasks of that name to idle workers."""
    stealing.fast_tasks.add(prefix)


def postpone_idle_timeout(scheduler: Scheduler) -> None:
    scheduler.idle_since = None


def ask_for_workers(scheduler: Scheduler, wanted: Callable[[], int]) -> None:
    """Make an adaptive cluster keep at least `wanted()` workers, whatever tasks it sees."""

    def target(target_duration: float | None = None) -> int:
        return max(wanted(), int(scheduler.adaptive_target(target_duration)))

    scheduler.handlers["adaptive_target"] = target


async def connect_to_itself(scheduler: Scheduler, name: str) -> Client:
    """Return a client for the scheduler's own use. It shows the scheduler's key, since there may be no client's."""
    security: Any = copy.copy(scheduler.security)
    security.tls_client_cert, security.tls_client_key = security.tls_scheduler_cert, security.tls_scheduler_key
    client: Client = await Client(
        scheduler.address, security=security, name=name, asynchronous=True, set_as_default=False
    )
    for topic in ("print", "warn"):  # the user's own client shows them
        client.unsubscribe_topic(topic)
    return client


class SharedSpan:
    """One span for many tasks. Dask would make a span for each burst of them, and it never forgets one."""

    def __init__(self, scheduler: Scheduler, name: str) -> None:
        self._scheduler, self._name, self._id = scheduler, name, secrets.token_hex(16)

    def annotation(self) -> AbstractContextManager[Any]:
        """The tasks that are submitted inside this context belong to the span."""
        return cast(AbstractContextManager[Any], annotate(span={"name": (self._name,), "ids": (self._id,)}))

    def trim(self) -> None:
        """Drop the span's record of each finished group of tasks, but for the last."""
        with suppress(AttributeError, LookupError):
            groups = self._scheduler.extensions["spans"].spans[self._id].groups
            groups -= set(sorted((group for group in groups if group.done), key=lambda group: group.stop)[:-1])


# The web servers.


def has_web_server(scheduler: Scheduler) -> bool:
    return "dashboard" in scheduler.services


def dashboard_of(scheduler: Scheduler) -> Any:
    """Return the Bokeh application that serves the dashboard, or None if there is none."""
    return next((app for app in scheduler.http_application.applications if hasattr(app, "app_paths")), None)


def add_dashboard_page(scheduler: Scheduler, name: str, make_routes: Callable[[str], list[Any]]) -> str:
    """Serve the routes that are made for the page's path, and link to it from Dask's pages. Return that path."""
    from distributed.dashboard.scheduler import template_variables

    path = f"{dashboard_of(scheduler).prefix.rstrip('/')}/{name}"
    scheduler.http_application.add_handlers(".*", make_routes(path))
    template_variables(scheduler)["pages"].insert(1, name)  # memoised, and it feeds every page's navigation bar
    return path


def web_address(scheduler: Scheduler) -> str:
    """Return the start of the dashboard's URLs, as a browser on the scheduler's machine needs it."""
    server: Any = scheduler.http_server
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(server.address, server.address)
    return f"{'https' if server.ssl_options else 'http'}://{f'[{host}]' if ':' in host else host}:{server.port}"


def route_through(scheduler: Scheduler, make_router: Callable[[Application], Router], modules: list[str]) -> None:
    """Put a router before all routes, also those to come. Those of `modules` replace the configured ones."""
    from distributed.http.utils import get_handlers

    application = scheduler.http_application
    scheduler.http_server.request_callback = make_router(application)
    application.wildcard_router.rules.clear()
    application.wildcard_router.add_rules(get_handlers(scheduler, modules))


def metrics_handler() -> type[RequestHandler]:
    """Return the handler that adds Dask's metrics to Prometheus's registry. It takes the scheduler as `dask_server`."""
    from distributed.http.scheduler.prometheus.core import PrometheusHandler

    return PrometheusHandler


async def close_web_server(server: Scheduler | Worker) -> None:
    """Close the port that Dask opens on every scheduler and worker, and remove the links to it."""
    server.http_server.stop()
    del server.services["dashboard"]
    await server.http_server.close_all_connections()


# On a worker.


def is_task_thread() -> bool:
    """Whether this thread belongs to a worker's pool, and so may secede from it."""
    return hasattr(threadpoolexecutor.thread_state, "executor")


def thread_count(worker: Worker) -> int:
    return worker.state.nthreads


def plugin_of(worker: Worker, name: str) -> Any:
    return worker.plugins.get(name)


async def add_plugin(worker: Worker, name: str, plugin: WorkerPlugin) -> None:
    """Give a plugin to this worker alone."""
    await worker.plugin_add(plugin, name, catch_errors=False)


def add_to_heartbeats(worker: Worker, figures: Callable[[], dict[str, Any]]) -> None:
    worker.metrics[NAME] = lambda worker: figures()


def close_quietly(dask_worker: Worker) -> None:
    """Keep a closing worker from logging a traceback for the heartbeat that it cuts off itself."""
    worker = weakref.ref(dask_worker)  # the logger outlives a worker that runs in its client's process

    def is_worth_logging(record: logging.LogRecord) -> bool:
        return record.funcName != "heartbeat" or getattr(worker(), "status", None) != Status.closing

    logging.getLogger("distributed.worker").addFilter(is_worth_logging)


# In the process that starts a cluster.


def scheduler_is_running(cluster: Any) -> bool:
    return bool(cluster.scheduler.status == Status.running)


def died_before_starting(cause: BaseException) -> bool:
    """Whether the first cause of a cluster's failure is a worker's process that ended before it could report one."""
    return str(cause) == "Nanny failed to start worker process"


def keep_workers_up(cluster: Any) -> None:
    """Replace the workers that Dask gives up on after 15 s."""
    refill = PeriodicCallback(lambda: cluster.scale(len(cluster.worker_spec)), REFILL_MILLISECONDS)
    cluster.periodic_callbacks["shardpress"] = refill  # so that closing stops it
    cluster.loop.add_callback(refill.start)


def visible_gpus() -> list[str]:
    """Return the GPUs that dask-cuda would start workers on."""
    from dask_cuda.utils import cuda_visible_devices

    return list(cuda_visible_devices(0).split(","))


def config_files_with(section: str) -> list[Path]:
    """Return those of Dask's own configuration files that have this section."""
    found = dask.config.collect_yaml(dask.config.paths, return_paths=True)
    return [path for path, config in found if section in config]
