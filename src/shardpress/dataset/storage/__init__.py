"""Where a dataset lies: a folder on a mounted file system, or one behind a URL."""

from shardpress.access import current_umask
from shardpress.dataset.storage.base import MissingFileError, Storage, StoredFile
from shardpress.dataset.storage.local import LocalStorage
from shardpress.dataset.storage.remote import RemoteStorage
from shardpress.paths import PathLike, local_path, protocol_of
from shardpress.remote import remote_at
from shardpress.remote.options import StorageOptions

__all__ = ["MissingFileError", "Storage", "StoredFile", "storage_at"]


def storage_at(location: PathLike, options: StorageOptions | None = None) -> Storage:
    if protocol_of(location):
        return RemoteStorage(remote_at(str(location), options or StorageOptions()))
    return LocalStorage(local_path(location), current_umask())
