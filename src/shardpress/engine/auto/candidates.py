"""The recipes worth trying, and how size is weighed against speed."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from shardpress.codecs.numeric.item_types import BYTES, ITEM_TYPES
from shardpress.codecs.registry import get_codec, resolve_codec
from shardpress.engine.auto.screening import Items
from shardpress.engine.recipe import Recipe
from shardpress.errors import UsageError

RAW_BYTES = Items(BYTES, 0)


class Coder(NamedTuple):
    name: str
    level: int | None
    speed: int
    """Roughly its GB/s on a large GPU. Only the proportions count, and they serve for the CPU too."""


LZ4, FAST_ZSTD, ZSTD = Coder("lz4", 1, 215), Coder("zstd", 1, 125), Coder("zstd", 3, 60)
ANS, BITPACK = Coder("ans", None, 500), Coder("bitpack", None, 500)
CASCADED, DENSE_CASCADED = Coder("cascaded", 1, 220), Coder("cascaded", 2, 110)
FILTER_SPEED = 800
BUS_BOUND_SPEED = 70  # a slower recipe, with the time to choose it, cannot keep up with the bus
SLOW_HANDICAP = 1.015

SHUFFLES = (("shuffle",), ("delta", "shuffle"))
FILTER_CHAINS = (*SHUFFLES, ("delta",), ("bitshuffle",), ("delta", "bitshuffle"))
CHAIN_FOR_PAIRS = ("delta", "shuffle")


@dataclass(frozen=True)
class Preference:
    speed_weight: float
    """A recipe that is twice as fast may be larger by 2 to this power."""
    least_saving: float
    """Data that shrinks by a smaller share is stored."""
    for_bytes: tuple[Coder, ...]
    for_numbers: tuple[Coder, ...]
    after_filters: tuple[Coder, ...]
    chains: tuple[tuple[str, ...], ...]
    tries_pairs: bool = False
    """Whether to filter two items as one, which parts the channels of stereo sound or of complex numbers."""
    probes: bool = False
    """Whether floats that look like independent draws, as weights do, go to `ans` without further trials."""
    structured_handicap: float = 0.6
    """The handicap of a structured codec, which is several times as fast as the rest."""


_NUMERIC = (BITPACK, ANS, CASCADED, DENSE_CASCADED)
PREFERENCES = {
    "speed": Preference(0.5, 0.05, (LZ4, FAST_ZSTD), _NUMERIC[:-1], (LZ4,), SHUFFLES),
    "balanced": Preference(0.015, 0.02, (LZ4, FAST_ZSTD, ZSTD), _NUMERIC, (FAST_ZSTD,), SHUFFLES, probes=True),
    "ratio": Preference(
        0.005,
        0.005,
        (FAST_ZSTD, ZSTD),
        _NUMERIC,
        (FAST_ZSTD, ZSTD),
        FILTER_CHAINS,
        tries_pairs=True,
        structured_handicap=1,
    ),
}


class Candidate(NamedTuple):
    recipe: Recipe
    handicap: float
    """What its size is multiplied by, for the time that it takes."""


@functools.lru_cache(256)
def for_bytes(prefer: str, chunk_size: int) -> tuple[Candidate, ...]:
    """The candidates for data of any kind, the fastest first. Stock tools read them all."""
    return tuple(_candidates(prefer, chunk_size, PREFERENCES[prefer].for_bytes))


def for_storing(chunk_size: int) -> Recipe:
    return for_bytes("speed", chunk_size)[0].recipe


def default_for(prefer: str, chunk_size: int) -> Recipe | None:
    """The recipe of files that name no codec, if this preference must keep up with it."""
    field = for_bytes(prefer, chunk_size)
    return field[-1].recipe if PREFERENCES[prefer].for_bytes[-1] == ZSTD else None


@functools.lru_cache(256)
def for_probing(prefer: str, chunk_size: int, items: Items) -> tuple[Candidate, ...]:
    """Return the few candidates that are tried first.

    They are `ans`, and two rivals that show whether floats have an order or repeats. There are none if all must be
    tried.
    """
    if not (PREFERENCES[prefer].probes and items.type.is_float and items.type.nbytes > 1):
        return ()
    found = tuple(_candidates(prefer, chunk_size, (ANS, BITPACK, ZSTD), items))
    return found if len(found) > 1 else ()


@functools.lru_cache(256)
def for_items(prefer: str, chunk_size: int, items: Items, *, with_filters: bool) -> tuple[Candidate, ...]:
    preference = PREFERENCES[prefer]
    # On wider integers, ans would only see their bytes, which cascaded and zstd code better.
    coders = [
        coder for coder in preference.for_numbers if coder != ANS or items.type.is_float or items.type.nbytes == 1
    ]
    found = list(_candidates(prefer, chunk_size, coders, items))
    for filtered, chain in _filterings(preference, items) if with_filters else ():
        found += _candidates(prefer, chunk_size, preference.after_filters, filtered, chain)
    return tuple(found)


def for_structure(prefer: str, chunk_size: int, name: str, items: Items) -> tuple[Candidate, ...]:
    """The structured codec of that name. It is not strict, since the sample may have missed chunks of another kind."""
    with suppress(UsageError):  # the chunks would not start with a whole group
        recipe = Recipe.from_options(
            get_codec(name, dtype=items.type.name, phase=items.phase, strict=False), chunk_size
        )
        return (Candidate(recipe, PREFERENCES[prefer].structured_handicap),)
    return ()


def _filterings(preference: Preference, items: Items) -> Iterator[tuple[Items, tuple[str, ...]]]:
    yield from ((items, chain) for chain in preference.chains if items.type.nbytes > 1 or "shuffle" not in chain)
    pair = ITEM_TYPES.get(f"{'>' * items.type.is_big_endian}int{16 * items.type.nbytes}")
    if pair and preference.tries_pairs:
        yield Items(pair, items.phase), CHAIN_FOR_PAIRS


def _candidates(
    prefer: str, chunk_size: int, coders: Sequence[Coder], items: Items = RAW_BYTES, chain: tuple[str, ...] = ()
) -> Iterator[Candidate]:
    for coder in coders:
        speed = 1 / (1 / coder.speed + len(chain) / FILTER_SPEED)
        handicap = (LZ4.speed / speed) ** PREFERENCES[prefer].speed_weight
        with suppress(UsageError):  # the chunk size does not suit the container or the items
            recipe = Recipe.from_options(resolve_codec(coder.name, coder.level), chunk_size, chain)
            recipe = recipe.with_items(items.type.name, items.phase)
            yield Candidate(recipe, handicap * (SLOW_HANDICAP if speed < BUS_BOUND_SPEED else 1))
