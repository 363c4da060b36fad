"""The last round, which holds the sample's winner to the size that the default recipe gives.

A sample can mislead: its pieces are too short to show what a long window finds, and uneven data may differ elsewhere.
So more and more of the shard is encoded both ways, until the winner's lead is clear or the whole shard has decided.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from shardpress.cuda.device import Array
from shardpress.engine import pipeline
from shardpress.engine.auto.sampling import spread
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
from shardpress.sizes import MIB, round_up

PROMISED = 1.01  # the most that a shard may take, as a multiple of its size under the default
TOLERATED = 1.005  # the same for a part that is measured, which leaves room for the parts that are not
STANDARD_ERRORS = 3
FEWEST_PARTS = 4
LEAST_SHARE = 1 / 32  # if the parts shrink to less, most of the shard's stored bytes may lie between them
ROUND_NBYTES = (16 * MIB, 64 * MIB)
SHORTEST_SPAN_NBYTES = MIB


class Sizes(NamedTuple):
    """Parts of a shard: their sizes, and what the winner and the default make of each."""

    raw: Sequence[int]
    winner: Sequence[int]
    default: Sequence[int]

    @property
    def are_tolerated(self) -> bool:
        return sum(self.winner) <= TOLERATED * sum(self.default)

    @property
    def are_conclusive(self) -> bool:
        """Whether the parts agree so well that the winner will keep the promise on the rest too."""
        if (count := len(self.raw)) < FEWEST_PARTS or sum(self.default) < LEAST_SHARE * sum(self.raw):
            return False
        leads = [PROMISED * default - winner for winner, default in zip(self.winner, self.default, strict=True)]
        mean = sum(leads) / count
        return mean >= STANDARD_ERRORS * math.sqrt(sum((lead - mean) ** 2 for lead in leads) / (count - 1) / count)


class Shard(NamedTuple):
    lane: Lane
    nbytes: int
    source: pipeline.Source

    def stored_sizes(self, recipe: Recipe, span_nbytes: int, spans: Sequence[int]) -> list[int]:
        """Encode the spans of those rising numbers, together. A span is whole chunks."""

        def fill_at(offset: int, buffer: Array) -> None:
            done = 0
            while done < buffer.size:
                place, inside = divmod(offset + done, span_nbytes)
                self.source.fill_at(spans[place] * span_nbytes + inside, buffer[done:][: span_nbytes - inside])
                done += span_nbytes - inside

        chunks = ChunkTable.covering(sum(self.raw_sizes(span_nbytes, spans)), recipe.chunk_size)
        lane, source = self.lane, pipeline.Source(fill_at, self.source.place)
        with lane.uncounted():
            encoded = pipeline.encode(lane, recipe, chunks, source, lane.device, checksums=False)
            sizes = [size for table, _ in encoded for size in table.columns[1].tolist()]
        step = -(-span_nbytes // recipe.chunk_size)
        return [sum(sizes[first : first + step]) for first in range(0, len(sizes), step)]

    def raw_sizes(self, span_nbytes: int, spans: Sequence[int]) -> list[int]:
        return [min(span_nbytes, self.nbytes - span * span_nbytes) for span in spans]


def keeps_up(shard: Shard, winner: Recipe, default: Recipe, sample: Sizes) -> bool:
    """Tell whether the winner is to be kept. `sample` has its pieces, on which the winner is tolerated."""
    if sample.raw[0] >= min(default.chunk_size, shard.nbytes) and (
        sum(sample.raw) == shard.nbytes or sample.are_conclusive
    ):
        return True  # the pieces are real chunks
    span_nbytes = round_up(
        max(default.chunk_size, SHORTEST_SPAN_NBYTES), math.lcm(default.chunk_size, winner.chunk_size)
    )
    count, seen, sizes = -(-shard.nbytes // span_nbytes), set[int](), Sizes([], [], [])
    for nbytes in (*ROUND_NBYTES, count * span_nbytes):
        if not (spans := sorted({*spread(count, max(nbytes // span_nbytes, 1))} - seen)):
            continue
        raw, by_default = shard.raw_sizes(span_nbytes, spans), shard.stored_sizes(default, span_nbytes, spans)
        if (
            not seen
            and sample.are_conclusive
            and _worst_share(sample.winner, sample.raw) <= _best_share(by_default, raw)
        ):
            return True  # as for weights, which then need not be encoded twice
        by_winner = shard.stored_sizes(winner, span_nbytes, spans)
        sizes = Sizes([*sizes.raw, *raw], [*sizes.winner, *by_winner], [*sizes.default, *by_default])
        seen.update(spans)
        if not sizes.are_tolerated or sizes.are_conclusive:
            break
    return sizes.are_tolerated


def _worst_share(stored: Sequence[int], raw: Sequence[int]) -> float:
    return max(own / size for own, size in zip(stored, raw, strict=True))


def _best_share(stored: Sequence[int], raw: Sequence[int]) -> float:
    return min(own / size for own, size in zip(stored, raw, strict=True))
