"""Writing one shard as a delta, if a sample says that this pays."""

from collections.abc import Iterator

from shardpress.cuda.device import Array
from shardpress.engine import pipeline
from shardpress.engine.auto import Auto
from shardpress.engine.auto.sampling import segments
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.deltas import delta_recipe
from shardpress.engine.lane import Lane
from shardpress.engine.pipeline import Encoded, Source
from shardpress.engine.recipe import Recipe
from shardpress.formats.dataset import bases
from shardpress.formats.dataset.bases import Base
from shardpress.formats.dataset.shard_reader import BaseReader, BaseShards
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.extents import Extent, split
from shardpress.formats.ranges import Ranges
from shardpress.operations.series.lineage import Reference
from shardpress.retry import warn
from shardpress.sizes import KIB

SAMPLE_PARTS, SAMPLE_PART_NBYTES = 4, 256 * KIB
MOST_SHARE = 0.9  # of the size without a base. A smaller gain is not worth reading the base at every load
MILLION = 10**6


class DeltaEncoder:
    def __init__(self, lane: Lane, reference: Reference, auto: Auto) -> None:
        self.recipe, self._auto = delta_recipe(auto.dtype, reference.chunk_size), auto
        self._shards = BaseShards(reference.storage, reference.shards)
        self._lane, self._reference, self._used, self._end = lane, reference, list[Extent[int]](), 0
        self._history = reference.history
        self.damaged: tuple[range, ...] = ()
        """As in a `Written`."""

    def choose(self, nbytes: int, source: Source, base: Base) -> Recipe:
        """Return its own recipe if that pays, and else the choice of `auto`.

        Deltas grow as training moves away from their base. A new base is the cheaper way once a delta costs more than
        the mean of the base and its deltas so far.
        """
        parts = segments(nbytes, SAMPLE_PART_NBYTES, SAMPLE_PARTS)
        places = [Extent(at := number * SAMPLE_PART_NBYTES, at + len(part), part) for number, part in enumerate(parts)]

        def fill_at(offset: int, buffer: Array) -> None:
            for part, start, own in split(places, offset, buffer):
                source.fill_at(part.start + start, own)

        def millionths(recipe: Recipe) -> int:
            return pipeline.stored_size(self._lane, recipe, places[-1].end, sample) * MILLION // places[-1].end

        def pays_beside(whole: float) -> bool:
            return own <= min(MOST_SHARE * whole, (whole + total) / (count + 1))

        reader, shards = BaseReader(self._shards, bases.gathered(base, parts), self._lane), self._reference.shards
        sample = Source(fill_at, source.place, fill_base=reader.fill_at)
        own, (count, total) = millionths(self.recipe), self._reference.history
        self._history, has_base = (count + 1, total + own), not self._note_losses(reader)
        # The base could be stored as these bytes and a delta, so they alone take at least the difference.
        least = min((shard.stored_size * MILLION // shard.size for shard in shards), default=0) - own
        if has_base and pays_beside(least):
            return self.recipe
        plain = self._auto.choose(self._lane, nbytes, source)
        return self.recipe if has_base and pays_beside(millionths(plain)) else plain

    def encode(self, nbytes: int, source: Source, base: Base) -> Iterator[Encoded]:
        """Encode the shard's next bytes. Where their base cannot be read, they do without."""
        reader = BaseReader(self._shards, base, self._lane)
        chunks = ChunkTable.covering(nbytes, self.recipe.chunk_size)
        yield from pipeline.encode(self._lane, self.recipe, chunks, source._replace(fill_base=reader.fill_at))
        if self._note_losses(reader):
            base = bases.without(base, Ranges.of(span for fault in reader.faults for span in fault.lost))
        self._used += bases.moved(base, range(nbytes), self._end)
        self._end += nbytes

    def described(self, shard: Shard) -> Shard:
        return shard._replace(base=bases.numbers_of(self._used, shard.size), history=self._history)

    def _note_losses(self, reader: BaseReader) -> bool:
        """Tell whether some of the base could not be read. A shard that `forget` has freed meanwhile is no damage."""
        if not (files := {fault.file for fault in reader.faults}):
            return False
        listed = (found.shard for own in self._reference.shards if (found := self._shards.reader_at(own.offset)))
        if damaged := tuple(own.stream for own in listed if files & {own.file, own.index_file}):
            warn("some bytes of an earlier snapshot cannot be read, so the new one does without them; run verify")
            self.damaged += damaged
        return True
