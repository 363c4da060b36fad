"""Finding the Dask client for a call. Dask is imported only if there may be one."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client

_service_client: "Client | None" = None


def find_client(given: "Client | None") -> "Client | None":
    """The one that is given, or else the current one."""
    if given is None and "distributed" not in sys.modules:
        return None
    from shardpress.cluster.connect import check_client, current_client

    return current_client() if given is None else check_client(given)


def service_client() -> "Client":
    """For calls that need a cluster and were given none."""
    from shardpress.cluster.connect import connect

    global _service_client
    if _service_client is None or _service_client.status != "running":
        _service_client = connect(None, None)
    return _service_client
