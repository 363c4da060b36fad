"""A service: a cluster on this machine that stays up, and that its account's clients can find."""

import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, cast

from distributed import Client, Scheduler
from distributed.core import Status

from shardpress.cluster.client.link import Link
from shardpress.cluster.config import Settings
from shardpress.cluster.launch import launched
from shardpress.cluster.monitor.mount import PAGE
from shardpress.cluster.state_folder import StateFolder
from shardpress.errors import ClusterError
from shardpress.retry import warn

WAKE_SECONDS = 0.5


@dataclass(frozen=True)
class Service:
    scheduler: Scheduler
    facts: dict[str, Any]
    """The fields of `serve --json`."""

    def wait(self) -> None:
        """Until a client, or Dask's idle timeout, closes the scheduler."""
        while self.scheduler.status == Status.running:
            time.sleep(WAKE_SECONDS)


@contextmanager
def serving(settings: Settings) -> Iterator[Service]:
    state = StateFolder(settings.state_directory)
    warnings.filterwarnings("ignore", r"Port \d+ is already in use")  # the facts name the one that it took instead
    with state.claimed():
        if settings.tls:
            state.make_key()
        with launched(settings, state.security() if settings.tls else None, logging.WARNING) as client:
            link, scheduler = Link.of(client), cast(Any, client.cluster).scheduler
            try:
                engines = link.ask("warm_up", settings.device)
                for warning in {warning for _, found in engines for warning in found}:
                    warn(warning)
                state.announce(scheduler.address)
                facts = {"address": scheduler.address, "devices": [label for label, _ in engines]}
                yield Service(scheduler, facts | _places(client, settings, state))
            finally:
                with suppress(ClusterError):
                    link.ask("drain")


def _places(client: Client, settings: Settings, state: StateFolder) -> dict[str, Any]:
    site = settings.dashboard_address and client.dashboard_link.removesuffix("/status")
    return {
        "scheduler_file": state.scheduler_file,
        "key_file": state.key_file if settings.tls else None,
        "dashboard": site and f"{site}/{PAGE}",
        "metrics": site and f"{site}/metrics",
    }
