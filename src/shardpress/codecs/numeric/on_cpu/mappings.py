"""The mappings from latents to items, and their parameters."""

import numpy as np

from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric.on_cpu.floats import bits_of_bfloat16, bits_of_float16
from shardpress.codecs.numeric.on_cpu.header import FAILED
from shardpress.codecs.numeric.on_cpu.items import BFLOAT, INTEGER, Item, load_number, signed, store_number
from shardpress.codecs.numeric.on_cpu.layout import (
    DECIMAL,
    DICTIONARY,
    MAGNITUDES,
    MAX_ENTRIES,
    MAX_EXPONENT,
    QUANTISED,
    SCALED,
)
from shardpress.codecs.numeric.on_cpu.machine import (
    ONE,
    Record,
    Words,
    bits_of_float32,
    bits_of_float64,
    float32_of_bits,
    float64_of_bits,
    i64,
    load32,
    load64,
    record_type,
    store32,
    store64,
)
from shardpress.cuda.device import HostBytes

MAPPING = record_type(
    kind=np.int64,
    dropped_bits=np.int64,
    step=np.float64,
    base=np.uint64,
    factor=np.uint64,
    exponent=np.int64,
    entry_count=np.int64,
    entries=(np.uint64, MAX_ENTRIES),  # 0 past the count
)
POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(MAX_EXPONENT + 1)])
SMALLEST_FLOAT32, SMALLEST_FLOAT64 = 2.0**-126, 2.0**-1022


@jit_inner
def parameters_nbytes(mapping: Record, item: Item) -> int:
    if mapping.kind == MAGNITUDES:
        return 1
    if mapping.kind == QUANTISED:
        return max(item.nbytes, 4)
    if mapping.kind == DICTIONARY:
        return 1 + i64(mapping.entry_count) * item.nbytes
    if mapping.kind == DECIMAL:
        return 2 * item.nbytes + 1
    return 2 * item.nbytes if mapping.kind == SCALED else 0


@jit_inner
def read_parameters(mapping: Record, item: Item, chunk: HostBytes, position: int) -> int:
    if position >= chunk.size:  # a tile must follow in any case
        return FAILED
    mapping.entry_count = i64(chunk[position]) + 1
    end = position + parameters_nbytes(mapping, item)
    if end > chunk.size:
        return FAILED
    is_float, is_valid = item.kind != INTEGER, True
    if mapping.kind == MAGNITUDES:
        mapping.dropped_bits = chunk[position]
        is_valid = is_float and mapping.dropped_bits < item.bits - 1
    elif mapping.kind == QUANTISED:
        is_wide = item.nbytes == 8
        mapping.step = float64_of_bits(load64(chunk, position)) if is_wide else float32_of_bits(load32(chunk, position))
        smallest = SMALLEST_FLOAT64 if is_wide else SMALLEST_FLOAT32
        is_valid = is_float and item.nbytes >= 2 and smallest <= mapping.step < np.inf
    elif mapping.kind == DICTIONARY:
        for index in range(mapping.entry_count):
            mapping.entries[index] = load_number(chunk, position + 1 + index * item.nbytes, item.nbytes)
    elif end > position:
        mapping.base = load_number(chunk, position, item.nbytes)
        mapping.factor = load_number(chunk, position + item.nbytes, item.nbytes)
    if mapping.kind == DECIMAL:
        mapping.exponent = chunk[end - 1]
        is_valid = is_float and item.nbytes >= 4 and mapping.exponent <= MAX_EXPONENT
    return end if is_valid else FAILED


@jit_inner
def write_parameters(mapping: Record, item: Item, out: HostBytes, position: int) -> None:
    if mapping.kind == MAGNITUDES:
        out[position] = mapping.dropped_bits
    elif mapping.kind == QUANTISED and item.nbytes == 8:
        store64(out, position, bits_of_float64(mapping.step))
    elif mapping.kind == QUANTISED:
        store32(out, position, bits_of_float32(np.float32(mapping.step)))
    elif mapping.kind == DICTIONARY:
        out[position] = mapping.entry_count - 1
        for index in range(mapping.entry_count):
            store_number(out, position + 1 + index * item.nbytes, item.nbytes, mapping.entries[index])
    elif parameters_nbytes(mapping, item):
        store_number(out, position, item.nbytes, mapping.base)
        store_number(out, position + item.nbytes, item.nbytes, mapping.factor)
    if mapping.kind == DECIMAL:
        out[position + 2 * item.nbytes] = mapping.exponent


@jit_inner
def apply_mapping(mapping: Record, item: Item, values: Words, count: int) -> None:
    """From latents to items, in place. The bits above a latent's own may be anything."""
    mask, base, factor = item.mask, mapping.base, mapping.factor
    if mapping.kind == MAGNITUDES:
        dropped_bits = mapping.dropped_bits
        for i in range(count):
            values[i] = (values[i] & ONE) << item.bits - 1 | values[i] >> 1 << dropped_bits & mask >> 1
    elif mapping.kind == QUANTISED:
        _multiply_by_step(mapping.step, item, values, count)
    elif mapping.kind == SCALED:
        for i in range(count):
            values[i] = base + values[i] * factor & mask
    elif mapping.kind == DECIMAL:
        power = POWERS_OF_TEN[mapping.exponent]
        for i in range(count):
            value = signed(base + values[i] * factor, item.bits) / power
            values[i] = bits_of_float64(value) if item.nbytes == 8 else bits_of_float32(np.float32(value))
    elif mapping.kind == DICTIONARY:
        for i in range(count):
            values[i] = mapping.entries[np.uint8(values[i])]


@jit_inner
def _multiply_by_step(step: float, item: Item, values: Words, count: int) -> None:
    short_step = np.float32(step)
    if item.nbytes == 8:
        for i in range(count):
            values[i] = bits_of_float64(i64(values[i]) * step)
    elif item.nbytes == 4:
        for i in range(count):
            values[i] = bits_of_float32(np.float32(np.int32(values[i])) * short_step)
    else:
        for i in range(count):
            value = np.float32(np.int16(values[i])) * short_step
            values[i] = bits_of_bfloat16(value) if item.kind == BFLOAT else bits_of_float16(value)
