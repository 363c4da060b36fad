"""Files behind URLs, through fsspec, which is imported only when one is used."""

import re
from typing import TYPE_CHECKING

from shardpress.errors import UsageError
from shardpress.lazy_table import imported
from shardpress.storage.access import current_umask
from shardpress.storage.filesystem import FileSystem
from shardpress.storage.local import LocalFileSystem
from shardpress.storage.paths import PathLike, local_path, protocol_of
from shardpress.storage.remote.options import StorageOptions

if TYPE_CHECKING:
    from shardpress.storage.remote.filesystem import Remote

_KINDS = {
    "ftp": "servers:FtpRemote",
    "http": "http:HttpRemote",
    "https": "http:HttpRemote",
    "memory": "filesystem:MemoryRemote",
    "s3": "s3:S3Remote",
    "sftp": "servers:SftpRemote",
    "ssh": "servers:SftpRemote",
    "tar": "archives:TarRemote",
    "zip": "archives:ZipRemote",
}


def filesystem_at(location: PathLike, options: StorageOptions, umask: int | None = None) -> FileSystem:
    """Open the file system that a path or URL lies on, with that as its root."""
    if protocol_of(location):
        return remote_at(str(location), options)
    return LocalFileSystem(local_path(location), current_umask() if umask is None else umask)


def remote_at(url: str, options: StorageOptions) -> "Remote":
    """Open a URL. No refusal quotes it, since its secrets can be found only in one that is understood."""
    from fsspec import available_protocols, registry

    protocol, rest = protocol_of(url) or "", url.partition("://")[2]
    protocol = "s3" if protocol == "s3a" else protocol
    kind: type[Remote] = imported(__name__, _KINDS.get(protocol, "filesystem:Remote"))
    if protocol not in (*available_protocols(), *registry):
        raise UsageError(f"fsspec knows no {protocol}:// URLs")
    if protocol not in ("http", "https") and re.search(r"::[\w+.-]+://", rest):
        raise UsageError("chained URLs are not supported")
    if protocol == "s3" and re.match(r"(?!arn:)[^/]*[:@]", rest):
        raise UsageError("an S3 URL cannot hold a key or a port; give those as storage options")
    return kind(f"{protocol}://{rest}", options.for_url(url))
