"""Writes a planned tile."""

from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric.on_cpu.items import Item, in_byte_order
from shardpress.codecs.numeric.on_cpu.layout import (
    EQUAL_EXCEPTIONS,
    EXCEPTIONS_SHIFT,
    GROUP_LENGTH,
    GROUPS,
    HAS_BASE,
    LISTED_EXCEPTIONS,
    NARROW_WIDTH,
    NO_EXCEPTIONS,
    ROW_LENGTH,
    TILE_HEAD_NBYTES,
    WIDTH_WORDS_SHIFT,
)
from shardpress.codecs.numeric.on_cpu.machine import (
    ONE,
    ZERO,
    Record,
    Words,
    bit_length,
    i64,
    store16,
    store32,
    store64,
    u64,
)
from shardpress.codecs.numeric.on_cpu.tile_plan import live_groups
from shardpress.cuda.device import HostBytes

# The head, a base, 7 words, the fields, the masks, the exceptions, and the spill of a wide store
MAX_TILE_NBYTES = TILE_HEAD_NBYTES + 8 + 28 + 8 * ROW_LENGTH + 4 + 2 * GROUPS + 8 * ROW_LENGTH + 8


@jit_inner
def take_symbols(tile: Record, symbol_bits: int, symbols: HostBytes) -> None:
    """Moves the top bits of each group's residuals to a row of symbols."""
    residuals, groups = tile.residuals, live_groups(tile)
    for group in range(groups):
        index = tile.predictor * GROUPS + group
        width = max(tile.widths[index] - symbol_bits, 0)
        tile.widths[index] = width
        for j in range(GROUP_LENGTH):
            symbols[GROUP_LENGTH * group + j] = residuals[u64(GROUP_LENGTH * index + j)] >> width
        for j in range(GROUP_LENGTH):
            residuals[u64(GROUP_LENGTH * index + j)] &= (ONE << width) - ONE
    for i in range(GROUP_LENGTH * groups, ROW_LENGTH):
        symbols[i] = 0


@jit_inner
def write_tile(tile: Record, item: Item, items: Words, out: HostBytes, position: int, is_trial: bool) -> int:
    """It needs room for the largest tile. A trial leaves the fields unwritten, and gives only the end."""
    widths, groups, first_group = tile.widths, live_groups(tile), tile.predictor * GROUPS
    least, most = 64, 0
    for group in range(groups):
        least, most = min(least, widths[u64(first_group + group)]), max(most, widths[u64(first_group + group)])
    word_count, has_base = bit_length(most - least), tile.has_base[tile.predictor]
    exceptions = exceptions_kind(tile, items)
    out[position] = (
        tile.predictor | word_count << WIDTH_WORDS_SHIFT | exceptions << EXCEPTIONS_SHIFT | HAS_BASE * has_base
    )
    out[position + 1], out[position + 2] = least, tile.shift
    store64(out, position + TILE_HEAD_NBYTES, tile.bases[tile.predictor])
    position += TILE_HEAD_NBYTES + item.nbytes * has_base

    for bit in range(word_count):
        word = 0
        for group in range(groups):
            word |= (widths[u64(first_group + group)] - least >> bit & 1) << group
        store32(out, position, word)
        position += 4
    for group in range(groups):
        width = widths[u64(first_group + group)]
        if width and not is_trial:
            _pack_group(tile.residuals, GROUP_LENGTH * (first_group + group), width, out, position)
        position += 2 * width
    tile.before_last, tile.last = tile.latents[ROW_LENGTH - 2], tile.latents[ROW_LENGTH - 1]
    return position if exceptions == NO_EXCEPTIONS else _write_exceptions(tile, item, items, exceptions, out, position)


@jit_inner
def _pack_group(residuals: Words, first: int, width: int, out: HostBytes, position: int) -> None:
    pending, filled = ZERO, 0
    for j in range(GROUP_LENGTH):
        field = residuals[u64(first + j)]
        pending |= field << filled
        store64(out, position, pending)
        if width > NARROW_WIDTH and filled + width >= 64:
            pending = field >> 1 >> 63 - filled
            out[position + 8] = pending
        else:
            pending >>= filled + width & ~7
        position += filled + width >> 3
        filled = filled + width & 7


@jit_inner
def exceptions_kind(tile: Record, items: Words) -> int:
    if tile.exception_count == 0:
        return NO_EXCEPTIONS
    ones = zeros = ZERO
    for i in range(tile.count):
        selector = ZERO - u64(tile.is_exception[i])
        ones |= items[i] & selector
        zeros |= ~items[i] & selector
    return LISTED_EXCEPTIONS if ones & zeros else EQUAL_EXCEPTIONS


@jit_inner
def _write_exceptions(tile: Record, item: Item, items: Words, kind: int, out: HostBytes, start: int) -> int:
    marked, position = 0, start + 4
    for group in range(live_groups(tile)):
        mask = 0
        for j in range(GROUP_LENGTH):
            mask |= i64(tile.is_exception[GROUP_LENGTH * group + j]) << j
        store16(out, position, mask)
        marked |= i64(mask != 0) << group
        position += 2 * (mask != 0)
    store32(out, start, marked)
    for i in range(tile.count):
        if tile.is_exception[i]:
            store64(out, position, in_byte_order(items[i], item))
            position += item.nbytes
            if kind == EQUAL_EXCEPTIONS:
                break
    return position
