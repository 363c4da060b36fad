"""`ans` in Numba."""

import numpy as np

from shardpress.codecs.ans import STRANDED_NBYTES
from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric import HEADER_NBYTES, NumericCodec
from shardpress.codecs.numeric.on_cpu.header import FAILED, MODE_OFFSET, batch_decoder, batch_encoder, largest_content
from shardpress.codecs.numeric.on_cpu.items import INTEGER, Item, item_of, load_items, store_numbers, swap_items
from shardpress.codecs.numeric.on_cpu.layout import CARGO_BITS, LOWEST_STATE, MAX_STRANDS, ROW_LENGTH, STATES, STEPS
from shardpress.codecs.numeric.on_cpu.machine import Record, Words, copy_bytes, i64, record_type, store16, u64
from shardpress.codecs.numeric.on_cpu.symbol_reader import (
    SYMBOL_READER,
    is_spent,
    open_next_strand,
    open_stream,
    read_row,
)
from shardpress.codecs.numeric.on_cpu.symbol_writer import SYMBOL_WRITER, write_stream
from shardpress.cuda.device import HostBytes

RAW_PLANES_OFFSET = 16
VECTOR_NBYTES = 16
UINT16_CODE = 1

ROW = record_type(
    places=(np.uint16, ROW_LENGTH),
    content=(np.uint8, 8 * ROW_LENGTH),
    in_order=(np.uint64, ROW_LENGTH),
    by_place=(np.uint64, ROW_LENGTH),
    cargo=(np.uint8, 2 * ROW_LENGTH),  # the raw planes that travel in states
)
ENCODER = record_type(row=ROW, writer=SYMBOL_WRITER)
DECODER = record_type(row=ROW, top=SYMBOL_READER, second=SYMBOL_READER)


def encode(codec: NumericCodec, chunks: Batch, out: Output) -> None:
    symbols = np.empty(largest_content(chunks) + 2 * ROW_LENGTH, np.uint8)
    _encode(codec, chunks, out, np.zeros(1, ENCODER), symbols)


def decode(codec: NumericCodec, chunks: Batch, out: Output) -> None:
    _decode(codec, chunks, out, np.zeros(1, DECODER))


@batch_encoder
def _encode(item: Item, content: HostBytes, out: HostBytes, encoder: Record, symbols: HostBytes) -> int:
    row = encoder.row
    unit, rows, raw_planes = _lay_out(item, content.size, row)
    strands = 1 if content.size < STRANDED_NBYTES else MAX_STRANDS
    position = raw_end = _raw_end(unit, rows, raw_planes, strands)
    if position > out.size:
        return FAILED
    out[MODE_OFFSET] = strands
    for padding in range(HEADER_NBYTES + item.phase, RAW_PLANES_OFFSET):
        out[padding] = 0

    row_nbytes = ROW_LENGTH * unit.nbytes
    for index in range(rows):
        nbytes = min(content.size - index * row_nbytes, row_nbytes)
        copy_bytes(row.content, 0, content, index * row_nbytes, nbytes)
        for padding in range(nbytes, row_nbytes):
            row.content[padding] = 0
        if item.kind == INTEGER:
            copy_bytes(symbols, index * ROW_LENGTH, row.content, 0, ROW_LENGTH)
            continue
        _split_floats(row, item, unit)
        for plane in range(raw_planes):
            start = RAW_PLANES_OFFSET + (index * raw_planes + plane) * ROW_LENGTH
            if start < raw_end:
                _store_plane(row.by_place, plane, out, start)
            else:
                _store_plane(row.by_place, plane, row.cargo, start - raw_end)
        for coded in range(unit.nbytes - raw_planes):
            _store_plane(row.by_place, raw_planes + coded, symbols, (coded * rows + index) * ROW_LENGTH)
    for coded in range(unit.nbytes - raw_planes):
        copy_bytes(encoder.writer.cargo, 0, row.cargo, coded * ROW_LENGTH, ROW_LENGTH)
        if position != FAILED:
            position = write_stream(encoder.writer, symbols, coded * rows * ROW_LENGTH, rows, strands, out, position)
    return position


