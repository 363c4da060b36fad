"""Finding, reaching or starting a Dask cluster."""

import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
import distributed
from distributed import Client, LocalCluster

from shardpress.cuda.discovery import can_try_gpu
from shardpress.engine.sizing import usable_cores
from shardpress.errors import ClusterError, UsageError

LOOPBACK = "127.0.0.1"
CONNECT_TIMEOUT_SECONDS = 10
CPU_THREADS_PER_WORKER = 2  # more would mostly wait for the GIL


def current_client() -> Client | None:
    """None inside a task, which would wait for the thread that it holds."""
    try:
        distributed.get_worker()
    except ValueError:
        try:
            client: Client = Client.current()
        except ValueError:
            return None
        return None if client.asynchronous or client.status != "running" else client
    return None


def check_client(client: object) -> Client:
    if not isinstance(client, Client) or client.asynchronous:
        raise UsageError("client must be a synchronous distributed.Client")
    return client


@contextmanager
def connected(address: str | None, scheduler_file: str | None) -> Iterator[Client]:
    """TLS keys come from Dask's own configuration."""
    with _explained(f"cannot reach the scheduler {address or scheduler_file!r}"):
        client = Client(
            address or _address_in(scheduler_file or ""), timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
        )
    try:
        yield client
    finally:
        client.close()


@contextmanager
def started(workers: int | None, device: str) -> Iterator[Client]:
    """A cluster for one job. A Dask port runs code for whoever reaches it, hence loopback and throwaway keys."""
    private: dict[str, Any] = {
        "host": LOOPBACK,
        "protocol": "tls",
        "security": True,
        "dashboard_address": f"{LOOPBACK}:0",
        "worker_dashboard_address": f"{LOOPBACK}:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.ERROR,
    }
    # Even without a dashboard there are web servers, whose routes ask for no key.
    no_routes: dict[str, list[str]] = {"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []}
    with ExitStack() as stack:
        with _explained("cannot start a Dask cluster"), dask.config.set(no_routes):
            start = _gpu_cluster if device != "cpu" and can_try_gpu() else _cpu_cluster
            cluster = stack.enter_context(start(workers, private))
            client = Client(cluster, set_as_default=False)
        stack.callback(client.close)
        yield client


def _address_in(scheduler_file: str) -> str:
    """Dask would wait forever for a file that is not there."""
    with open(scheduler_file, "rb") as file, suppress(ValueError, LookupError, TypeError):
        return str(json.load(file)["address"])
    raise ValueError("it is not JSON with an address")


def _gpu_cluster(workers: int | None, options: dict[str, Any]) -> Any:
    from dask_cuda import LocalCUDACluster
    from dask_cuda.utils import get_n_gpus

    if workers and workers > (gpus := get_n_gpus()):
        raise UsageError(f"each worker needs a GPU of its own, and {gpus} are visible, not {workers}")
    return LocalCUDACluster(n_workers=workers, **options)


def _cpu_cluster(workers: int | None, options: dict[str, Any]) -> Any:
    cores = usable_cores()
    workers = workers or -(-cores // CPU_THREADS_PER_WORKER)
    return LocalCluster(n_workers=workers, threads_per_worker=max(cores // workers, 1), **options)


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise ClusterError(f"{failure}: {' '.join(str(error).split()) or type(error).__name__}") from error
