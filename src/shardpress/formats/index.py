"""An index says how a run of records was made, and each one's sizes and checksums. Shards and blobs have one."""

import hashlib
import json
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import numpy as np

from shardpress import untrusted
from shardpress.engine.chunk_table import COLUMNS, ChunkTable
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError, UnsupportedError
from shardpress.sizes import MIB
from shardpress.untrusted import require

INDEX_VERSION = 1  # so every release reads the blobs of codecs that it knows
MAGIC = b"SHRDPIDX"
PREAMBLE = struct.Struct("<8sII")  # magic, the header's bytes, the number of chunks
CELL = np.dtype("<u4")
DIGEST_NBYTES = 32
MAX_CHUNKS = 1 << 22
MAX_HEADER_NBYTES = MIB

Header = dict[str, Any]


def index_nbytes(header_nbytes: int, chunks: int) -> int:
    return PREAMBLE.size + header_nbytes + chunks * COLUMNS * CELL.itemsize + DIGEST_NBYTES


MAX_INDEX_NBYTES = index_nbytes(MAX_HEADER_NBYTES, MAX_CHUNKS)


def measure_index(start: bytes) -> int:
    """Return the size of the index that begins with these bytes."""
    require(len(start) >= PREAMBLE.size, "it is cut short")
    magic, header_nbytes, chunks = PREAMBLE.unpack_from(start)
    require(magic == MAGIC, "it does not start with a shardpress index")
    require(header_nbytes <= MAX_HEADER_NBYTES and chunks <= MAX_CHUNKS, "it declares an impossible size")
    return index_nbytes(header_nbytes, chunks)


def index_bytes(header: Header, chunks: ChunkTable) -> bytes:
    text = untrusted.dump_json(header)
    body = PREAMBLE.pack(MAGIC, len(text), len(chunks)) + text + chunks.columns.astype(CELL).tobytes()
    return body + hashlib.sha256(body).digest()


def known_version(header: dict[str, Any], newest: int) -> int:
    version = untrusted.field(header, "version", int)
    if not 1 <= version <= newest:
        raise UnsupportedError(f"format version {version} is unknown to this release of shardpress")
    if needs := untrusted.list_field(header, "requires", str):
        raise UnsupportedError(f"the feature {needs[0]!r} is required, but unknown to this release of shardpress")
    return version


@dataclass(frozen=True, eq=False)
class Index:
    recipe: Recipe
    head: bytes
    tail: bytes
    chunks: ChunkTable
    subject: dict[str, Any] = field(default_factory=dict)  # what it is the index of
    version: int = INDEX_VERSION  # of the header that it was read from

    @property
    def size(self) -> int:
        return self.chunks.size

    @property
    def stored_size(self) -> int:
        return len(self.head) + self.chunks.stored_size + len(self.tail)

    def to_bytes(self, recipe: dict[str, Any] | None = None) -> bytes:
        """Serialise the index. If `recipe` is given, it is written as the spelling of the index's own."""
        header = {"version": INDEX_VERSION, "requires": [], "subject": self.subject}
        header |= {"recipe": recipe or self.recipe.description, "head": self.head.hex(), "tail": self.tail.hex()}
        return index_bytes(header, self.chunks)

    @classmethod
    def from_bytes(cls, data: bytes, sha256: str | None = None, expand: Callable[[Header], Header] = dict) -> Self:
        """Parse an index. `sha256` is what the manifest says of the whole, which one pass checks with its own.

        `expand` turns a header of a later version into one of version 1.
        """
        hasher = hashlib.sha256(data[:-DIGEST_NBYTES])
        own_digest = hasher.digest()
        hasher.update(data[-DIGEST_NBYTES:])
        require(sha256 in (None, hasher.hexdigest()), "its SHA-256 is not the one in the manifest")
        require(len(data) == measure_index(data), "it is not of the size that it declares")
        require(own_digest == data[-DIGEST_NBYTES:], "its SHA-256 is wrong")
        _, header_nbytes, count = PREAMBLE.unpack_from(data)
        table_start = PREAMBLE.size + header_nbytes
        header = expand(written := untrusted.parse_object(data[PREAMBLE.size : table_start]))
        known_version(header, INDEX_VERSION)

        recipe = _parsed_recipe(json.dumps(untrusted.field(header, "recipe", dict)))
        cells = np.frombuffer(data, CELL, COLUMNS * count, table_start)
        chunks = ChunkTable(cells.astype(np.int64).reshape(COLUMNS, count))
        largest, largest_stored = chunks.columns[:2].max(axis=1, initial=0).tolist()
        require(largest <= recipe.chunk_size and largest_stored <= recipe.max_record_size, "a chunk is too large")
        require(cells[:count].all(), "a chunk is empty")
        subject = untrusted.field(header, "subject", dict)
        return cls(recipe, _hex_field(header, "head"), _hex_field(header, "tail"), chunks, subject, written["version"])


@lru_cache(16)
def _parsed_recipe(text: str) -> Recipe:
    """Indexes share a few recipes, and checking one is a good part of a small call."""
    return Recipe.from_dict(json.loads(text))


def _hex_field(header: dict[str, Any], key: str) -> bytes:
    try:
        return bytes.fromhex(untrusted.field(header, key, str))
    except ValueError:
        raise DamageError(f"{key!r} is not hexadecimal") from None
