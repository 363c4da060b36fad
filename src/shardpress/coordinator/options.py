"""The options of a compression, checked before any work starts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from shardpress.codecs.codec import Codec
from shardpress.codecs.registry import CONTAINERS, resolve_codec
from shardpress.coordinator.destination import Destination
from shardpress.dataset.index import MAX_CHUNKS
from shardpress.engine.recipe import Recipe
from shardpress.errors import UsageError
from shardpress.sizes import GIB, KIB, MIB, format_exact_size, format_size, parse_size
from shardpress.untrusted import dump_json

MIN_DEFAULT_SHARD_SIZE = 64 * MIB
MAX_DEFAULT_SHARD_SIZE = GIB
SHARD_NBYTES_PER_SHARD = MIB  # so that the size of the shards and their number grow together
MAX_SHARDS = 10**7
MAX_ATTRS_NBYTES = 256 * KIB


@dataclass(frozen=True)
class CompressOptions:
    recipe: Recipe
    shard_size: int | None
    attrs: dict[str, Any]
    entry_attrs: dict[str, dict[str, Any]]
    overwrite: bool
    append: bool
    names_codec: bool
    level: int | None
    chunk_size: int | None
    """Both as they were given. Those that count are the recipe's."""

    @classmethod
    def checked(
        cls,
        *,
        codec: str | Codec | None = None,
        level: int | None = None,
        chunk_size: int | str | None = None,
        shard_size: int | str | None = None,
        attrs: Mapping[str, Any] | None = None,
        entry_attrs: Mapping[str, Mapping[str, Any]] | None = None,
        overwrite: bool = False,
        append: bool = False,
    ) -> Self:
        recipe = Recipe.from_options(resolve_codec(codec, level), chunk_size)
        overwrite, append = checked_flag(overwrite, "overwrite"), checked_flag(append, "append")
        if overwrite and append:
            raise UsageError("give overwrite or append, not both")
        nbytes = None if shard_size is None else parse_size(shard_size, "the shard size")
        if nbytes is not None and not 1 <= nbytes // recipe.chunk_size <= MAX_CHUNKS:
            chunk = format_size(recipe.chunk_size)
            raise UsageError(f"the shard size must be from 1 to {MAX_CHUNKS} chunks of {chunk}, not {shard_size}")
        if not isinstance(entry_attrs, Mapping | None):
            raise UsageError("entry_attrs must map entry names to their attrs")
        by_entry = {name: _checked_attrs(values) for name, values in (entry_attrs or {}).items()}
        own_attrs = _checked_attrs({} if attrs is None else attrs)
        given_chunk_size = None if chunk_size is None else recipe.chunk_size
        return cls(recipe, nbytes, own_attrs, by_entry, overwrite, append, codec is not None, level, given_chunk_size)

    def following(self, destination: Destination) -> Self:
        """A job that names no codec takes that of the dataset which it extends or repeats.

        So one stock tool still reads all the shards, and a rerun does not depend on which codec is the default.
        """
        if self.names_codec or self.overwrite or (codec := destination.first_codec()) is None:
            return self
        largest = CONTAINERS[codec._container].max_chunk_size
        if (self.chunk_size or 0) > largest:
            if not self.append:
                return self  # it cannot be the job that wrote the dataset
            raise UsageError(
                f"{destination.storage.location!r} was made with {codec.name}, whose chunks hold at most "
                f"{format_exact_size(largest)}; give a smaller chunk size, or name another codec"
            )
        return replace(self, recipe=Recipe.from_options(resolve_codec(codec, self.level), self.chunk_size))

    def shard_size_for(self, nbytes: int, *, prefers_few: bool = False) -> int:
        """Whole chunks. It follows the input and never the workers, so that they cannot change the shards."""
        size = self.shard_size or (MAX_DEFAULT_SHARD_SIZE if prefers_few else MIN_DEFAULT_SHARD_SIZE)
        while (
            not self.shard_size
            and size < MAX_DEFAULT_SHARD_SIZE
            and nbytes // (2 * size) >= 2 * size // SHARD_NBYTES_PER_SHARD
        ):
            size *= 2
        size -= size % self.recipe.chunk_size
        if nbytes > size * MAX_SHARDS:
            raise UsageError(f"that would make more than {MAX_SHARDS} shards; use a larger shard size")
        return size


def checked_flag(value: object, name: str) -> bool:
    """The text "no" is true, and must not overwrite anything."""
    if value not in (True, False):
        raise UsageError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _checked_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """A copy, as it will read back."""
    if not isinstance(attrs, Mapping):
        raise UsageError(f"attrs must be a mapping, not {type(attrs).__name__}")
    try:
        text = dump_json(dict(attrs))
        _require_text_keys(attrs)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"attrs must be plain JSON values: {error}") from None
    if len(text) > MAX_ATTRS_NBYTES:
        raise UsageError(f"attrs take {format_size(len(text))} as JSON; the limit is {format_size(MAX_ATTRS_NBYTES)}")
    return dict(json.loads(text))


def _require_text_keys(value: object) -> None:
    """JSON would turn other keys into text without a word."""
    if isinstance(value, Mapping):
        if odd := [key for key in value if not isinstance(key, str)]:
            raise TypeError(f"the key {odd[0]!r} is not a string")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _require_text_keys(item)
