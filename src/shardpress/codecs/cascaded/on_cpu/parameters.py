"""Finds the mappings' parameters from a sample, which is in the mapper's items."""

import math

import numpy as np

from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric.on_cpu.dictionary import choose_entries, count_items
from shardpress.codecs.numeric.on_cpu.items import INTEGER, Item, load_items, load_number
from shardpress.codecs.numeric.on_cpu.latents import decimal_digits, find_integers, floats_of
from shardpress.codecs.numeric.on_cpu.layout import MAX_EXPONENT, ROW_LENGTH
from shardpress.codecs.numeric.on_cpu.machine import ONE, ZERO, Record, bit_length, i64
from shardpress.codecs.numeric.on_cpu.mappings import POWERS_OF_TEN
from shardpress.codecs.numeric.on_cpu.sampling import SAMPLE_LENGTH, sample_index
from shardpress.cuda.device import HostBytes

MASK_BITS = 16
BITS_PER_DIGIT = math.log2(10)
# 256 draws from 256 equally common items give about 162 different ones.
MAX_DIFFERENT = 180
BLOCK_LENGTH = 16
BLOCKS = SAMPLE_LENGTH // BLOCK_LENGTH


@jit_inner
def repeats_often(item: Item, content: HostBytes) -> bool:
    count, repeats = content.size // item.nbytes, 0
    for number in range(SAMPLE_LENGTH if count > 1 else 0):
        position = sample_index(number, count - 1) * item.nbytes
        value = load_number(content, position, item.nbytes)
        repeats += value == load_number(content, position + item.nbytes, item.nbytes)
    return repeats > SAMPLE_LENGTH // 4


@jit_inner
def find_dictionary(mapper: Record, item: Item, content: HostBytes) -> bool:
    if count_items(mapper.tally, mapper.items, SAMPLE_LENGTH) > MAX_DIFFERENT:
        return False
    count = content.size // item.nbytes
    for tile in range((count + ROW_LENGTH - 1) // ROW_LENGTH):
        length = min(count - tile * ROW_LENGTH, ROW_LENGTH)
        load_items(content, tile * ROW_LENGTH, length, item, mapper.items)
        count_items(mapper.tally, mapper.items, length)
    choose_entries(mapper.tally, mapper.mapping, item.bits, item.kind != INTEGER)
    return True


@jit_inner
def find_exponent(mapper: Record, item: Item) -> bool:
    """Each digit costs every item some bits, and each item that has more digits costs an exception."""
    floats, exception_bits = mapper.floats, item.bits + MASK_BITS
    floats_of(item, mapper.items, SAMPLE_LENGTH, floats)
    best_bits, best_misses = math.inf, SAMPLE_LENGTH
    for exponent in range(MAX_EXPONENT + 1):
        digit_bits, power, misses = SAMPLE_LENGTH * exponent * BITS_PER_DIGIT, POWERS_OF_TEN[exponent], 0
        if digit_bits >= best_bits:
            break
        for i in range(SAMPLE_LENGTH):
            restored = decimal_digits(floats[i], power, item) / power
            misses += (restored if item.nbytes == 8 else np.float64(np.float32(restored))) != floats[i]
        if digit_bits + misses * exception_bits < best_bits:
            mapper.mapping.exponent, best_bits, best_misses = exponent, digit_bits + misses * exception_bits, misses
    return best_misses < SAMPLE_LENGTH // 2


@jit_inner
def find_factor(mapper: Record, item: Item) -> bool:
    """Each block of the sample proposes its own divisor, so that an outlier spoils only one proposal."""
    integers, mapping = mapper.restored, mapper.mapping
    find_integers(mapper, item, SAMPLE_LENGTH, integers)
    mapping.base, mapping.factor, best_bits = ZERO, ONE, 0
    for block in range(BLOCKS):
        base, factor = integers[BLOCK_LENGTH * block], ZERO
        for j in range(BLOCK_LENGTH // 2):
            factor = math.gcd(_distance(integers[BLOCK_LENGTH * block + j], base), factor)
        is_tried = factor == mapping.factor and _distance(base, mapping.base) % factor == ZERO
        if factor <= ONE or factor > item.mask >> 1 or is_tried:
            continue
        misses = 0
        for i in range(SAMPLE_LENGTH):
            misses += _distance(integers[i], base) % factor != ZERO
        saved_bits = (SAMPLE_LENGTH - misses) * (bit_length(factor) - 1) - misses * (item.bits + MASK_BITS)
        if saved_bits > best_bits:
            mapping.base, mapping.factor, best_bits = base, factor, saved_bits
    return best_bits > 0


@jit_inner
def _distance(first: int, second: int) -> int:
    return first - second if i64(first - second) >= 0 else second - first
