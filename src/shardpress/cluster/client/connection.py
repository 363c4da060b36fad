"""Calling the scheduler's plugin through a Dask client."""

import concurrent.futures
import json
import math
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, SchedulerPlugin

from shardpress.cluster import dask_internals
from shardpress.cluster.identity import find_mismatch
from shardpress.cluster.messages import HANDLER, LASTING_HANDLER, Payload
from shardpress.display import one_line
from shardpress.errors import ClusterError, ShardpressError
from shardpress.jobs.endings import load_ending

WATCH_SECONDS = 0.25
LOST = "lost the Dask cluster"


class Connection:
    def __init__(self, client: Client, make_plugin: Callable[[], SchedulerPlugin]) -> None:
        """The first call installs the plugin, unless the scheduler has it."""
        self.client: Any = client
        self.about: dict[str, Any] = {}
        """What the plugin has said of itself."""
        self._make_plugin, self._mismatch = make_plugin, ""

    @property
    def is_closed(self) -> bool:
        return dask_internals.client_status(self.client) in ("closing", "closed")

    def close(self) -> None:
        close_client(self.client)

    def ask(self, method: str, *arguments: object, patience: float = math.inf) -> Any:
        """Call a method of the plugin. Give up after `patience` seconds, or if the client is closed."""
        answer = Payload[Any](self._wait(self._send(HANDLER, Payload.of((method, *arguments)).data), patience)).open()
        if isinstance(answer, ShardpressError):
            raise answer
        return answer

    def ask_any_release(self, method: str, *arguments: object, patience: float = math.inf) -> Any:
        """Like `ask`, for the few methods that take and give JSON values."""
        return _value_in(self._wait(self._send(LASTING_HANDLER, json.dumps([method, *arguments]).encode()), patience))

    def _wait(self, sending: Coroutine[Any, Any, bytes], patience: float) -> bytes:
        deadline = time.monotonic() + patience
        try:
            self._require_running()
        except ClusterError:
            sending.close()
            raise
        with explained(LOST):
            asking = dask_internals.run_on_loop(self.client, sending)
            while not concurrent.futures.wait([asking], WATCH_SECONDS).done:
                self._require_running()
                if time.monotonic() > deadline:
                    raise ClusterError("the scheduler does not answer")
            return asking.result()

    async def _send(self, handler: str, message: bytes) -> bytes:
        """Send a message, but first install the plugin if this is the first one, or if the scheduler has restarted."""
        for is_new in (not self.about, True):
            if is_new:
                await self._install()
            if handler == HANDLER and self._mismatch:
                break
            if answer := await dask_internals.call_scheduler(self.client, handler, message):
                return answer
        raise self._refusal()

    async def _install(self) -> None:
        self._mismatch = await find_mismatch(self.client.run_on_scheduler) or ""
        if not self._mismatch:
            await self.client.register_plugin(self._make_plugin())
        if not (answer := await dask_internals.call_scheduler(self.client, LASTING_HANDLER, b'["about"]')):
            raise self._refusal()
        self.about = _value_in(answer)

    def _refusal(self) -> ClusterError:
        cure = "restart the service or cluster with the shardpress that this client has"
        return ClusterError(f"the scheduler {self._mismatch or 'does not take our plugin'}; {cure}")

    def _require_running(self) -> None:
        if (status := dask_internals.client_status(self.client)) != "running":
            raise ClusterError(f"{LOST}: the client is {status}")


def close_client(client: Client) -> None:
    """Closing raises whatever the client's own attempt to reconnect has failed with."""
    with suppress(Exception):
        client.close()


def _value_in(answer: bytes) -> Any:
    values = json.loads(answer)
    if "ending" in values and isinstance(error := load_ending(values["ending"]), BaseException):
        raise error
    return values["value"]


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turn whatever Dask raises into a `ClusterError` that starts with `failure`."""
    try:
        yield
    except ShardpressError:
        raise
    except Exception as error:
        raise ClusterError(f"{failure}: {one_line(error)}") from error
