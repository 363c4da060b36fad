"""Where a dataset lies: from the rest of a chained URL, as fsspec hands it over, to the dataset's storage."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from fsspec.core import strip_protocol

from shardpress.errors import UsageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.storage import Storage, storage_at
from shardpress.storage.paths import PathLike, local_path, protocol_of
from shardpress.storage.remote.filesystem import Remote
from shardpress.storage.remote.options import StorageOptions

LOCAL_PROTOCOLS = (None, "file", "local")
SERVER_PROTOCOLS = ("ftp", "sftp", "ssh")
CACHE_PROTOCOLS = ("blockcache", "cached", "filecache", "simplecache")


@dataclass(frozen=True)
class Place:
    """Where a dataset lies, in a form that suits any working directory and process. Both fields may hold secrets."""

    location: str = field(repr=False)
    pickled_options: bytes = field(repr=False)

    @classmethod
    def of(cls, fo: PathLike, protocol: str | None, options: Mapping[str, Any]) -> Self:
        if isinstance(fo, str) and "::" in fo and protocol is None and "://" in fo:
            raise UsageError("`fo` cannot be a chained URL; give the whole chain to fsspec.url_to_fs")
        if protocol in LOCAL_PROTOCOLS and not protocol_of(fo):
            if unknown := [key for key, value in options.items() if not isinstance(value, Mapping)]:
                raise UsageError(f"shardpress:// has no option {unknown[0]!r}; `at` chooses the snapshot")
            return cls(local_path(fo), b"")
        # fsspec has taken the protocol off the path, unless that is on the web.
        is_whole = protocol in LOCAL_PROTOCOLS or (protocol_of(fo) and protocol not in CACHE_PROTOCOLS)
        url = str(fo) if is_whole else f"{protocol}://{_server_in(protocol, options)}{fo!s}"
        try:
            return cls(url, pickle.dumps(StorageOptions(options).for_url(url)))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise UsageError(f"storage options must be plain values: {type(error).__name__} in pickling") from None

    def is_named_in(self, chain: str) -> bool:
        """Tell whether the rest of a chained URL has this path. Dask puts names such as `/_metadata` after that."""
        paths = (strip_protocol(link) if protocol_of(link) else local_path(link) for link in chain.split("::"))
        return any(f"{path}/".startswith(f"{strip_protocol(self.location)}/") for path in paths)

    def storage(self) -> Storage:
        options = pickle.loads(self.pickled_options) if self.pickled_options else {}  # our own pickle
        if protocol_of(self.location) not in CACHE_PROTOCOLS:
            return storage_at(self.location, StorageOptions(options))
        if not options.get("target_protocol"):
            raise UsageError("a cache in the chain must be followed by the dataset's path or URL")
        path = self.location.partition("://")[2]
        source = Place.of(path, options["target_protocol"], options.get("target_options") or {}).storage()
        return Storage(_CachedDataset(self.location, options, source))


def _server_in(protocol: str | None, options: Mapping[str, Any]) -> str:
    """Return the host and port that fsspec has moved from a URL to its options, so that messages can name them."""
    if protocol not in SERVER_PROTOCOLS or not (host := options.get("host")):
        return ""
    return (f"[{host}]" if ":" in host else host) + (f":{options['port']}" if options.get("port") else "")


class _CachedDataset(Remote):
    """A dataset behind one of fsspec's caches. Only its root ever changes, so that is read past the cache."""

    def __init__(self, url: str, options: dict[str, Any], source: Storage) -> None:
        super().__init__(url, options | {"target_options": dict(options.get("target_options") or {}) | self._no_caches})
        self._source, self.root, self.shown = source, source.filesystem.root, source.location

    def read(self, path: str, offset: int = 0, nbytes: int | None = None) -> bytes | None:
        if path == self._source.path_of(layout.ROOT):
            return self._source.filesystem.read(path, offset, nbytes)
        return super().read(path, offset, nbytes)

    def names_in(self, folder: str) -> list[str]:
        return self._source.filesystem.names_in(folder)
