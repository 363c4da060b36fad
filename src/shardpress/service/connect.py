"""Finding a running Dask cluster and its keys, and linking a client to that cluster's jobs."""

import json
import os
import threading
from contextlib import suppress
from functools import partial

import dask
from distributed import Client, Security
from distributed.comm.addressing import get_address_host

from shardpress.cluster import NAME
from shardpress.cluster.client.connection import Connection, explained
from shardpress.cluster.client.link import ClusterJob, Link
from shardpress.cluster.dask_internals import client_status, kept_with, keys_and_address
from shardpress.cluster.scheduler.job_store import find_in_file
from shardpress.errors import ClusterError
from shardpress.service.plugin import ServicePlugin
from shardpress.service.settings import settings_of
from shardpress.service.state_folder import StateFolder, is_loopback

CONNECT_TIMEOUT_SECONDS = 10
RECONNECT_TIMEOUT_SECONDS = 2

_service_client: Client | None = None
_links_lock = threading.Lock()


def link_to(client: Client) -> Link:
    """Return the client's link to its scheduler's jobs. The first call through it installs the plugin there."""

    def make() -> Link:
        return Link(Connection(client, ServicePlugin), partial(_reconnect, *keys_and_address(client)))

    with _links_lock:
        return kept_with(client, NAME, make)


def find_while_down(job_id: str, scheduler_file: str | None) -> ClusterJob | None:
    """Follow a job whose service is not running, if the state directory has it."""
    state = _folder_of(scheduler_file) if scheduler_file else _own_service()
    if not (record := find_in_file(state.jobs_file, job_id)):
        return None
    return Link(None, partial(_reconnect, state.security(), None), state.scheduler_file).attach(record)


def _reconnect(security: Security | None, address: str | None, scheduler_file: str) -> Connection:
    """A service may come back on another port. A client that cannot see its folder can only try the old one."""
    with explained("cannot reach the service"):
        if address is None or os.path.exists(os.path.dirname(scheduler_file)):
            address = _address_in(scheduler_file)
        client = Client(address, security=security, timeout=RECONNECT_TIMEOUT_SECONDS, set_as_default=False)
    return Connection(client, ServicePlugin)


def service_client() -> Client:
    """Return the client that this process keeps for calls that need a cluster and were given none."""
    global _service_client
    if _service_client is None or client_status(_service_client) != "running":
        _service_client = connect(None, None)
    return _service_client


def connect(address: str | None, scheduler_file: str | None, *, set_as_default: bool = False) -> Client:
    """Connect to a scheduler. By default it is the one in Dask's configuration, or else this account's service."""
    if address is None and scheduler_file is None:
        address, scheduler_file = _default_scheduler()
    elif address is None and scheduler_file and _has_died(folder := _folder_of(scheduler_file), scheduler_file):
        raise ClusterError(f"the service of {folder.path!r} has died; start it again with `shardpress serve`")
    with explained(f"cannot reach the scheduler {address or scheduler_file!r}"):
        address = address or _address_in(scheduler_file or "")
        security = _find_keys(address, scheduler_file)
        address = f"tls://{address}" if security and "://" not in address else address
        return Client(address, security=security, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=set_as_default)


def _folder_of(scheduler_file: str) -> StateFolder:
    return StateFolder(os.path.dirname(os.path.abspath(scheduler_file)))


def _own_service() -> StateFolder:
    return StateFolder(settings_of("state-directory").state_directory)


def _default_scheduler() -> tuple[str | None, str | None]:
    if address := dask.config.get("scheduler-address", None):
        return address, None
    service = _own_service()
    if not os.path.exists(service.scheduler_file) or _has_died(service, service.scheduler_file):
        hint = "start one with `shardpress serve`, or name a scheduler"
        raise ClusterError(f"no service is running from {service.path!r}; {hint}")
    return None, service.scheduler_file


def _has_died(service: StateFolder, scheduler_file: str) -> bool:
    """Whether a service on this machine has left its file behind. The lock of one on another node may not show."""
    with suppress(OSError, ValueError):
        is_its_file = os.path.abspath(scheduler_file) == service.scheduler_file
        return is_its_file and is_loopback(get_address_host(_address_in(scheduler_file))) and not service.is_claimed()
    return False


def _find_keys(address: str, scheduler_file: str | None) -> Security | None:
    """Return the keys for a scheduler, or None to leave them to Dask's configuration."""
    own = _own_service()
    with suppress(OSError, ValueError):
        if _address_in(own.scheduler_file) in (f"tls://{address}", address) and not address.startswith("tcp://"):
            return own.security()
    if not address.startswith("tls://"):
        return None
    if scheduler_file and (beside := _folder_of(scheduler_file).security()):
        return beside
    if dask.config.get("distributed.comm.tls.ca-file", None):
        return None
    if security := own.security():
        return security
    raise ClusterError(f"{address!r} needs a key; copy the service's to {own.key_file!r}, or set up TLS in Dask")


def _address_in(scheduler_file: str) -> str:
    """Read a scheduler file. Dask would wait forever for one that is not there."""
    with open(scheduler_file, "rb") as file, suppress(ValueError, LookupError, TypeError):
        return str(json.load(file)["address"])
    raise ValueError("it is not JSON with an address")