@batch_decoder
def _decode(item: Item, chunk: HostBytes, out: HostBytes, decoder: Record) -> bool:
    strands = i64(chunk[MODE_OFFSET])
    if strands != 1 and strands != MAX_STRANDS:
        return False
    unit, rows, raw_planes = _lay_out(item, out.size, decoder.row)
    position = raw_end = _raw_end(unit, rows, raw_planes, strands)
    has_second = unit.nbytes - raw_planes == 2
    if has_second:
        position = open_stream(decoder.second, chunk, position, strands)
    if position == FAILED or open_stream(decoder.top, chunk, position, strands) != chunk.size:
        return False

    cargo_bits = CARGO_BITS if raw_planes and strands == MAX_STRANDS else 0
    for strand in range(strands):
        if not open_next_strand(decoder.top, chunk) or (has_second and not open_next_strand(decoder.second, chunk)):
            return False
        for index in range(strand * rows // strands, (strand + 1) * rows // strands):
            if not read_row(decoder.top, chunk) or (has_second and not read_row(decoder.second, chunk)):
                return False
            if index < rows - 1:
                _put_row(decoder, item, unit, raw_planes, chunk, raw_end, index, out)
        if not is_spent(decoder.top, cargo_bits) or (has_second and not is_spent(decoder.second, cargo_bits)):
            return False
        _unload_cargo(decoder.second, strand, decoder.row.cargo, 0)
        _unload_cargo(decoder.top, strand, decoder.row.cargo, has_second * ROW_LENGTH)
    _put_row(decoder, item, unit, raw_planes, chunk, raw_end, rows - 1, out)
    return True


@jit_inner
def _unload_cargo(reader: Record, strand: int, cargo: HostBytes, position: int) -> None:
    for lane in range(STATES):
        store16(cargo, position + 2 * (strand * STATES + lane), i64(reader.states[lane]) - LOWEST_STATE)


@jit_inner
def _put_row(
    decoder: Record, item: Item, unit: Item, raw_planes: int, chunk: HostBytes, raw_end: int, index: int, out: HostBytes
) -> None:
    row, row_nbytes = decoder.row, ROW_LENGTH * unit.nbytes
    nbytes = min(out.size - index * row_nbytes, row_nbytes)
    if item.kind == INTEGER:
        copy_bytes(out, index * row_nbytes, decoder.top.row, 0, nbytes)
        return
    for place in range(ROW_LENGTH):
        row.by_place[place] = decoder.top.row[place]
    if unit.nbytes - raw_planes == 2:
        _append_plane(row.by_place, decoder.second.row, 0)
    for below in range(raw_planes):
        start = RAW_PLANES_OFFSET + ((index + 1) * raw_planes - 1 - below) * ROW_LENGTH
        if start < raw_end:
            _append_plane(row.by_place, chunk, start)
        else:
            _append_plane(row.by_place, row.cargo, start - raw_end)
    _join_floats(row, item, unit)
    copy_bytes(out, index * row_nbytes, row.content, 0, nbytes)


@jit_inner
def _raw_end(unit: Item, rows: int, raw_planes: int, strands: int) -> int:
    carried_planes: int = unit.nbytes - raw_planes if raw_planes and strands == MAX_STRANDS else 0
    return RAW_PLANES_OFFSET + (rows * raw_planes - carried_planes) * ROW_LENGTH


@jit_inner
def _lay_out(item: Item, nbytes: int, row: Record) -> tuple[Item, int, int]:
    """The unit, the number of rows and the number of raw planes. It also finds each unit's place."""
    unit = item_of(UINT16_CODE) if item.kind != INTEGER and item.nbytes == 1 else item
    per_vector = VECTOR_NBYTES // unit.nbytes
    for vector in range(STATES * unit.nbytes):
        for i in range(per_vector):
            row.places[u64(vector * per_vector + i)] = STEPS * (vector % STATES) + vector // STATES * per_vector + i
    row_nbytes = ROW_LENGTH * unit.nbytes
    return unit, (nbytes + row_nbytes - 1) // row_nbytes, unit.nbytes - (2 if unit.nbytes == 8 else 1)


@jit_inner
def _store_plane(units: Words, plane: int, out: HostBytes, position: int) -> None:
    for place in range(ROW_LENGTH):
        out[u64(position + place)] = units[place] >> 8 * plane


@jit_inner
def _append_plane(units: Words, data: HostBytes, position: int) -> None:
    for place in range(ROW_LENGTH):
        units[place] = units[place] << 8 | u64(data[u64(position + place)])


@jit_inner
def _split_floats(row: Record, item: Item, unit: Item) -> None:
    """From the content to units by place, with the exponents in the top plane."""
    units, low_bits = row.in_order, unit.bits - 16
    load_items(row.content, 0, ROW_LENGTH, unit, units)
    for i in range(ROW_LENGTH):
        old = i64(units[i] >> low_bits)
        if item.nbytes == 1:
            new = (old & 0x7800) << 1 | (old & 0x78) << 5 | old >> 8 & 0x80 | old >> 4 & 0x78 | old & 0x07
        else:
            new = (old & 0x7F80) << 1 | old >> 8 & 0x80 | old & 0x7F
        units[i] ^= u64(old ^ new) << low_bits
    for i in range(ROW_LENGTH):
        row.by_place[row.places[i]] = units[i]


@jit_inner
def _join_floats(row: Record, item: Item, unit: Item) -> None:
    units, low_bits = row.in_order, unit.bits - 16
    for i in range(ROW_LENGTH):
        units[i] = row.by_place[row.places[i]]
    for i in range(ROW_LENGTH):
        new = i64(units[i] >> low_bits)
        if item.nbytes == 1:
            old = new >> 1 & 0x7800 | new >> 5 & 0x78 | (new & 0x80) << 8 | (new & 0x78) << 4 | new & 0x07
        else:
            old = new >> 1 & 0x7F80 | (new & 0x80) << 8 | new & 0x7F
        units[i] ^= u64(old ^ new) << low_bits
    if unit.is_big_endian:
        swap_items(units, ROW_LENGTH, unit)
    store_numbers(row.content, 0, ROW_LENGTH, unit.nbytes, units)
