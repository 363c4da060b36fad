"""Files behind URLs, through fsspec, which is imported only when one is used."""

from shardpress.paths import protocol_of
from shardpress.remote.filesystem import Remote
from shardpress.remote.http import HttpRemote
from shardpress.remote.options import StorageOptions
from shardpress.remote.s3 import S3Remote

_KINDS: dict[str | None, type[Remote]] = {"http": HttpRemote, "https": HttpRemote, "s3": S3Remote, "s3a": S3Remote}


def remote_at(url: str, options: StorageOptions) -> Remote:
    return _KINDS.get(protocol_of(url), Remote)(url, options.for_url(url))
