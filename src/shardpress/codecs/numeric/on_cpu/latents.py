"""From items to latents. That is only a guess: whatever a decoder would not give back becomes an exception."""

import numpy as np

from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric.on_cpu.dictionary import TALLY, look_up
from shardpress.codecs.numeric.on_cpu.floats import float16_of_bits
from shardpress.codecs.numeric.on_cpu.items import BFLOAT, Item, signed
from shardpress.codecs.numeric.on_cpu.layout import DECIMAL, DICTIONARY, IDENTITY, MAGNITUDES, QUANTISED, ROW_LENGTH
from shardpress.codecs.numeric.on_cpu.machine import (
    ALL_ONES,
    ONE,
    ZERO,
    Record,
    Words,
    float32_of_bits,
    float64_of_bits,
    i64,
    record_type,
    trailing_zeros,
    u64,
)
from shardpress.codecs.numeric.on_cpu.mappings import MAPPING, POWERS_OF_TEN, apply_mapping

MAX_KEPT = 32
MAPPER = record_type(
    mapping=MAPPING,
    is_signed=np.bool_,
    is_lossy=np.bool_,
    bound=np.float64,
    avoided=np.float64,
    kept_count=np.int64,
    kept=(np.uint64, MAX_KEPT),
    tally=TALLY,
    items=(np.uint64, ROW_LENGTH),
    restored=(np.uint64, ROW_LENGTH),
    floats=(np.float64, ROW_LENGTH),
    restored_floats=(np.float64, ROW_LENGTH),
)


@jit_inner
def find_latents(mapper: Record, item: Item, tile: Record) -> None:
    """Of the mapper's items. It marks the exceptions too."""
    mapping, items, latents, count = mapper.mapping, mapper.items, tile.latents, tile.count
    if mapping.kind == MAGNITUDES:
        dropped_bits = mapping.dropped_bits
        half = ONE << dropped_bits >> 1
        for i in range(count):
            latents[i] = (items[i] & item.mask >> 1) + half >> dropped_bits << 1 | items[i] >> item.bits - 1
    elif mapping.kind == QUANTISED:
        floats_of(item, items, count, mapper.floats)
        step, limit = mapping.step, float(2 << mantissa_bits(item))
        for i in range(count):
            latents[i] = _nearest_integer(mapper.floats[i] / step, limit)
    elif mapping.kind == DICTIONARY:
        look_up(mapper.tally, items, count, latents)
    elif mapping.kind == IDENTITY:
        for i in range(count):
            latents[i] = items[i]
    else:
        find_integers(mapper, item, count, latents)
        _divide(latents, count, widen(mapping.base, item, mapper.is_signed), mapping.factor)

    restored = mapper.restored
    for i in range(count):
        restored[i] = latents[i]
    apply_mapping(mapping, item, restored, count)
    for i in range(count):
        tile.is_exception[i] = restored[i] != items[i]
    if mapper.is_lossy:
        _allow_loss(mapper, item, tile)


@jit_inner
def mantissa_bits(item: Item) -> int:
    if item.nbytes == 2:
        return 7 if item.kind == BFLOAT else 10
    return 23 if item.nbytes == 4 else 52


@jit_inner
def floats_of(item: Item, items: Words, count: int, floats: Words) -> None:
    """For 16 bits and more."""
    if item.nbytes == 8:
        for i in range(count):
            floats[i] = float64_of_bits(items[i])
    elif item.nbytes == 4 or item.kind == BFLOAT:
        for i in range(count):
            floats[i] = float32_of_bits(items[i] << 32 - item.bits)
    else:
        for i in range(count):
            floats[i] = float16_of_bits(i64(items[i]))


@jit_inner
def _nearest_integer(value: float, limit: float) -> int:
    """0 if it is past the limit, or NaN."""
    return i64(np.rint(value if abs(value) <= limit else 0.0))


@jit_inner
def decimal_digits(value: float, power: float, item: Item) -> int:
    return _nearest_integer(value * power, 2.0**53 if item.nbytes == 8 else 2.0**31 - 1)


@jit_inner
def widen(value: int, item: Item, is_signed: bool) -> int:
    return u64(signed(value, item.bits)) if is_signed else value & item.mask


@jit_inner
def find_integers(mapper: Record, item: Item, count: int, integers: Words) -> None:
    """What `base + x * factor` should come to, in 64 bits."""
    if mapper.mapping.kind == DECIMAL:
        floats_of(item, mapper.items, count, mapper.floats)
        power = POWERS_OF_TEN[mapper.mapping.exponent]
        for i in range(count):
            integers[i] = decimal_digits(mapper.floats[i], power, item)
    else:
        is_signed = mapper.is_signed
        for i in range(count):
            integers[i] = widen(mapper.items[i], item, is_signed)


@jit_inner
def _divide(integers: Words, count: int, base: int, factor: int) -> None:
    """By the inverse modulo 2^64, which is exact for multiples. For the rest it is huge, and they get 0."""
    twos = trailing_zeros(factor)
    odd = inverse = factor >> twos
    for _ in range(5):  # Newton's method: each step doubles the 3 bits that are right at first
        inverse *= u64(2) - odd * inverse
    limit = i64((ALL_ONES >> 1) // factor)
    for i in range(count):
        quotient = u64(i64(integers[i] - base) >> twos) * inverse
        integers[i] = quotient if -limit <= i64(quotient) <= limit else ZERO


@jit_inner
def _allow_loss(mapper: Record, item: Item, tile: Record) -> None:
    items, restored, is_exception, count = mapper.items, mapper.restored, tile.is_exception, tile.count
    floats, restored_floats = mapper.floats, mapper.restored_floats
    magnitude, is_quantised = item.mask >> 1, mapper.mapping.kind == QUANTISED
    if is_quantised:
        floats_of(item, restored, count, restored_floats)
        bound = mapper.bound
        for i in range(count):
            is_exception[i] = not _is_within(floats[i], restored_floats[i], bound)
    else:
        smallest_normal = ONE << mantissa_bits(item)
        infinity = magnitude + ONE - smallest_normal
        for i in range(count):
            is_normal = (items[i] & magnitude >= smallest_normal) & (items[i] & magnitude < infinity)
            is_exception[i] &= not is_normal & (restored[i] & magnitude < infinity)

    avoided = mapper.avoided
    if not np.isnan(avoided):
        if not is_quantised:
            floats_of(item, items, count, floats)
            floats_of(item, restored, count, restored_floats)
        for i in range(count):
            is_exception[i] |= (restored_floats[i] == avoided) & (floats[i] != avoided)

    least, most = ALL_ONES, ZERO
    for i in range(count):
        least, most = min(least, items[i] & magnitude), max(most, items[i] & magnitude)
    for index in range(mapper.kept_count):
        kept = mapper.kept[index]
        if least <= kept <= most:
            for i in range(count):  # even as a multiple of the step, a fill value would widen its group
                is_exception[i] |= (items[i] & magnitude == kept) & (is_quantised | (restored[i] != items[i]))


@jit_inner
def _is_within(value: float, restored: float, bound: float) -> bool:
    """Rounding may bring a greater difference down to the bound, so that one counts only if nothing was rounded."""
    error = value - restored
    is_exact = (value - error == restored) & (restored + error == value)
    return (abs(error) < bound) | (abs(error) == bound) & is_exact
