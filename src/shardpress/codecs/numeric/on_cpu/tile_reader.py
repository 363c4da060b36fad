"""Reads tiles of latents, and their exceptions."""

import numpy as np

from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric.on_cpu.header import FAILED
from shardpress.codecs.numeric.on_cpu.items import Item, load_number
from shardpress.codecs.numeric.on_cpu.layout import (
    DELTA,
    DELTA_OF_DELTAS,
    EQUAL_EXCEPTIONS,
    EXCEPTIONS_SHIFT,
    FRAME_OF_REFERENCE,
    GROUP_LENGTH,
    GROUPS,
    HAS_BASE,
    NARROW_WIDTH,
    NO_EXCEPTIONS,
    ROW_LENGTH,
    TILE_HEAD_NBYTES,
    WIDTH_WORDS_SHIFT,
)
from shardpress.codecs.numeric.on_cpu.machine import (
    ALL_ONES,
    ONE,
    ZERO,
    Record,
    copy_bytes,
    count_ones,
    i64,
    load16,
    load32,
    load64,
    record_type,
    trailing_zeros,
    u64,
)
from shardpress.cuda.device import HostBytes

TILE_READER = record_type(
    predictor=np.int64,
    shift=np.int64,
    exceptions=np.int64,
    last=np.uint64,
    before_last=np.uint64,
    widths=(np.int64, GROUPS),
    values=(np.uint64, ROW_LENGTH),  # in turn the fields, the residuals, the latents and the items
    packed=(np.uint8, 8 * ROW_LENGTH + 16),  # the fields, with room to load past their end
)


@jit_inner
def read_fields(tile: Record, item: Item, max_width: int, count: int, chunk: HostBytes, position: int) -> int:
    """Up to the exceptions."""
    if position + TILE_HEAD_NBYTES > chunk.size:
        return FAILED
    flags, least = i64(chunk[position]), i64(chunk[position + 1])
    tile.predictor, tile.exceptions, tile.shift = flags & 3, flags >> EXCEPTIONS_SHIFT & 3, chunk[position + 2]
    word_count = flags >> WIDTH_WORDS_SHIFT & 7
    words = position + TILE_HEAD_NBYTES + (item.nbytes if flags & HAS_BASE else 0)
    fields = words + 4 * word_count
    is_known = tile.predictor <= DELTA_OF_DELTAS and tile.exceptions <= EQUAL_EXCEPTIONS
    if not is_known or tile.shift >= item.bits or fields > chunk.size:
        return FAILED
    if flags & HAS_BASE:
        tile.last = tile.before_last = load_number(chunk, position + TILE_HEAD_NBYTES, item.nbytes)

    widths, groups = tile.widths, (count + GROUP_LENGTH - 1) // GROUP_LENGTH
    for group in range(GROUPS):
        widths[group] = least
    for bit in range(word_count):
        word = load32(chunk, words + 4 * bit)
        for group in range(GROUPS):
            widths[group] += (word >> group & 1) << bit
    nbytes = widest = 0
    for group in range(groups):
        nbytes += 2 * widths[group]
        widest = max(widest, widths[group])
    if widest > max_width or fields + nbytes > chunk.size:
        return FAILED
    copy_bytes(tile.packed, 0, chunk, fields, nbytes)
    _unpack(tile, groups)
    return fields + nbytes


@jit_inner
def _unpack(tile: Record, groups: int) -> None:
    """The branches share no loop, or the compiler would save every offset on the stack for the widest one."""
    values, packed, position = tile.values, tile.packed, 0
    for group in range(groups):
        width, first = tile.widths[group], GROUP_LENGTH * group
        mask = ALL_ONES >> 64 - width if width else ZERO
        if width <= 8:  # eight fields take `width` whole bytes, so one load has them all
            for half in range(GROUP_LENGTH // 8):
                fields = load64(packed, position + half * width)
                for j in range(8):
                    values[first + 8 * half + j] = fields & mask
                    fields >>= width
        elif width <= NARROW_WIDTH:
            for j in range(GROUP_LENGTH):
                start, bit = position + (j * width >> 3), j * width & 7
                values[first + j] = load64(packed, start) >> bit & mask
        else:
            for j in range(GROUP_LENGTH):
                start, bit = position + (j * width >> 3), j * width & 7
                values[first + j] = (load64(packed, start) >> bit | load64(packed, start + 1) << 8 - bit) & mask
        position += 2 * width


@jit_inner
def add_symbols(tile: Record, symbols: HostBytes, count: int) -> None:
    values = tile.values
    for group in range((count + GROUP_LENGTH - 1) // GROUP_LENGTH):
        width = tile.widths[group]
        for j in range(GROUP_LENGTH):
            values[GROUP_LENGTH * group + j] += u64(symbols[GROUP_LENGTH * group + j]) << width


@jit_inner
def undo_prediction(tile: Record, item: Item, count: int) -> None:
    """It leaves junk above the latents' own bits."""
    values, shift, last = tile.values, tile.shift, tile.last
    if tile.predictor == FRAME_OF_REFERENCE:
        for i in range(count):
            values[i] = (values[i] << shift) + last
    else:
        for i in range(count):
            values[i] = ((values[i] & item.mask) >> 1 ^ ZERO - (values[i] & ONE)) << shift
        if tile.predictor == DELTA:
            for i in range(count):
                last += values[i]
                values[i] = last
        else:
            slope = last - tile.before_last
            for i in range(count):
                slope += values[i]
                last += slope
                values[i] = last
    tile.before_last, tile.last = values[ROW_LENGTH - 2], values[ROW_LENGTH - 1]  # only a full tile has a successor


@jit_inner
def read_exceptions(tile: Record, item: Item, chunk: HostBytes, position: int) -> int:
    """The tile's values must be in the content's byte order by now."""
    if tile.exceptions == NO_EXCEPTIONS:
        return position
    if position + 4 > chunk.size:
        return FAILED
    marked, masks = load32(chunk, position), position + 4
    source = masks + 2 * count_ones(marked)
    stride = 0 if tile.exceptions == EQUAL_EXCEPTIONS else item.nbytes
    if source + item.nbytes - stride > chunk.size:
        return FAILED
    while marked:
        first, mask = GROUP_LENGTH * trailing_zeros(marked), load16(chunk, masks)
        if source + count_ones(mask) * stride > chunk.size:
            return FAILED
        while mask:
            tile.values[first + trailing_zeros(mask)] = load_number(chunk, source, item.nbytes)
            source += stride
            mask &= mask - 1
        masks += 2
        marked &= marked - 1
    return source + item.nbytes - stride
