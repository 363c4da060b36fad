"""`storage_options`: which URL gets which, and keeping them out of every message."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from shardpress.errors import UsageError
from shardpress.storage.paths import protocol_of

HIDDEN = "***"
SHORTEST_SECRET = 4

# The options that say where storage is and how to log in, but hold no secret. Any other may.
_HARMLESS = {"anon", "endpoint_url", "profile", "region_name", "requester_pays", "use_ssl", "verify"}
_HARMLESS |= {"addressing_style", "max_pool_connections", "signature_version"}
_SAME_PROTOCOLS = {"https": "http", "s3a": "s3", "gs": "gcs"}
_WEB_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_PASSWORD = re.compile(r"(://[^/:@]*):(?!\d+/)(.*)@")
_QUERY = re.compile(r"""(https?://[^\s?'"]*)\?[^\s'"]*""")


class StorageOptions:
    """Options under a protocol's name are for its URLs. The rest are for the protocol of `dataset`, if it is a URL."""

    def __init__(self, options: Mapping[str, Any] | None = None, dataset: object = None) -> None:
        if not isinstance(options, Mapping | None):
            raise UsageError(f"storage_options must be a mapping, not {type(options).__name__}")
        self._options, self._dataset_protocol = dict(options or {}), _family(protocol_of(dataset))

    def for_url(self, url: str) -> dict[str, Any]:
        from fsspec import available_protocols

        protocols, protocol = available_protocols(), _family(protocol_of(url))
        own: dict[str, Any] = {}
        shared: dict[str, Any] = {}
        for key, value in self._options.items():
            if not (key in protocols and isinstance(value, Mapping)):
                shared[key] = value
            elif _family(key) == protocol:
                own.update(value)
        return shared | own if self._dataset_protocol in (None, protocol) else own


def _family(protocol: str | None) -> str | None:
    return _SAME_PROTOCOLS.get(protocol or "", protocol)


def without_secrets(url: str) -> str:
    """Remove a URL's password. On the web, remove its user name and query too, since they may be tokens."""
    if _family(protocol_of(url)) == "http":
        return _WEB_LOGIN.sub("", re.split("[?#]", url)[0], count=1)
    return _PASSWORD.sub(r"\1@", url, count=1)


def without_credentials(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are known to hold no secret, at any depth."""
    kept: dict[str, Any] = {}
    for key, value in options.items():
        if isinstance(value, Mapping):
            if (inner := without_credentials(value)) or not value:
                kept[key] = inner
        elif key in _HARMLESS and isinstance(value, str | int | None) and without_secrets(str(value)) == str(value):
            kept[key] = value
    return kept


def scrubbed(message: str, url: str, options: Mapping[str, Any]) -> str:
    """Hide the secrets of a URL and its options in a message, since libraries quote both in their errors."""
    message = _QUERY.sub(r"\1", _WEB_LOGIN.sub("", message))
    passwords = [password for _, password in _PASSWORD.findall(url)]
    for secret in sorted([*_texts_in(options), *passwords], key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            message = message.replace(secret, HIDDEN).replace(repr(secret)[1:-1], HIDDEN)
    return message


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(item)
