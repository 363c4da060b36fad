"""Finds a chunk's commonest items, and then their indexes."""

import numpy as np

from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric.on_cpu.items import signed
from shardpress.codecs.numeric.on_cpu.layout import MAX_ENTRIES
from shardpress.codecs.numeric.on_cpu.machine import ALL_ONES, Record, Words, i64, record_type, u64

SLOT_BITS = 11
SLOTS = 1 << SLOT_BITS
MAX_PROBES = 8
GOLDEN_RATIO = u64(0x9E3779B97F4A7C15)
# One slot more, for all that found no other.
TALLY = record_type(keys=(np.uint64, SLOTS + 1), counts=(np.int32, SLOTS + 1), indexes=(np.uint8, SLOTS + 1))


@jit_inner
def _slot_of(tally: Record, value: int) -> int:
    home = i64((value ^ value >> 32) * GOLDEN_RATIO >> 64 - SLOT_BITS)
    for probe in range(MAX_PROBES):
        slot = home + probe & SLOTS - 1
        if tally.keys[slot] == value or tally.counts[slot] == 0:
            return slot
    return SLOTS


@jit_inner
def count_items(tally: Record, items: Words, count: int) -> int:
    """How many of them were new."""
    new = 0
    for i in range(count):
        slot = u64(_slot_of(tally, items[i]))
        new += tally.counts[slot] == 0
        tally.keys[slot] = items[i]
        tally.counts[slot] += 1
    return new


@jit_inner
def _count_entries(tally: Record, least_count: int) -> int:
    found = 0
    for slot in range(SLOTS):
        found += tally.counts[slot] >= least_count
    return found


@jit_inner
def choose_entries(tally: Record, mapping: Record, bits: int, is_float: bool) -> None:
    """In order of size, so that near values get near indexes."""
    least_count, tie_count = 1, 1
    while _count_entries(tally, least_count) > MAX_ENTRIES:
        least_count, tie_count = least_count + 1 + least_count // 4, least_count
    entries, size, spare = mapping.entries, 0, MAX_ENTRIES - _count_entries(tally, least_count)
    for slot in range(SLOTS):
        is_tied = spare > 0 and tie_count <= tally.counts[slot] < least_count
        if is_tied or tally.counts[slot] >= least_count:
            index, rank = size, _rank(tally.keys[slot], bits, is_float)
            while index and _rank(entries[u64(index - 1)], bits, is_float) > rank:
                entries[u64(index)] = entries[u64(index - 1)]
                index -= 1
            entries[index] = tally.keys[slot]
            size += 1
            spare -= is_tied
    mapping.entry_count = size
    for index in range(size):
        tally.indexes[_slot_of(tally, entries[index])] = index


@jit_inner
def _rank(value: int, bits: int, is_float: bool) -> int:
    rank = signed(value, bits)
    return rank ^ i64(ALL_ONES >> 65 - bits) if is_float and rank < 0 else rank


@jit_inner
def look_up(tally: Record, items: Words, count: int, indexes: Words) -> None:
    """0 for what is no entry."""
    for i in range(count):
        indexes[i] = tally.indexes[u64(_slot_of(tally, items[i]))]
