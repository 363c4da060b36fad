"""Starting a cluster on this machine. A Dask port runs code for whoever reaches it, hence loopback and TLS."""

import errno
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import Any

import dask
from distributed import Client, LocalCluster, SchedulerPlugin, Security

from shardpress.cluster.client.connection import explained
from shardpress.cluster.dask_internals import close_quietly, died_before_starting, keep_workers_up, visible_gpus
from shardpress.cuda.discovery import can_try_gpu, require_gpu_stack
from shardpress.display import one_line
from shardpress.engine.sizing import usable_cores
from shardpress.errors import ClusterError, UsageError
from shardpress.service.settings import LOOPBACK, Settings, settings_of

CPU_THREADS_PER_WORKER = 2  # more would mostly wait for the GIL
NO_WEB_SERVER, NO_ROUTES_YET = "shardpress.service.web.off", "shardpress.service.web.closed"


@contextmanager
def started(workers: int | None, device: str) -> Iterator[Client]:
    """Start a cluster for one job, with throwaway keys and no dashboard."""
    settings_of("jobs")  # the scheduler would log a mistake as a crash
    with launched(Settings(device=device, workers=workers, dashboard_address=None), True, logging.ERROR) as client:
        yield client


@contextmanager
def launched(
    settings: Settings, security: Security | bool | None, log_level: int, plugin: SchedulerPlugin | None = None
) -> Iterator[Client]:
    """Start a cluster. Its dashboard, if it has one, refuses all requests until `plugin` lets some in."""
    if settings.device == "gpu" or settings.gpus:
        require_gpu_stack()
    has_dashboard = settings.dashboard_address is not None
    web_host, _, web_port = (settings.dashboard_address or f"{LOOPBACK}:0").rpartition(":")
    options = {
        "host": settings.host,
        "scheduler_port": settings.port,
        "protocol": "tls" if security else "tcp",
        "security": security,
        "dashboard_address": [(web_host.strip("[]"), int(web_port))],  # Dask cannot split an IPv6 address
        "worker_dashboard_address": f"{LOOPBACK}:0",
        "scheduler_kwargs": {"dashboard": has_dashboard, "plugins": [plugin] if plugin else []}
        | ({} if has_dashboard else _without_web_server("scheduler")),
        **_without_web_server("worker"),
        "memory_limit": settings.memory_limit,
        "silence_logs": log_level,
    }
    routes = {"distributed.scheduler.http.routes": [NO_ROUTES_YET]}
    with ExitStack() as stack:
        with (
            explained("cannot start a Dask cluster"),
            _naming_the_cause(settings),
            dask.config.set(routes),
            _deaf_to_ctrl_c(),
        ):
            start = _gpu_cluster if settings.device != "cpu" and can_try_gpu() else _cpu_cluster
            cluster = stack.enter_context(start(settings, options))
            keep_workers_up(cluster)
            client = Client(cluster, set_as_default=False)
            stack.callback(client.close)
            client.run(close_quietly, on_error="ignore")  # they may close before a job gives them the plugin
        yield client


def _without_web_server(role: str) -> dict[str, Any]:
    """Return the options that put our preload before the user's own, whose arguments may be a list for each."""
    preloads, arguments = (dask.config.get(f"distributed.{role}.{key}") for key in ("preload", "preload-argv"))
    are_nested = bool(arguments) and not isinstance(arguments[0], str)
    options = {"preload": [NO_WEB_SERVER, *([preloads] if isinstance(preloads, str) else preloads)]}
    return options | ({"preload_argv": [[], *arguments]} if are_nested else {})


@contextmanager
def _naming_the_cause(settings: Settings) -> Iterator[None]:
    """Dask says only which part has failed to start, and chains the reason."""
    try:
        yield
    except RuntimeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        script = getattr(sys.modules["__main__"], "__file__", None)
        if script and died_before_starting(cause) and "shardpress.cli" not in sys.modules:
            cure = 'put its work under `if __name__ == "__main__":`'
            cure = cure if os.path.isfile(script) else f"save the script as a file, and {cure}"
            raise ClusterError(f"a worker died as it started, which begins with importing {script!r}; {cure}") from None
        if getattr(cause, "errno", None) == errno.EADDRINUSE:
            raise ClusterError(f"port {settings.port} is in use; give shardpress.port another, or 0") from None
        raise ClusterError(f"cannot start a Dask cluster: {one_line(cause)}") from error


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Block SIGINT for the threads and workers that start meanwhile. A terminal signals all, but we do the stopping."""
    resource_tracker.ensure_running()  # starting it would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _gpu_cluster(settings: Settings, options: dict[str, Any]) -> Any:
    from dask_cuda import LocalCUDACluster

    gpus = list(settings.gpus or visible_gpus())
    if settings.workers and settings.workers > len(gpus):
        raise UsageError(f"each worker needs a GPU of its own, and {len(gpus)} are visible, not {settings.workers}")
    # Nothing of ours is left to Dask in device memory, so there is nothing to spill.
    return LocalCUDACluster(gpus, n_workers=settings.workers, device_memory_limit=None, **options)


def _cpu_cluster(settings: Settings, options: dict[str, Any]) -> Any:
    cores = usable_cores()
    workers = settings.workers or -(-cores // (settings.threads_per_worker or CPU_THREADS_PER_WORKER))
    threads = settings.threads_per_worker or max(cores // workers, 1)
    hidden_gpus = {"CUDA_VISIBLE_DEVICES": ""} if settings.device == "cpu" else {}
    return LocalCluster(n_workers=workers, threads_per_worker=threads, env=hidden_gpus, **options)
