"""Pruning in Numba. It breaks ties and adds up as patterns.cu does, so both keep the same items."""

import numpy as np

from shardpress.codecs.jit import jit, jit_inner
from shardpress.codecs.numeric.on_cpu.machine import Words, float32_of_bits, i64
from shardpress.codecs.sparse24.crowding import GROUP_ITEMS as SIDE

HUGE_MAGNITUDE = 1e40


@jit
def prune_rows(words: Words, magnitudes: Words) -> None:
    sizes = np.empty(SIDE)
    for row in words:
        for first in range(0, row.size, SIDE):
            for place in range(SIDE):
                sizes[place] = _magnitude(i64(row[first + place]), magnitudes)
            for place in range(SIDE):
                rank = 0
                for other in range(SIDE):
                    rank += sizes[other] >= sizes[place] if other < place else sizes[other] > sizes[place]
                row[first + place] *= rank < SIDE // 2


@jit
def prune_tiles(words: Words, magnitudes: Words, masks: Words) -> None:
    sums = np.empty(masks.size)
    for top in range(0, words.shape[0], SIDE):
        for left in range(0, words.shape[1], SIDE):
            for choice in range(masks.size):
                sums[choice] = 0
            for place in range(SIDE * SIDE):
                size = _magnitude(i64(words[top + place // SIDE, left + place % SIDE]), magnitudes)
                for choice in range(masks.size):
                    sums[choice] += size if masks[choice] >> place & 1 else 0.0
            best = 0
            for choice in range(masks.size):
                best = choice if sums[choice] > sums[best] else best
            for place in range(SIDE * SIDE):
                words[top + place // SIDE, left + place % SIDE] *= masks[best] >> place & 1


@jit_inner
def _magnitude(bits: int, magnitudes: Words) -> float:
    size = float(magnitudes[bits] if magnitudes.size else float32_of_bits(np.uint32(bits & 0x7FFFFFFF)))  # type: ignore[arg-type]
    return size if size < HUGE_MAGNITUDE else HUGE_MAGNITUDE
