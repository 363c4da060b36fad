"""The errors that shardpress raises. Each message is one line, but for compiler logs."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# What a network file system, or a busy disk, says while it is briefly away.
TRANSIENT_ERRNOS = {errno.EAGAIN, errno.EBUSY, errno.EIO, errno.EREMOTEIO, errno.ESTALE}
TRANSIENT_ERRNOS |= {errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH, errno.ENOTCONN}
# What a file system says that lacks links, locks, modes or syncing.
UNSUPPORTED_ERRNOS = {errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.ENOLCK, errno.EINVAL}
INSTALL_HINT = "install shardpress with the cu12 or cu13 extra, to match the driver"


class ShardpressError(Exception):
    """The root of every error."""


class PartialError(ShardpressError):
    """A job that has done part of its work attaches its `report`."""

    def __init__(self, message: str = "", report: Any = None) -> None:
        super().__init__(message)
        self.report = report


class UsageError(ShardpressError, ValueError):
    """The call or command cannot be right, whatever the data holds."""


class EntryNotFoundError(ShardpressError, LookupError):
    """The dataset has no entry of that name."""


class SnapshotNotFoundError(EntryNotFoundError):
    """The dataset has no snapshot of that name. The message lists those that it has."""


class JobNotFoundError(ShardpressError, LookupError):
    """No job of that id is running or remembered."""


class DamageError(PartialError):
    """Stored data is cut, altered or malformed."""


class TrailingBytesError(DamageError):
    """All of a single file's data is valid, but other bytes follow it, or its end mark does not."""


class UnsupportedError(ShardpressError):
    """Stored data needs a format version, codec or feature that this release lacks."""


class StorageError(PartialError):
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


class ReplacedError(StorageError):
    """A dataset's root is no longer the one that was opened."""


class RefusedDataError(UsageError):
    """A chunk lacks the structure that its codec needs. Whoever knows the data's shape catches it, to say where."""


class PoisonedDeviceError(DeviceError):
    """CUDA will fail in this process from now on."""


class TransientError(ShardpressError):
    """Another attempt may succeed."""

    permanent: type[ShardpressError]

    def as_permanent(self, message: str) -> ShardpressError:
        error = self.permanent(message)
        error.__cause__ = self.__cause__
        return error


class TransientStorageError(TransientError, StorageError):
    permanent = StorageError


class DeviceMemoryError(TransientError, DeviceError):
    permanent = DeviceError


def has_transient_errno(error: BaseException) -> bool:
    return isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None) in TRANSIENT_ERRNOS


@contextmanager
def unless_unsupported() -> Iterator[None]:
    """Leave the block without an error if the file system has no such operation."""
    try:
        yield
    except OSError as error:
        if error.errno not in UNSUPPORTED_ERRNOS:
            raise


class storage_errors:
    """Turns an `OSError` into "cannot ACTION PATH: cause". Each task enters many, and a generator is slower."""

    def __init__(self, action: str, path: str) -> None:
        self._action, self._path = action, path

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            kind = TransientStorageError if has_transient_errno(error) else StorageError
            raise kind(f"cannot {self._action} {self._path!r}: {error.strerror or error}") from error


def written_but_absent(name: str) -> StorageError:
    return StorageError(f"{name!r} was written but is not there; do all workers share this file system?")


def checked_flag(value: object, name: str) -> bool:
    """Refuse all but True and False. The text "no" is true, and must not overwrite anything."""
    if value not in (True, False):
        raise UsageError(f"{name} must be True or False, not {value!r}")
    return bool(value)
