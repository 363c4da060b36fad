"""Which pieces a snapshot's task has stored, noted beside its shards so that the job keeps those after a restart.

A receipt is a draft of the job's batch, so the commit deletes it. One that cannot be read only costs its shards.
"""

import json
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import xxhash

from shardpress.engine.lane import Lane
from shardpress.errors import DamageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.pages.pieces import HASHED, Pieces
from shardpress.formats.dataset.shard_reader import ShardReader
from shardpress.formats.dataset.shard_writer import Written
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.sizes import GIB

SIGNATURE = b"shardpress receipt 2"
DIGEST_NBYTES = 16


class Stored(NamedTuple):
    written: Written
    pieces: Pieces
    """By their offsets in the shard."""


def write_receipt(storage: Storage, batch: str, number: int, stored: list[Stored]) -> None:
    shards = json.dumps([[written.shard, len(pieces)] for written, pieces in stored])
    body = b"".join([shards.encode(), b"\n", *(pieces.tobytes() for _, pieces in stored)])
    path, draft = map(storage.path_of, (layout.receipt_name(batch, number), layout.new_draft_name(batch)))
    storage.filesystem.write_hint(path, _digest_of(body) + body, draft)


def read_receipt(storage: Storage, batch: str, number: int, lane: Lane) -> list[Stored]:
    """Return what earlier attempts at the task have stored, as far as every byte of it is still whole."""
    data = storage.peek(layout.receipt_name(batch, number), GIB) or b""
    if data[:DIGEST_NBYTES] != _digest_of(data[DIGEST_NBYTES:]):
        return []
    shards, _, rows = data[DIGEST_NBYTES:].partition(b"\n")
    kept, rest = [], np.frombuffer(rows, HASHED)
    for (*fields, _, base, history), count in json.loads(shards):
        shard = Shard(*fields)._replace(base=tuple(base), history=tuple(history))
        pieces, rest = rest[:count], rest[count:]
        with suppress(DamageError), lane.uncounted():
            if not ShardReader(storage, shard, index := shard.read_index(storage)).check(lane):
                for name in (shard.file, shard.index_file):  # the sources may have been made more private
                    storage.narrow(name)
                kept.append(Stored(Written(shard, index.recipe, was_kept=True), pieces))
    return kept


def _digest_of(body: bytes) -> bytes:
    return xxhash.xxh3_128_digest(SIGNATURE + body)
