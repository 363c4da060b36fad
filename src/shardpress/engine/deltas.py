"""The recipe for items that are coded against a base."""

from shardpress.codecs.delta import Delta
from shardpress.codecs.numeric import MAX_CHUNK_NBYTES
from shardpress.engine.recipe import Recipe
from shardpress.sizes import KIB

CHUNK_NBYTES = 512 * KIB  # a chunk's tables and states take some 700 bytes, and a small step leaves only thousands
WIDEST_ITEM_NBYTES = 8


def delta_recipe(dtype: str | None, chunk_size: int | None = None) -> Recipe:
    """A chunk size that the user gave is kept, as far as the codec allows."""
    nbytes = min(chunk_size or CHUNK_NBYTES, MAX_CHUNK_NBYTES)
    return Recipe.from_options(Delta(dtype=dtype), nbytes - nbytes % WIDEST_ITEM_NBYTES)
