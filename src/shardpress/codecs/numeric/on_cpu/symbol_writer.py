"""Writes a symbol stream."""

import math

import numpy as np

from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric.on_cpu.header import FAILED
from shardpress.codecs.numeric.on_cpu.layout import (
    ALPHABET,
    BITMAP_NBYTES,
    FREQUENCY_BITS,
    FREQUENCY_TOTAL,
    LOWEST_STATE,
    ROW_LENGTH,
    STATE_LIMIT,
    STATES,
    STATES_NBYTES,
    STEPS,
    WORD_COUNT_NBYTES,
)
from shardpress.codecs.numeric.on_cpu.machine import Record, i64, load16, record_type, store16, store32, u64
from shardpress.cuda.device import HostBytes

# Neighbours go to different tallies, so that equal symbols do not wait for each other.
TALLIES = 4
SYMBOL_WRITER = record_type(
    tallies=(np.int32, TALLIES * ALPHABET),
    counts=(np.int64, ALPHABET),
    frequencies=(np.int64, ALPHABET),
    starts=(np.int64, ALPHABET),
    reciprocals=(np.int64, ALPHABET),
    states=(np.int64, STATES),
    cargo=(np.uint8, ROW_LENGTH),  # two bytes for each state of each strand
)
# Enough for an exact quotient of any state and any frequency.
RECIPROCAL_BITS = 31 + FREQUENCY_BITS


@jit_inner
def count_symbols(writer: Record, symbols: HostBytes, first: int, count: int) -> None:
    tallies = writer.tallies
    for i in range(TALLIES * ALPHABET):
        tallies[i] = 0
    for i in range(count // TALLIES):
        for tally in range(TALLIES):
            tallies[u64(ALPHABET * tally + symbols[u64(first + TALLIES * i + tally)])] += 1
    for symbol in range(ALPHABET):
        writer.counts[symbol] = 0
        for tally in range(TALLIES):
            writer.counts[symbol] += tallies[ALPHABET * tally + symbol]


@jit_inner
def estimate_stream(writer: Record, counted: int, total: float) -> float:
    """The size of a stream of `total` symbols that are like the counted ones."""
    nbytes, bits = WORD_COUNT_NBYTES + BITMAP_NBYTES + STATES_NBYTES, 0.0
    for symbol in range(ALPHABET):
        if writer.counts[symbol]:
            share = writer.counts[symbol] / counted
            bits -= share * math.log2(share)
            # A sample looks less even than it is, and a rare symbol takes more than its share from the others.
            bits += (0.5 / counted + max(1 / FREQUENCY_TOTAL - share, 0.0)) / math.log(2)
            nbytes += 1
    return nbytes + total * bits / 8


@jit_inner
def write_stream(
    writer: Record, symbols: HostBytes, first: int, rows: int, strands: int, out: HostBytes, position: int
) -> int:
    count_symbols(writer, symbols, first, rows * ROW_LENGTH)
    _normalise(writer, rows * ROW_LENGTH)
    end = _write_frequencies(writer, out, position + strands * WORD_COUNT_NBYTES)
    for strand in range(strands):
        if end == FAILED:
            return FAILED
        for lane in range(STATES):
            writer.states[lane] = LOWEST_STATE + load16(writer.cargo, 2 * (strand * STATES + lane))
        start, first_row, end_row = end, strand * rows // strands, (strand + 1) * rows // strands
        end = _write_strand(writer, symbols, first + first_row * ROW_LENGTH, end_row - first_row, out, start)
        store32(out, position + strand * WORD_COUNT_NBYTES, (end - STATES_NBYTES - start) // 2)
    return end


@jit_inner
def _write_strand(writer: Record, symbols: HostBytes, first: int, rows: int, out: HostBytes, end: int) -> int:
    states, frequencies, starts, reciprocals = writer.states, writer.frequencies, writer.starts, writer.reciprocals
    for step in range(rows * STEPS - 1, -1, -1):
        if end + STATES_NBYTES > out.size:  # which is also room for a word from every state
            return FAILED
        start = first + step // STEPS * ROW_LENGTH + step % STEPS
        for lane in range(STATES):
            symbol, state = symbols[u64(start + STEPS * lane)], states[lane]
            frequency = frequencies[symbol]
            is_full = i64(state >= frequency * (STATE_LIMIT >> FREQUENCY_BITS))
            store16(out, end, state)
            end += 2 * is_full
            state >>= 16 * is_full
            quotient = state * reciprocals[symbol] >> RECIPROCAL_BITS
            states[lane] = state + quotient * (FREQUENCY_TOTAL - frequency) + starts[symbol]
    if end + STATES_NBYTES > out.size:
        return FAILED
    for lane in range(STATES):
        store32(out, end + 4 * lane, states[lane])
    return end + STATES_NBYTES


@jit_inner
def _normalise(writer: Record, total: int) -> None:
    """Rare symbols get 1, and the others share the rest."""
    counts, frequencies = writer.counts, writer.frequencies
    shared, common_total = FREQUENCY_TOTAL, total
    for symbol in range(ALPHABET):
        if 0 < counts[symbol] * FREQUENCY_TOTAL < total:
            shared -= 1
            common_total -= counts[symbol]
    scale, excess = shared / common_total, -FREQUENCY_TOTAL
    for symbol in range(ALPHABET):
        frequencies[symbol] = max(i64(counts[symbol] * scale + 0.5), i64(counts[symbol] > 0))
        excess += frequencies[symbol]
    change = -1 if excess > 0 else 1
    for _ in range(abs(excess)):
        best, best_gain = 0, -math.inf
        for symbol in range(ALPHABET):
            if counts[symbol] and frequencies[symbol] + change:
                gain = change * counts[symbol] / (frequencies[symbol] + change / 2)
                if gain > best_gain:
                    best, best_gain = symbol, gain
        frequencies[best] += change


@jit_inner
def _write_frequencies(writer: Record, out: HostBytes, bitmap: int) -> int:
    next_short = next_long = bitmap + BITMAP_NBYTES
    long_nbytes = 0
    for symbol in range(ALPHABET):
        next_long += writer.frequencies[symbol] > 0
        long_nbytes += 2 * (writer.frequencies[symbol] > 255)
    if next_long + long_nbytes > out.size:
        return FAILED
    start = present = 0
    for symbol in range(ALPHABET):
        frequency = writer.frequencies[symbol]
        present = present >> 1 | (frequency > 0) << 7
        out[bitmap + symbol // 8] = present
        if frequency == 0:
            continue
        out[next_short] = frequency if frequency <= 255 else 0
        next_short += 1
        if frequency > 255:
            store16(out, next_long, frequency)
            next_long += 2
        writer.starts[symbol] = start
        writer.reciprocals[symbol] = ((1 << RECIPROCAL_BITS) + frequency - 1) // frequency
        start += frequency
    return next_long
