"""Chooses how a tile's latents are predicted, and works out their residuals."""

import numpy as np

from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric.on_cpu.items import Item, signed
from shardpress.codecs.numeric.on_cpu.layout import (
    DELTA,
    DELTA_OF_DELTAS,
    FRAME_OF_REFERENCE,
    GROUP_LENGTH,
    GROUPS,
    ROW_LENGTH,
)
from shardpress.codecs.numeric.on_cpu.machine import ZERO, Record, bit_length, i64, record_type, trailing_zeros, u64

PREDICTORS = 3
TILE_PLAN = record_type(
    count=np.int64,
    last=np.uint64,
    before_last=np.uint64,
    latents=(np.uint64, ROW_LENGTH),
    is_exception=(np.uint8, ROW_LENGTH),
    exception_count=np.int64,
    predictor=np.int64,
    shift=np.int64,
    # For each predictor
    has_base=(np.uint8, PREDICTORS),
    bases=(np.uint64, PREDICTORS),
    widths=(np.int64, PREDICTORS * GROUPS),
    residuals=(np.uint64, PREDICTORS * ROW_LENGTH),
)


@jit_inner
def live_groups(tile: Record) -> int:
    return (i64(tile.count) + GROUP_LENGTH - 1) // GROUP_LENGTH


@jit_inner
def zigzag(difference: int) -> int:
    return u64(difference << 1 ^ difference >> 63)


@jit_inner
def plan_tile(tile: Record, item: Item) -> int:
    """The size of its base and fields."""
    _fill_gaps(tile)
    latents, length = tile.latents, GROUP_LENGTH * live_groups(tile)
    differing, lowest = ZERO, 0
    for i in range(length):
        differing |= latents[i] - latents[0]
        lowest = min(lowest, signed(latents[i] - latents[0], item.bits))
    tile.shift = trailing_zeros(differing) if differing & item.mask else 0
    tile.bases[FRAME_OF_REFERENCE] = latents[0] + u64(lowest)
    tile.has_base[FRAME_OF_REFERENCE] = (tile.bases[FRAME_OF_REFERENCE] - tile.last) & item.mask != ZERO
    _find_residuals(tile, item, length)

    best_nbytes = 1 << 30
    for predictor in range(PREDICTORS):
        nbytes = _find_widths(tile, predictor) + item.nbytes * tile.has_base[predictor]
        if nbytes < best_nbytes:
            tile.predictor, best_nbytes = predictor, nbytes
    return best_nbytes


@jit_inner
def _fill_gaps(tile: Record) -> None:
    """Exceptions, and the rest of the last group, take a neighbour's latent so that they cost no width."""
    latents, is_exception, count = tile.latents, tile.is_exception, tile.count
    exception_count = 0
    for i in range(count):
        exception_count += is_exception[i]
    tile.exception_count = exception_count
    if exception_count:
        first = 0
        while first < count and is_exception[first]:
            first += 1
        neighbour = latents[first] if first < count else tile.last
        for i in range(count):
            neighbour = neighbour if is_exception[i] else latents[i]
            latents[i] = neighbour
    for i in range(count, GROUP_LENGTH * live_groups(tile)):
        latents[i], is_exception[i] = latents[count - 1], False


@jit_inner
def _find_residuals(tile: Record, item: Item, length: int) -> None:
    latents, residuals, shift, bits = tile.latents, tile.residuals, tile.shift, item.bits
    lowest, deltas, bends = tile.bases[FRAME_OF_REFERENCE], DELTA * ROW_LENGTH, DELTA_OF_DELTAS * ROW_LENGTH
    for i in range(length):
        residuals[i] = (latents[i] - lowest & item.mask) >> shift
    for i in range(length - 2):
        delta = latents[i + 2] - latents[i + 1]
        residuals[deltas + i + 2] = zigzag(signed(delta, bits) >> shift)
        residuals[bends + i + 2] = zigzag(signed(delta - (latents[i + 1] - latents[i]), bits) >> shift)
    first, second, slope = latents[0] - tile.last, latents[1] - latents[0], tile.last - tile.before_last
    _start_differences(tile, item, DELTA, first, second, second)
    _start_differences(tile, item, DELTA_OF_DELTAS, first - slope, second - first, second)


@jit_inner
def _start_differences(tile: Record, item: Item, predictor: int, first: int, second: int, based_second: int) -> None:
    """The first two residuals, which follow on from the tile before unless a base is cheaper or the shift needs one."""
    residuals, start, shift = tile.residuals, predictor * ROW_LENGTH, tile.shift
    others = ZERO
    for i in range(GROUP_LENGTH - 2):
        others |= residuals[start + 2 + i]
    following = zigzag(signed(first, item.bits) >> shift), zigzag(signed(second, item.bits) >> shift)
    based = zigzag(signed(based_second, item.bits) >> shift)
    saved_nbytes = 2 * (bit_length(others | following[0] | following[1]) - bit_length(others | based))
    has_base = saved_nbytes > item.nbytes or trailing_zeros(first | second) < shift
    tile.has_base[predictor], tile.bases[predictor] = has_base, tile.latents[0]
    residuals[start], residuals[start + 1] = (ZERO, based) if has_base else following


@jit_inner
def _find_widths(tile: Record, predictor: int) -> int:
    residuals, nbytes = tile.residuals, 0
    for group in range(live_groups(tile)):
        index, merged = predictor * GROUPS + group, ZERO
        for j in range(GROUP_LENGTH):
            merged |= residuals[u64(GROUP_LENGTH * index + j)]
        tile.widths[u64(index)] = bit_length(merged)
        nbytes += 2 * bit_length(merged)
    return nbytes
