"""A service: a cluster on this machine that stays up, and that its account's clients can find."""

import logging
import socket
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, cast
from urllib.parse import urljoin, urlsplit

from shardpress.cluster.dask_internals import scheduler_is_running
from shardpress.cluster.scheduler.job_store import check_file
from shardpress.errors import ClusterError
from shardpress.retry import warn
from shardpress.service.connect import link_to
from shardpress.service.launch import launched
from shardpress.service.resident import ResidentPlugin
from shardpress.service.settings import Settings
from shardpress.service.state_folder import StateFolder

WAKE_SECONDS = 0.5


@contextmanager
def serving(settings: Settings) -> Iterator[tuple[dict[str, Any], Callable[[], None]]]:
    """Yield the fields of `serve --json`, and a call that waits until a client or Dask's idle timeout ends it."""

    def wait() -> None:
        while scheduler_is_running(cluster):
            time.sleep(WAKE_SECONDS)

    state = StateFolder(settings.state_directory)
    warnings.filterwarnings("ignore", r"Port \d+ is already in use")  # `_places` says it in one line
    with state.claimed():
        if settings.tls:
            state.make_key()
        check_file(state.jobs_file, settings.jobs.history)  # Dask would log a problem with these two as a crash
        state.token()
        plugin, security = ResidentPlugin(state, settings.jobs), state.security() if settings.tls else None
        with launched(_on_last_port(settings, state), security, logging.WARNING, plugin) as client:
            link, cluster = link_to(client), cast(Any, client.cluster)
            try:
                workers = link.ask("warm_up", settings.device)
                for warning in {warning for _, found in workers for warning in found}:
                    warn(warning)
                facts = {"address": cluster.scheduler_address, "devices": [label for label, _ in workers]}
                facts |= _places(link.ask("link_to_page"), settings, state)
                link.ask("open")
                state.announce(cluster.scheduler_address)
                yield facts, wait
            finally:
                with suppress(ClusterError):
                    link.ask("drain")


def _on_last_port(settings: Settings, state: StateFolder) -> Settings:
    """Where any port will do for the dashboard, or its own is taken, try the last one, so that open pages come back."""
    if not (settings.dashboard_address and (last := state.last_dashboard_port())):
        return settings
    host, _, port = settings.dashboard_address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if int(port):
        with suppress(OSError), socket.create_server((host.strip("[]"), int(port)), family=family):
            return settings
    return replace(settings, dashboard_address=f"{host}:{last}")


def _places(page: str | None, settings: Settings, state: StateFolder) -> dict[str, Any]:
    if page:
        state.note_dashboard_port(port := urlsplit(page).port or 0)
        if (wanted := int((settings.dashboard_address or "").rpartition(":")[2])) not in (0, port):
            warn(f"port {wanted} is in use, so the dashboard and the metrics are on port {port}")
    return {
        "scheduler_file": state.scheduler_file,
        "key_file": state.key_file if settings.tls else None,
        "dashboard": page,
        "metrics": page and urljoin(page, "/metrics"),
    }
