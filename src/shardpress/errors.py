"""The errors that shardpress raises. Each message is one line, but for compiler logs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class ShardpressError(Exception):
    """The root of every error."""


class UsageError(ShardpressError, ValueError):
    """The call or command cannot be right, whatever the data holds."""


class EntryNotFoundError(ShardpressError, LookupError):
    """The dataset has no entry of that name."""


class DamageError(ShardpressError):
    """Stored data is cut, altered or malformed. `verify` and `decompress` attach their `report`."""

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


class UnsupportedError(ShardpressError):
    """Stored data needs a format version, codec or feature that this release lacks."""


class StorageError(ShardpressError):
    """A source or destination cannot be read or written as asked."""


class DeviceError(ShardpressError):
    """A GPU is missing, unusable or has failed."""


class CompileError(DeviceError):
    """A kernel did not compile, link or load. The tool's output is in `log` and ends the message."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message, log)
        self.log = log

    def __str__(self) -> str:
        return f"{self.args[0]}\n{self.log}".rstrip()


class ClusterError(ShardpressError):
    """A Dask cluster cannot be started, reached or kept working."""


class CancelledError(ShardpressError):
    """The job was cancelled."""


@contextmanager
def storage_errors(action: str, path: str) -> Iterator[None]:
    """Turn an `OSError` into "cannot ACTION PATH: cause"."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot {action} {path!r}: {error.strerror or error}") from error
