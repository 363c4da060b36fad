"""Making a lost or damaged index again from its shard. Its SHA-256 in the manifest proves the result."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from shardpress.codecs.batch import split_sizes
from shardpress.cuda.device import Array, FillAt
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import COLUMNS, ChunkTable
from shardpress.engine.lane import Lane
from shardpress.engine.pipeline import Source
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError
from shardpress.formats.dataset.index import MAX_CHUNKS, Index
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.retry import raise_if_stopped
from shardpress.sizes import MIB
from shardpress.storage.files import StoredFile, filling_from
from shardpress.untrusted import require

READ_NBYTES = 16 * MIB


def rebuild_index(storage: Storage, shard: Shard, lane: Lane, fill_base: FillAt) -> tuple[Index, bytes]:
    """Rebuild an index and its file's very bytes by decoding the whole shard. It raises if that is damaged."""
    with storage.open(shard.file) as file, lane.uncounted():
        for recipe in Manifest(storage).root.recipes:
            is_of_its_kind = shard.file.endswith(recipe.suffix) and recipe.codec._needs_base == bool(shard.base)
            if is_of_its_kind and shard.size <= MAX_CHUNKS * recipe.chunk_size:
                with suppress(DamageError):  # the root does not say which recipe is this shard's
                    return _proven_index(file, shard, recipe, lane, fill_base)
    raise DamageError("it is damaged")


def _proven_index(file: StoredFile, shard: Shard, recipe: Recipe, lane: Lane, fill_base: FillAt) -> tuple[Index, bytes]:
    head, tail = recipe.container.head(recipe.chunk_size), recipe.container.tail()
    records = range(len(head), shard.stored_size - len(tail))
    index = Index(
        recipe,
        head,
        tail,
        ChunkTable.joined(list(_chunks(file, records, shard, recipe, lane, fill_base))),
        {"shard": shard.file},
    )
    for spelling in (recipe.to_dict(), recipe.identity):
        if hashlib.sha256(data := index.to_bytes(spelling)).hexdigest() == shard.index_sha256:
            return Index.from_bytes(data), data
    raise DamageError("it has another recipe")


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
        chunk = next(filter(None, (_measure(lane, recipe, ahead[:end], own_size, own_base) for end in fitting)), None)
        require(chunk, "a record does not decode")
        assert chunk
        yield chunk
        position, ahead = position + chunk.stored_size, ahead[chunk.stored_size :]


def _measure(
    lane: Lane, recipe: Recipe, record: memoryview, size: int, fill_base: Callable[[Array], None]
) -> ChunkTable | None:
    """Return the record's row of the table, or None unless it decodes to `size` bytes."""
    source = Source(filling_from(np.frombuffer(record, np.uint8)), fill_base=lambda _, buffer: fill_base(buffer))
    [(_, _, found)] = pipeline.decode(lane, recipe, ChunkTable.of_sizes([size], len(record)), source, None)
    return ChunkTable(found[:COLUMNS]) if found[0, 0] == size else None
