"""Filters rearrange the items of each chunk, so that a byte codec finds more in them."""

from shardpress.codecs.filters.bitshuffle import Bitshuffle
from shardpress.codecs.filters.delta import Delta
from shardpress.codecs.filters.filter import Filter
from shardpress.codecs.filters.shuffle import Shuffle
from shardpress.errors import UsageError

__all__ = ["FILTERS", "Filter", "get_filter"]

FILTERS: dict[str, type[Filter]] = {kind.name: kind for kind in (Shuffle, Bitshuffle, Delta)}


def get_filter(name: str, dtype: object = None, phase: int = 0) -> Filter:
    if not isinstance(name, str) or name not in FILTERS:
        raise UsageError(f"unknown filter {name!r}; choose from {', '.join(FILTERS)}")
    return FILTERS[name](dtype=dtype, phase=phase)
