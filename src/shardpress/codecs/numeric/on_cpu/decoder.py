"""Decodes the chunks of `bitpack` and `cascaded`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.jit import jit_inline, jit_inner
from shardpress.codecs.numeric import HEADER_NBYTES, NumericCodec
from shardpress.codecs.numeric.on_cpu import symbol_reader, tile_reader
from shardpress.codecs.numeric.on_cpu.header import FAILED, MODE_OFFSET, batch_decoder
from shardpress.codecs.numeric.on_cpu.items import UINT32_CODE, Item, item_of, store_number, store_numbers, swap_items
from shardpress.codecs.numeric.on_cpu.layout import ENTROPY, MAPPING_MASK, NO_EXCEPTIONS, ROW_LENGTH, RUNS
from shardpress.codecs.numeric.on_cpu.machine import (
    ALL_ONES,
    Record,
    copy_bytes,
    count_ones,
    i64,
    load32,
    record_type,
    store64,
)
from shardpress.codecs.numeric.on_cpu.mappings import MAPPING, apply_mapping, read_parameters
from shardpress.cuda.device import HostBytes

RUN_STRIDE_NBYTES = 32
DECODER = record_type(
    modes=np.int64,  # a bit for each one that the codec has
    mapping=MAPPING,
    values=tile_reader.TILE_READER,
    lengths=tile_reader.TILE_READER,
    symbols=symbol_reader.SYMBOL_READER,
)


def decoder_for(modes: list[int]) -> Callable[[NumericCodec, Batch, Output], None]:
    """Return the `decode` of a codec that has those modes."""
    decoder = np.zeros(1, DECODER)
    decoder["modes"] = sum(1 << mode for mode in modes)
    return partial(_decode, initial=decoder)


@batch_decoder
def _decode(item: Item, chunk: HostBytes, out: HostBytes, decoder: Record) -> bool:
    mode = i64(chunk[MODE_OFFSET])
    count, tail_nbytes = out.size // item.nbytes, out.size % item.nbytes
    if mode >= 2 * ENTROPY or not decoder.modes >> mode & 1 or count == 0:
        return False
    tail = HEADER_NBYTES + item.phase
    decoder.mapping.kind = mode & MAPPING_MASK
    position = read_parameters(decoder.mapping, item, chunk, tail + tail_nbytes)
    if position == FAILED or position + 4 * count_ones(mode & (RUNS | ENTROPY)) > chunk.size:
        return False
    copy_bytes(out, count * item.nbytes, chunk, tail, tail_nbytes)

    value_count, tiles_end = count, chunk.size
    if mode & RUNS:
        value_count = load32(chunk, position)
        position += 4
        if not 1 <= value_count <= count:
            return False
    if mode & ENTROPY:
        tiles_end = position + 4 + load32(chunk, position)
        position += 4
        if symbol_reader.open_stream(decoder.symbols, chunk, tiles_end, 1) != chunk.size:
            return False
        if not symbol_reader.open_next_strand(decoder.symbols, chunk):
            return False

    written = 0
    for tile in range((value_count + ROW_LENGTH - 1) // ROW_LENGTH):
        length = min(value_count - tile * ROW_LENGTH, ROW_LENGTH)
        if mode & RUNS:
            position = _read_lengths(decoder.lengths, length, chunk, position)
        if position != FAILED:
            position = _read_values(decoder, item, mode & ENTROPY != 0, length, chunk, position)
        if position == FAILED:
            return False
        if mode & RUNS:
            written = _repeat_values(decoder, item.nbytes, length, out, written)
            if written == FAILED:
                return False
        else:
            store_numbers(out, written, length, item.nbytes, decoder.values.values)
            written += length
    return (
        position == tiles_end
        and written == count
        and (not mode & ENTROPY or symbol_reader.is_spent(decoder.symbols, 0))
    )


@jit_inner
def _read_lengths(tile: Record, count: int, chunk: HostBytes, position: int) -> int:
    item = item_of(UINT32_CODE)
    position = tile_reader.read_fields(tile, item, item.bits, count, chunk, position)
    if position == FAILED or tile.exceptions != NO_EXCEPTIONS:
        return FAILED
    tile_reader.undo_prediction(tile, item, count)
    return position


@jit_inline
def _read_values(decoder: Record, item: Item, has_symbols: bool, count: int, chunk: HostBytes, position: int) -> int:
    tile = decoder.values
    position = tile_reader.read_fields(tile, item, item.bits - has_symbols, count, chunk, position)
    if position == FAILED:
        return FAILED
    if has_symbols:
        if not symbol_reader.read_row(decoder.symbols, chunk):
            return FAILED
        tile_reader.add_symbols(tile, decoder.symbols.row, count)
    tile_reader.undo_prediction(tile, item, count)
    apply_mapping(decoder.mapping, item, tile.values, count)
    if item.is_big_endian:
        swap_items(tile.values, count, item)
    return tile_reader.read_exceptions(tile, item, chunk, position)


@jit_inner
def _repeat_values(decoder: Record, nbytes: int, count: int, out: HostBytes, written: int) -> int:
    """How many items are written after these runs."""
    lengths, values = decoder.lengths.values, decoder.values.values
    position, unused_bits = written * nbytes, 64 - 8 * nbytes
    spreader = ALL_ONES // (ALL_ONES >> unused_bits)
    for run in range(count):
        end = position + (i64(np.uint32(lengths[run])) + 1) * nbytes
        if end > out.size:
            return FAILED
        pattern = (values[run] << unused_bits >> unused_bits) * spreader
        # Whole strides spill into the next runs, but spare most runs a loop whose end could not be predicted.
        while position < end and position + RUN_STRIDE_NBYTES <= out.size:
            for word in range(RUN_STRIDE_NBYTES // 8):
                store64(out, position + 8 * word, pattern)
            position += RUN_STRIDE_NBYTES
        while position < end:
            store_number(out, position, nbytes, pattern)
            position += nbytes
        position = end
    return position // nbytes
