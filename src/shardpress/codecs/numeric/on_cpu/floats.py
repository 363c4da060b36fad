"""The 16-bit floats, which Numba lacks."""

import numpy as np

from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric.on_cpu.machine import bits_of_float32, float32_of_bits, i64

HALF_INFINITY = 0x7C00
HALF_DROPPED_BITS = 13
HALF_BIAS_GAP = 127 - 15 << 23
HALF_SMALLEST_NORMAL = 2.0**-14
HALF_SMALLEST = 2.0**-24


@jit_inner
def _round_off(bits: int, dropped: int) -> int:
    """To the nearest, ties to even."""
    return bits + (1 << dropped - 1) - 1 + (bits >> dropped & 1) >> dropped


@jit_inner
def bits_of_bfloat16(value: np.float32) -> int:
    """Not for NaN."""
    return _round_off(i64(bits_of_float32(value)), 16)


@jit_inner
def bits_of_float16(value: np.float32) -> int:
    """Not for NaN."""
    size = abs(value)
    normal = min(_round_off(i64(bits_of_float32(size)) - HALF_BIAS_GAP, HALF_DROPPED_BITS), HALF_INFINITY)
    # The last place of 0.5 is worth the smallest float16, so the addition does the rounding.
    denormal = i64(bits_of_float32(size + np.float32(0.5))) & 0xFFFF
    return i64(bits_of_float32(value)) >> 31 << 15 | (denormal if size < HALF_SMALLEST_NORMAL else normal)


@jit_inner
def float16_of_bits(bits: int) -> float:
    """NaN gives an infinity."""
    magnitude = bits & 0x7FFF
    normal = float32_of_bits((magnitude << HALF_DROPPED_BITS) + HALF_BIAS_GAP)
    finite = magnitude * HALF_SMALLEST if normal < HALF_SMALLEST_NORMAL else normal
    size = finite if magnitude < HALF_INFINITY else np.inf
    return -size if bits >> 15 else size
