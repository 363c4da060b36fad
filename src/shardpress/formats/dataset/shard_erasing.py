"""Rewriting a shard with zeros in the place of the bytes that no entry uses.

Every other byte keeps its offset and its chunk. So no entry changes, and the records of untouched chunks are copied as
they are.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from shardpress.codecs.batch import split_sizes
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.lane import Lane
from shardpress.engine.method import without_loss
from shardpress.engine.pipeline import Encoded, Source
from shardpress.errors import DamageError
from shardpress.formats.dataset import bases, layout
from shardpress.formats.dataset.shard_reader import BaseReader, BaseShards, ShardReader
from shardpress.formats.dataset.shard_writer import write_alone
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.index import Index
from shardpress.formats.ranges import Ranges
from shardpress.storage.files import filling_from

COPIED, ENCODED, OMITTED = range(3)  # what becomes of a chunk's record


def erased_copy(storage: Storage, batch: str, shard: Shard, unused: Ranges, lane: Lane) -> Shard:
    """Write the copy, and read back what was encoded anew. It raises if bytes that must stay cannot be read."""
    storage = storage.strict()
    reader = ShardReader(storage, shard)
    if (index := reader.find_index(lane)) is None:
        raise DamageError(str(reader.faults[0]))
    starts, sizes = index.chunks.bounds[0, :-1] + shard.offset, index.chunks.columns[0]
    are_touched = (unused - shard.erased_ranges).nbytes_in(starts, sizes) > 0
    name = layout.index_name(batch, 0, like=shard.file)
    shard = shard._replace(
        erased=tuple((unused.bounds - shard.offset).tolist()), base=base_after_erasing(shard, unused)
    )
    # A tile keeps a record, since that alone tells its size once the index is lost.
    are_full = np.array_equal(sizes, split_sizes(shard.size, index.recipe.chunk_size))
    fates = np.where(
        shard.omitted_chunks(index.recipe) if are_full else False, OMITTED, np.where(are_touched, ENCODED, COPIED)
    ).tolist()
    copy = write_alone(
        storage.like(shard.file), name, index.recipe, _records(storage, reader, index, shard, unused, fates, lane)
    )
    copy = copy._replace(offset=shard.offset, erased=shard.erased, base=shard.base, history=shard.history)
    checker = ShardReader(storage, copy)
    with lane.uncounted():
        for _ in checker.read(lane, list(Ranges.covering(starts[are_touched], (starts + sizes)[are_touched])), to=None):
            pass
    if checker.faults:
        raise DamageError(f"{copy.file} does not read back as it was written")
    return copy


def base_after_erasing(shard: Shard, unused: Ranges) -> tuple[int, ...]:
    """A delta's erased ranges lose their base, so that this can be freed too."""
    kept = bases.without(bases.base_from(shard.base), Ranges(unused.bounds - shard.offset))
    return bases.numbers_of(kept, shard.size) if shard.base else ()


def _records(
    storage: Storage,
    reader: ShardReader,
    index: Index,
    shard: Shard,
    unused: Ranges,
    fates: list[int],
    lane: Lane,
) -> Iterator[Encoded]:
    for run in index.chunks.runs(lane.batch_nbytes, math.inf):
        touched = [number for number in run if fates[number] == ENCODED]
        with lane.uncounted():
            encoded = _encoded_anew(storage, reader, index, shard, unused, touched, lane) if touched else None
        done = 0
        for fate, group in itertools.groupby(run, fates.__getitem__):
            numbers = list(group)
            if fate == OMITTED:
                chunks, data = ChunkTable.of_sizes(index.chunks.columns[0, numbers]), np.empty(0, np.uint8)
            elif encoded and fate == ENCODED:
                chunks = encoded.chunks[range(done, done := done + len(numbers))]
                data = encoded.records[chunks.stored_start : chunks.stored_end]
            else:
                chunks = index.chunks[range(numbers[0], numbers[-1] + 1)]
                data = np.empty(chunks.stored_size, np.uint8)
                with storage.open(shard.file) as file:
                    file.fill_at(len(index.head) + chunks.stored_start, data)
            lane.tick(chunks.size, chunks.stored_size)
            yield Encoded(chunks, data)


def _encoded_anew(
    storage: Storage, reader: ShardReader, index: Index, shard: Shard, unused: Ranges, numbers: list[int], lane: Lane
) -> Encoded:
    starts, sizes = index.chunks.bounds[0, numbers] + shard.offset, index.chunks.columns[0, numbers]
    touched, data = Ranges.covering(starts, starts + sizes), np.zeros(sizes.sum(), np.uint8)
    kept = touched - unused
    for start, decoded in reader.read(lane, list(kept)):
        span = range(start, start + decoded.size)
        own = Ranges.of([span]) - kept.gaps_in(span)
        for part, place in zip(own, touched.nbytes_before(own.bounds[::2]).tolist(), strict=True):
            data[place : place + len(part)] = decoded[part.start - start : part.stop - start]
    if reader.losses:
        raise DamageError(str(reader.losses[0]))
    base = bases.gathered(bases.base_from(shard.base), Ranges(touched.bounds - shard.offset))
    source = Source(filling_from(data), fill_base=BaseReader(BaseShards(storage), base, lane).fill_at)
    # Rounding a second time could break the bound. A lossy recipe decodes exact chunks too.
    encoded = pipeline.encode(lane, without_loss(index.recipe), ChunkTable.of_sizes(sizes), source)
    tables, records = zip(*((table, own.copy()) for table, own in encoded), strict=True)
    return Encoded(ChunkTable.joined(tables), np.concatenate(records))
