"""Arrays whose chunks are tiles, in blobs and in datasets alike."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from shardpress.arrays.box_copies import AXES
from shardpress.arrays.layout import Layout
from shardpress.arrays.tiled_view import TiledView
from shardpress.arrays.tiling import Numbers, Tiling, tile_shape
from shardpress.arrays.view import Shape, View
from shardpress.codecs.grid import packed_shapes
from shardpress.engine.auto import Auto
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.method import takes_tiles
from shardpress.engine.recipe import Recipe
from shardpress.formats.index import MAX_CHUNKS

REMEMBERED_TILES = 1 << 12
# A tile has a header and a row in the index. Many tiny ones take more than `bitpack`, whose chunks run across them.
TINY_TILE_ITEMS, MOST_TINY_TILES = 256, 16


@dataclass(frozen=True, eq=False)
class Tiles:
    """Tiles that lie end to end, as the encoder must know them."""

    sizes: Numbers
    shapes: Numbers
    """As `packed_shapes` gives them."""

    @staticmethod
    def of(tiling: Tiling, item_nbytes: int) -> "Tiles":
        return (_remembered_tiles if tiling.count <= REMEMBERED_TILES else _tiles)(tiling, item_nbytes)

    @staticmethod
    def joined(parts: Sequence["Tiles"]) -> "Tiles":
        return Tiles(np.concatenate([own.sizes for own in parts]), np.concatenate([own.shapes for own in parts]))

    def in_shards(self, stream: range, most_nbytes: int) -> Iterator[tuple[range, "Tiles"]]:
        """Cut their range of the stream between tiles, into shards of nearly one size. Cut again, each stays whole."""
        table, even = ChunkTable.of_sizes(self.sizes), len(stream) // -(-len(stream) // most_nbytes)
        for run in table.runs(min(even + int(self.sizes.max()), most_nbytes), math.inf, MAX_CHUNKS):
            own = slice(run.start, run.stop)
            yield stream[table[run].start : table[run].end], Tiles(self.sizes[own], self.shapes[own])


def tiled_for(recipe: Recipe | Auto, layout: Layout) -> Layout:
    """Give the layout its tile, if the recipe takes tiles and some block needs more than one."""
    if not (takes_tiles(recipe) and layout.nbytes):
        return layout
    largest = tuple(map(max, layout.in_c_order().grid))
    tile = tile_shape(largest, recipe.chunk_size // layout.dtype.itemsize)
    return layout if tile == largest else replace(layout, tile=tile[:: -1 if layout.order == "F" else 1])


def tiny_tiles_in(layout: Layout) -> int:
    """Count the tiles of its largest block, if its axes are too short for any but tiny ones."""
    lengths = sorted(map(max, layout.grid))
    return math.prod(lengths[:-AXES]) if 0 < math.prod(lengths[-AXES:]) < TINY_TILE_ITEMS else 0


def as_stored(view: View, tile: Shape | None) -> View | TiledView:
    """Return what packs and unpacks a block's bytes in their stored order. Both arguments are in C order."""
    is_plain = tile is None or all(most >= length for most, length in zip(tile[1:], view.shape[1:], strict=True))
    return view if tile is None or is_plain else TiledView(view, Tiling(view.shape, tile))


def _tiles(tiling: Tiling, item_nbytes: int) -> Tiles:
    lengths = tiling.touched().lengths
    return Tiles(lengths.prod(axis=0) * item_nbytes, packed_shapes(lengths[tiling.axes or [0]].T))


_remembered_tiles = lru_cache(64)(_tiles)  # listing them is a good part of a small call
