"""Finding the Dask client for a call. Dask is imported only if there may be one."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from shardpress.errors import UsageError

if TYPE_CHECKING:
    from distributed import Client


def find_client(given: "Client | None") -> "Client | None":
    """Return the given client, or else the current one. A task has none, since it would wait for its own thread."""
    if given is None and "distributed" not in sys.modules:
        return None
    import distributed

    from shardpress.cluster.dask_internals import client_status

    if given is not None:
        if not isinstance(given, distributed.Client) or given.asynchronous:
            raise UsageError("client must be a synchronous distributed.Client")
        return given
    with suppress(ValueError):
        distributed.get_worker()
        return None
    with suppress(ValueError):
        client: Client = distributed.Client.current()
        if not client.asynchronous and client_status(client) == "running":
            return client
    return None
