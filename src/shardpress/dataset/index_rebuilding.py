"""Making a lost or damaged index again from its shard. Its SHA-256 in the manifest proves the result."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from shardpress.cuda.device import HOST
from shardpress.dataset.index import MAX_CHUNKS, Index
from shardpress.dataset.manifest import Manifest
from shardpress.dataset.shards import Shard
from shardpress.dataset.storage import Storage, StoredFile
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError
from shardpress.retry import raise_if_stopped
from shardpress.sizes import MIB
from shardpress.untrusted import require

READ_NBYTES = 16 * MIB


def rebuild_index(storage: Storage, shard: Shard) -> tuple[Index, bytes]:
    """The index, and its file's very bytes. It decodes the whole shard on the CPU, and raises if that is damaged."""
    with storage.open(shard.file) as file:
        for recipe in Manifest(storage).root.recipes:
            if shard.file.endswith(recipe.suffix) and shard.size <= MAX_CHUNKS * recipe.chunk_size:
                with suppress(DamageError):  # the root does not say which recipe is this shard's
                    return _proven_index(file, shard, recipe)
    raise DamageError("it is damaged")


def _proven_index(file: StoredFile, shard: Shard, recipe: Recipe) -> tuple[Index, bytes]:
    head, tail = recipe.container.head(recipe.chunk_size), recipe.container.tail()
    records = range(len(head), shard.stored_size - len(tail))
    index = Index(
        recipe, head, tail, ChunkTable.joined(list(_chunks(file, records, shard.size, recipe))), {"shard": shard.file}
    )
    for spelling in (recipe.to_dict(), recipe.identity):
        if hashlib.sha256(data := index.to_bytes(spelling)).hexdigest() == shard.index_sha256:
            return Index.from_bytes(data), data
    raise DamageError("it has another recipe")


def _chunks(file: StoredFile, records: range, size: int, recipe: Recipe) -> Iterator[ChunkTable]:
    """Every chunk of a shard but its last is full, so only the ends of the records have to be found."""
    lane, position, ahead = Lane(HOST), records.start, memoryview(b"")
    reach = 2 * recipe.max_record_size  # a record, and the start of the next
    for start in range(0, size, recipe.chunk_size):
        raise_if_stopped()
        if len(ahead) < min(reach, left := records.stop - position):
            ahead = memoryview(file.read(min(reach + READ_NBYTES, left), position))
        own_size, next_size = (min(size - at, recipe.chunk_size) for at in (start, start + recipe.chunk_size))
        ends = recipe.container.record_ends(ahead[:reach], next_size) if next_size > 0 else [left]
        fitting = (end for end in ends if 0 < end <= min(len(ahead), recipe.max_record_size))
        chunk = next(filter(None, (_measure(lane, recipe, ahead[:end], own_size) for end in fitting)), None)
        require(chunk, "a record does not decode")
        assert chunk
        yield chunk
        position, ahead = position + chunk.stored_size, ahead[chunk.stored_size :]


def _measure(lane: Lane, recipe: Recipe, record: memoryview, size: int) -> ChunkTable | None:
    sizes = ChunkTable(np.array([[size], [len(record)], [0], [0]], np.int64))
    return lane.measure(recipe, sizes, partial(np.copyto, src=np.frombuffer(record, np.uint8)))
