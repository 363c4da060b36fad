"""Makes exceptions of the few latents that would widen their groups."""

import numpy as np

from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric.on_cpu.items import Item, signed
from shardpress.codecs.numeric.on_cpu.layout import GROUP_LENGTH, ROW_LENGTH
from shardpress.codecs.numeric.on_cpu.machine import ZERO, Record, bit_length, i64, record_type, u64
from shardpress.codecs.numeric.on_cpu.tile_plan import live_groups, zigzag

WIDTHS = 65
MEDIAN_OF = 9
OUTLIERS = record_type(
    distances=(np.uint8, ROW_LENGTH),  # in bits, from the median
    groups_at=(np.int64, WIDTHS),
    latents=(np.uint64, ROW_LENGTH),  # as they were before
    is_exception=(np.uint8, ROW_LENGTH),
)


@jit_inner
def mark_outliers(outliers: Record, tile: Record, item: Item) -> int:
    """What they cost, or 0 if there are none. The tile must have been planned."""
    widest = _measure_distances(outliers, tile, item)
    distances, count = outliers.distances, tile.count
    ones = zeros = ZERO
    for i in range(count):
        selector = ZERO - u64(distances[i] == widest)
        ones |= tile.latents[i] & selector
        zeros |= ~tile.latents[i] & selector
    are_equal = not ones & zeros & item.mask and tile.exception_count == 0

    limit, best_gain, best_cost, saved, groups, marked = widest, 0, 0, 0, 0, 0
    for back in range(widest - tile.shift):
        width = widest - back
        found = np.uint16(0)
        for i in range(count):
            found = np.uint16(found + (distances[i] == np.uint8(width)))
        are_equal &= back == 0 or found == 0
        marked += i64(found)
        groups += outliers.groups_at[width]
        saved += 2 * groups
        cost = 4 + 2 * groups + item.nbytes * (1 if are_equal else marked)
        if marked > count // 2:
            break
        if saved - cost > best_gain:
            limit, best_gain, best_cost = width - 1, saved - cost, cost
    if best_cost:
        for i in range(count):
            outliers.latents[i], outliers.is_exception[i] = tile.latents[i], tile.is_exception[i]
            tile.is_exception[i] |= distances[i] > limit
    return best_cost


@jit_inner
def unmark_outliers(outliers: Record, tile: Record) -> None:
    for i in range(tile.count):
        tile.latents[i], tile.is_exception[i] = outliers.latents[i], outliers.is_exception[i]


@jit_inner
def _measure_distances(outliers: Record, tile: Record, item: Item) -> int:
    """The greatest of them."""
    median, distances, widest = _median(tile, item), outliers.distances, 0
    for i in range(GROUP_LENGTH * live_groups(tile)):
        distances[i] = bit_length(zigzag(signed(tile.latents[i] - median, item.bits)))
    for width in range(WIDTHS):
        outliers.groups_at[width] = 0
    for group in range(live_groups(tile)):
        most = np.uint8(0)
        for j in range(GROUP_LENGTH):
            most = max(most, distances[GROUP_LENGTH * group + j])
        outliers.groups_at[most] += 1
        widest = max(widest, i64(most))
    return widest


@jit_inner
def _median(tile: Record, item: Item) -> int:
    """Of a few latents."""
    stride, median, best_rank = (tile.count - 1) // (MEDIAN_OF - 1), ZERO, -1
    for i in range(MEDIAN_OF):
        rank = 0
        for j in range(MEDIAN_OF):
            rank += signed(tile.latents[j * stride], item.bits) < signed(tile.latents[i * stride], item.bits)
        if best_rank < rank <= MEDIAN_OF // 2:
            median, best_rank = tile.latents[i * stride], rank
    return median
