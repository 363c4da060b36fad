"""Where a service keeps its state and where it listens. Clients need these without the rest of its settings."""

import ipaddress
import os

import dask

NAMESPACE = "shardpress"
LOOPBACK = "127.0.0.1"


def state_directory() -> str:
    if dask.config.get(f"{NAMESPACE}.state-directory", None) is None:
        return default_state_directory()
    from shardpress.cluster.config import settings_of

    return settings_of("state-directory").state_directory


def default_state_directory() -> str:
    return expanded(os.path.join(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "shardpress"))


def expanded(path: str) -> str:
    """The absolute path, with `~` and variables filled in."""
    return os.path.abspath(os.path.expanduser(os.path.expandvars(path)))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
