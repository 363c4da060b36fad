"""Making a lost or damaged index again from its shard. Its SHA-256 in the manifest proves the result."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial

import numpy as np

from shardpress.codecs.batch import split_sizes
from shardpress.codecs.numeric import HEADER_NBYTES
from shardpress.cuda.device import Array, FillAt
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import COLUMNS, ChunkTable
from shardpress.engine.lane import Lane
from shardpress.engine.method import takes_tiles, without_loss
from shardpress.engine.pipeline import Source
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.index import MAX_CHUNKS, Index
from shardpress.retry import raise_if_stopped
from shardpress.sizes import MIB
from shardpress.storage.files import StoredFile, filling_from
from shardpress.untrusted import require

READ_NBYTES = 16 * MIB


def rebuild_index(storage: Storage, shard: Shard, lane: Lane, fill_base: FillAt) -> tuple[Index, bytes]:
    """Rebuild an index and its file's very bytes by decoding the whole shard. It raises if that is damaged."""
    with storage.open(shard.file) as file, lane.uncounted():

        @cache  # recipes that differ only in their bounds decode alike
        def table_for(recipe: Recipe, list_chunks: Callable[..., Iterator[ChunkTable]]) -> ChunkTable | None:
            records = range(
                len(recipe.container.head(recipe.chunk_size)), shard.stored_size - len(recipe.container.tail())
            )
            with suppress(DamageError):
                return ChunkTable.joined(list(list_chunks(file, records, shard, recipe, lane, fill_base)))
            return None

        for recipe in Manifest(storage).root.recipes:  # the root does not say which is this shard's
            is_of_its_kind = shard.file.endswith(recipe.suffix) and recipe.codec._needs_base == bool(shard.base)
            if is_of_its_kind and shard.size <= MAX_CHUNKS * recipe.chunk_size:
                for list_chunks in (_chunks, _tiles) if takes_tiles(recipe) else (_chunks,):
                    chunks = table_for(without_loss(recipe), list_chunks)
                    if chunks is not None and (data := _proven_index(shard, recipe, chunks)):
                        return Index.from_bytes(data), data
    raise DamageError("it is damaged")


def _proven_index(shard: Shard, recipe: Recipe, chunks: ChunkTable) -> bytes | None:
    head, tail = recipe.container.head(recipe.chunk_size), recipe.container.tail()
    spellings = map(
        Index(recipe, head, tail, chunks, {"shard": shard.file}).to_bytes, (recipe.to_dict(), recipe.identity)
    )
    return next((data for data in spellings if hashlib.sha256(data).hexdigest() == shard.index_sha256), None)


def _chunks(
    file: StoredFile, records: range, shard: Shard, recipe: Recipe, lane: Lane, fill_base: FillAt
) -> Iterator[ChunkTable]:
    """Find the ends of a shard's records. That gives its table, since every chunk but the last is full."""
    position, ahead = records.start, memoryview(b"")
    reach = 2 * recipe.max_record_size  # a record, and the start of the next
    sizes, are_omitted = split_sizes(shard.size, recipe.chunk_size), shard.omitted_chunks(recipe)
    next_sizes = iter(sizes[~are_omitted][1:].tolist())
    for number, own_size in enumerate(sizes.tolist()):
        raise_if_stopped()
        if are_omitted[number]:
            yield ChunkTable.of_sizes([own_size])
            continue
        if len(ahead) < min(reach, left := records.stop - position):
            ahead = memoryview(file.read(min(reach + READ_NBYTES, left), position))
        next_size, own_base = next(next_sizes, 0), partial(fill_base, number * recipe.chunk_size)
        ends = recipe.container.record_ends(ahead[:reach], next_size) if next_size else [left]
        fitting = (end for end in ends if 0 < end <= min(len(ahead), recipe.max_record_size))
        chunk = _first_that_decodes(lane, recipe, (ahead[:end] for end in fitting), own_size, own_base)
        yield chunk
        position, ahead = position + chunk.stored_size, ahead[chunk.stored_size :]


def _tiles(
    file: StoredFile, records: range, shard: Shard, recipe: Recipe, lane: Lane, fill_base: FillAt
) -> Iterator[ChunkTable]:
    """Do the same for chunks of any sizes. Each record declares its size, and ends where a like header begins."""
    left, seen = shard.size, set[int]()
    while left:
        raise_if_stopped()
        data = np.frombuffer(file.read(min(recipe.max_record_size + HEADER_NBYTES, len(records)), records.start), "u1")
        require(data.size >= HEADER_NBYTES, "a record is cut short")
        starts = np.flatnonzero(data[: data.size - HEADER_NBYTES + 1] == data[0])
        sizes = data[starts[:, None] + np.arange(2, HEADER_NBYTES)] @ np.array([1, 1 << 8, 1 << 16])
        require(0 < (size := int(sizes[0])) <= min(left, recipe.chunk_size), "a record is of an impossible size")
        left -= size
        seen.add(size)
        fit = (starts > 0) & (sizes > 0) & (sizes <= min(left, recipe.chunk_size)) & (sizes % 4 == 0)
        likely_first = np.argsort(~np.isin(sizes[fit], list(seen)), kind="stable")  # tiles have few sizes
        ends = starts[fit][likely_first].tolist() if left else [min(data.size, recipe.max_record_size)]
        chunk = _first_that_decodes(lane, recipe, (data.data[:end] for end in ends), size, partial(fill_base, 0))
        yield chunk
        records = records[chunk.stored_size :]


def _first_that_decodes(
    lane: Lane, recipe: Recipe, guesses: Iterable[memoryview], size: int, fill_base: Callable[[Array], None]
) -> ChunkTable:
    """Try each guess at a record, and return the table's row for the first that decodes to `size` bytes."""
    for record in guesses:
        source = Source(filling_from(np.frombuffer(record, np.uint8)), fill_base=lambda _, buffer: fill_base(buffer))
        [(_, _, found)] = pipeline.decode(lane, recipe, ChunkTable.of_sizes([size], len(record)), source, None)
        if found[0, 0] == size:
            return ChunkTable(found[:COLUMNS])
    raise DamageError("a record does not decode")
