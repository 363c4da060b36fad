"""Shards, and the pages that list them."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardpress.formats.dataset import layout
from shardpress.formats.dataset.index import MAX_INDEX_NBYTES, Index
from shardpress.formats.dataset.storage import Storage
from shardpress.untrusted import count_column, list_field, require


class Shard(NamedTuple):
    file: str
    index_file: str
    index_sha256: str
    size: int
    stored_size: int
    offset: int
    """Where its decoded bytes start in the dataset's stream."""

    @property
    def end(self) -> int:
        return self.offset + self.size

    @property
    def stream(self) -> range:
        return range(self.offset, self.end)

    def read_index(self, storage: Storage) -> Index:
        index = Index.from_bytes(storage.read_whole(self.index_file, MAX_INDEX_NBYTES), self.index_sha256)
        described = (index.subject.get("shard"), index.size, index.stored_size)
        require(described == (self.file, self.size, self.stored_size), "it contradicts the manifest")
        return index


def to_columns(shards: Sequence[Shard]) -> dict[str, Any]:
    keys = ("file", "index_file", "index_sha256", "size", "stored_size")
    return {key: [getattr(shard, key) for shard in shards] for key in keys}


def from_columns(columns: dict[str, Any], numbers: range, stream: range) -> list[Shard]:
    rows = len(numbers)
    files, indexes = list_field(columns, "file", str, rows), list_field(columns, "index_file", str, rows)
    for pattern, names in ((layout.SHARD, files), (layout.INDEX, indexes)):
        for number, name in zip(numbers, names, strict=True):
            match = pattern.fullmatch(name)
            require(match and int(match["number"]) == number, f"{name[:200]!r} is not a name for shard {number}")
    sizes = count_column(columns, "size", rows)
    require(stream.start + sum(sizes) == stream.stop, "its sizes contradict the root")
    digests, stored_sizes = list_field(columns, "index_sha256", str, rows), count_column(columns, "stored_size", rows)
    return list(map(Shard, files, indexes, digests, sizes, stored_sizes, itertools.accumulate([stream.start, *sizes])))
