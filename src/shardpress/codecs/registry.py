"""Codecs, filters and containers by name. Stored data can only choose among these: it never names code to import."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

from shardpress.codecs.codec import Codec, is_level
from shardpress.codecs.containers.container import Container
from shardpress.codecs.filters import Filter
from shardpress.codecs.numeric.item_types import ITEM_TYPES, ItemType
from shardpress.codecs.numeric.structured import StructuredCodec
from shardpress.codecs.registered import REGISTERED
from shardpress.errors import DamageError, UnsupportedError, UsageError
from shardpress.lazy_table import LazyTable, imported
from shardpress.untrusted import field, require

CodecOrFilter = TypeVar("CodecOrFilter", Codec, Filter)

CODECS: Mapping[str, type[Codec]] = LazyTable(
    {name: partial(imported, "shardpress.codecs", line) for name, line in REGISTERED.items()}
)
STORED_CODECS: Mapping[str, type[Codec]] = LazyTable(
    {
        name: partial(imported, "shardpress.codecs", line)
        for name, line in (REGISTERED | {"delta": "delta:Delta"}).items()
    }
)
"""Those, and the one that no option can name, since it needs a base."""
CONTAINERS: Mapping[str, Container] = LazyTable(
    {
        "zstd-frames": lambda: _container("zstd_frames:ZstdFrames"),
        "lz4-frame": lambda: _container("lz4_frame:Lz4Frame"),
        "bgzf": lambda: _container("bgzf:Bgzf"),
        "snappy-frames": lambda: _container("snappy_frames:SnappyFrames"),
        "numeric-chunks": lambda: _container("numeric_chunks:NumericChunks"),
    }
)
DEFAULT_CODEC = "zstd"


def get_codec(name: str, **options: Any) -> Codec:
    """The codec of that name, with its options as keywords."""
    if not isinstance(name, str) or name not in CODECS:
        raise UsageError(f"unknown codec {name!r}; choose from {', '.join(CODECS)}")
    known = _option_names(CODECS[name])
    if unknown := sorted(options.keys() - known):
        raise UsageError(f"{name} has no option {unknown[0]!r}; its options: {', '.join(sorted(known)) or 'none'}")
    return CODECS[name](**options)


def resolve_codec(codec: str | Codec | None, level: int | None = None) -> Codec:
    """Return the codec that was given or named, or else the default. A `level` replaces its own."""
    chosen = codec if isinstance(codec, Codec) else get_codec(DEFAULT_CODEC if codec is None else codec)
    return chosen if level is None else get_codec(chosen.name, **dataclasses.asdict(chosen) | {"level": level})


def structured_codecs() -> list[type[StructuredCodec]]:
    return [codec for codec in CODECS.values() if issubclass(codec, StructuredCodec)]


def structure_in(windows: bytes, item: ItemType) -> str | None:
    """The name of the structured codec that recognises a sample, if one does."""
    return next((codec.name for codec in structured_codecs() if codec._recognises(windows, item)), None)


def stored_container(name: str) -> Container:
    if name not in CONTAINERS:
        raise UnsupportedError(f"the container {name!r} is unknown to this release of shardpress")
    return CONTAINERS[name]


def stored_step(what: str, kinds: Mapping[str, type[CodecOrFilter]], record: object) -> CodecOrFilter:
    """Read what `to_dict` wrote. Unknown options are dropped: one that a decoder needs comes with a new version."""
    if not isinstance(record, dict):
        raise UnsupportedError(f"the {what} {record!r} is unknown to this release of shardpress")
    name, version, options = field(record, "name", str), field(record, "version", int), field(record, "options", dict)
    if name not in kinds:
        raise UnsupportedError(f"the {what} {name!r} is unknown to this release of shardpress")
    if not 1 <= version <= kinds[name].format_version:
        raise UnsupportedError(f"version {version} of the {what} {name!r} is unknown to this release of shardpress")
    known = _option_names(kinds[name])
    if not is_level(options.get("level")):  # a later release may have more, and no decoder needs it
        known.discard("level")
    if "dtype" in known and (dtype := options.get("dtype")) is not None:
        require(isinstance(dtype, str), f"the dtype of {name} is of the wrong type")
        if dtype not in ITEM_TYPES:
            raise UnsupportedError(f"the dtype {dtype!r} of {name} is unknown to this release of shardpress")
    try:
        return kinds[name](**{key: value for key, value in options.items() if key in known})
    except UsageError as error:
        raise DamageError(f"the options of {name} are invalid: {error}") from None


def _container(path: str) -> Container:
    kind: type[Container] = imported("shardpress.codecs.containers", path)
    return kind()


def _option_names(kind: type[Codec | Filter]) -> set[str]:
    return {option.name for option in dataclasses.fields(kind)}
