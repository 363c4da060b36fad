"""Reading the errors of storage libraries without importing them."""

from collections.abc import Iterator
from http import HTTPStatus

from shardpress.errors import has_transient_errno

TRANSIENT_STATUSES = {
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.CONFLICT,  # S3's answer to two conditional writes at once
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.INTERNAL_SERVER_ERROR,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
}
# Of aiohttp and botocore.
TRANSIENT_CLASSES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
}


def status_of(error: BaseException) -> int | None:
    """Find the HTTP status behind an error."""
    for cause in _causes(error):
        if isinstance(response := getattr(cause, "response", None), dict):
            return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)) or None
        if isinstance(status := getattr(cause, "status", None), int):
            return status
    return None


def code_of(error: BaseException) -> str | None:
    """Find S3's name for an error, such as "NoSuchKey"."""
    for cause in _causes(error):
        if isinstance(response := getattr(cause, "response", None), dict):
            return str(response.get("Error", {}).get("Code"))
    return None


def is_transient(error: BaseException) -> bool:
    if isinstance(error, TimeoutError) or status_of(error) in TRANSIENT_STATUSES:
        return True
    return status_of(error) is None and any(
        has_transient_errno(cause) or TRANSIENT_CLASSES.intersection(kind.__name__ for kind in type(cause).__mro__)
        for cause in _causes(error)
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
