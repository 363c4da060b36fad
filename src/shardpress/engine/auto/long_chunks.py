"""The last round, for data that is not numbers. The sample's pieces are too short to show what a long window finds."""

from shardpress.codecs.numeric.item_types import BYTES
from shardpress.cuda.device import Array
from shardpress.engine import pipeline
from shardpress.engine.auto.candidates import ZSTD, Preference
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe

WINNER_LEAD = 0.99  # one chunk stands for the whole shard, so a near tie goes to the default


def best_in_long_chunks(
    lane: Lane, nbytes: int, source: pipeline.Source, winner: Recipe, preference: Preference, most_nbytes: int
) -> Recipe:
    """Return the sample's winner, or the default recipe for files if that does as well on the shard's middle chunk."""
    default = Recipe.from_options(ZSTD.name, winner.chunk_size).lengthened(most_nbytes)
    winner = winner.lengthened(most_nbytes)
    if winner == default or winner.item_dtype not in (None, BYTES.name) or ZSTD not in preference.for_bytes:
        return winner
    start = nbytes // default.chunk_size // 2 * default.chunk_size
    part = range(start, min(start + default.chunk_size, nbytes))
    default_nbytes = _stored_size(lane, default, source, part)
    if default_nbytes > len(part) * (1 - preference.least_saving):
        return winner
    return winner if _stored_size(lane, winner, source, part) < WINNER_LEAD * default_nbytes else default


def _stored_size(lane: Lane, recipe: Recipe, source: pipeline.Source, part: range) -> int:
    def fill_at(offset: int, buffer: Array) -> None:
        source.fill_at(part.start + offset, buffer)

    chunks, own = ChunkTable.covering(len(part), recipe.chunk_size), pipeline.Source(fill_at, source.place)
    with lane.uncounted():
        encoded = pipeline.encode(lane, recipe, chunks, own, lane.device, checksums=False)
        return sum(table.stored_size for table, _ in encoded)
