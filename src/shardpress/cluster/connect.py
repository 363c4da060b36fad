"""Finding a running Dask cluster, and its keys."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dask
import distributed
from distributed import Client, Security
from distributed.comm.addressing import get_address_host

from shardpress.cluster.places import is_loopback, state_directory
from shardpress.cluster.state_folder import StateFolder
from shardpress.display import one_line
from shardpress.errors import ClusterError, ShardpressError, UsageError

CONNECT_TIMEOUT_SECONDS = 10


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


def connect(address: str | None, scheduler_file: str | None, *, set_as_default: bool = False) -> Client:
    """Without either, to the scheduler in Dask's configuration, or else to this account's service."""
    if address is None and scheduler_file is None:
        address, scheduler_file = _default_scheduler()
    with explained(f"cannot reach the scheduler {address or scheduler_file!r}"):
        address = address or _address_in(scheduler_file or "")
        security = _find_keys(address, scheduler_file)
        address = f"tls://{address}" if security and "://" not in address else address
        return Client(address, security=security, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=set_as_default)


@contextmanager
def explained(failure: str) -> Iterator[None]:
    try:
        yield
    except ShardpressError:
        raise
    except Exception as error:
        raise ClusterError(f"{failure}: {one_line(error)}") from error


def _default_scheduler() -> tuple[str | None, str | None]:
    if address := dask.config.get("scheduler-address", None):
        return address, None
    service = StateFolder(state_directory())
    if not os.path.exists(service.scheduler_file) or _has_died(service):
        hint = "start one with `shardpress serve`, or name a scheduler"
        raise ClusterError(f"no service is running from {service.path!r}; {hint}")
    return None, service.scheduler_file


def _has_died(service: StateFolder) -> bool:
    """Another node's lock may not show here."""
    with suppress(OSError, ValueError):
        return is_loopback(get_address_host(_address_in(service.scheduler_file))) and not service.is_claimed()
    return False


def _find_keys(address: str, scheduler_file: str | None) -> Security | None:
    """None leaves it to Dask's configuration."""
    own = StateFolder(state_directory())
    with suppress(OSError, ValueError):
        if _address_in(own.scheduler_file) in (f"tls://{address}", address) and not address.startswith("tcp://"):
            return own.security()
    if not address.startswith("tls://"):
        return None
    if scheduler_file and (beside := StateFolder(os.path.dirname(os.path.abspath(scheduler_file))).security()):
        return beside
    if dask.config.get("distributed.comm.tls.ca-file", None):
        return None
    if security := own.security():
        return security
    raise ClusterError(f"{address!r} needs a key; copy the service's to {own.key_file!r}, or set up TLS in Dask")


def _address_in(scheduler_file: str) -> str:
    """Dask would wait forever for a file that is not there."""
    with open(scheduler_file, "rb") as file, suppress(ValueError, LookupError, TypeError):
        return str(json.load(file)["address"])
    raise ValueError("it is not JSON with an address")
