"""A service: a cluster on this machine that stays up, and that its account's clients can find."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from distributed import Client

from shardpress.cluster.dask_internals import scheduler_is_running
from shardpress.errors import ClusterError
from shardpress.retry import warn
from shardpress.service.launch import launched
from shardpress.service.plugin import PAGE, link_to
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
    warnings.filterwarnings("ignore", r"Port \d+ is already in use")  # the facts name the one that it took instead
    with state.claimed():
        if settings.tls:
            state.make_key()
        with launched(settings, state.security() if settings.tls else None, logging.WARNING) as client:
            link, cluster = link_to(client), cast(Any, client.cluster)
            try:
                workers = link.ask("warm_up", settings.device)
                for warning in {warning for _, found in workers for warning in found}:
                    warn(warning)
                state.announce(cluster.scheduler_address)
                facts = {"address": cluster.scheduler_address, "devices": [label for label, _ in workers]}
                yield facts | _places(client, settings, state), wait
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
