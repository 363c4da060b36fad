"""Where a dataset lies: a folder on a mounted file system, or one behind a URL."""

from shardpress.formats.dataset.storage.base import MissingFileError, Storage
from shardpress.formats.dataset.storage.local import LocalStorage
from shardpress.formats.dataset.storage.remote import RemoteStorage
from shardpress.storage.access import current_umask
from shardpress.storage.paths import PathLike, local_path, protocol_of
from shardpress.storage.remote import remote_at
from shardpress.storage.remote.options import StorageOptions

__all__ = ["MissingFileError", "Storage", "storage_at"]


def storage_at(location: PathLike, options: StorageOptions | None = None) -> Storage:
    if protocol_of(location):
        return RemoteStorage(remote_at(str(location), options or StorageOptions()))
    return LocalStorage(local_path(location), current_umask())
