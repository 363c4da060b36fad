"""The bit shuffle of Blosc."""

from dataclasses import dataclass

import numpy as np

from shardpress.codecs.filters.filter import Filter
from shardpress.codecs.filters.shuffle import join_planes, split_planes
from shardpress.cuda.device import HostBytes

BITS = 8
# Swapping the corners of blocks of 2, 4 and 8 bits square transposes a word: how far they move, and which they are.
CORNER_SWAPS = ((7, 0x00AA00AA00AA00AA), (14, 0x0000CCCC0000CCCC), (28, 0x00000000F0F0F0F0))


@dataclass(frozen=True, kw_only=True)
class Bitshuffle(Filter):
    """The lowest bit of every item's first byte, then the next bit of every item, and so on."""

    name = "bitshuffle"
    _items_per_group = BITS

    def _apply_to_rows(self, source: HostBytes, target: HostBytes) -> None:
        planes = np.empty(source.shape, np.uint8)
        split_planes(source, planes, self._item.nbytes)
        _transpose_words(planes)
        split_planes(self._by_byte(planes), self._by_byte(target), BITS)

    def _undo_rows(self, source: HostBytes, target: HostBytes) -> None:
        planes = np.empty(source.shape, np.uint8)
        join_planes(self._by_byte(source), self._by_byte(planes), BITS)
        _transpose_words(planes)
        join_planes(planes, target, self._item.nbytes)

    def _by_byte(self, rows: HostBytes) -> HostBytes:
        return rows.reshape(len(rows), self._item.nbytes, -1)


def _transpose_words(data: HostBytes) -> None:
    """Transpose the bits of each 8 bytes: bit i of byte j changes places with bit j of byte i."""
    words = data.view("<u8")
    moved = np.empty_like(words)
    for distance, corners in CORNER_SWAPS:
        np.right_shift(words, distance, out=moved)
        moved ^= words
        moved &= corners
        moved *= (1 << distance) + 1
        words ^= moved
