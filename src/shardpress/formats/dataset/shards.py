"""Shards, and the pages that list them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.batch import split_sizes, starts_of
from shardpress.engine.recipe import Recipe
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.bases import are_extents, base_from, spans_under
from shardpress.formats.dataset.entries import HOLE
from shardpress.formats.dataset.pages.page import Node
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.index import MAX_INDEX_NBYTES, Index
from shardpress.formats.ranges import Ranges
from shardpress.untrusted import MAX_INT64, count_column, dump_json, list_field, require

COLUMNS = ("file", "index_file", "index_sha256", "size", "stored_size", "offset", "erased")
DELTA_COLUMNS = ("base", "history")


class Shard(NamedTuple):
    file: str
    index_file: str
    index_sha256: str
    size: int
    stored_size: int
    offset: int
    """Where its decoded bytes start in the dataset's stream."""
    erased: tuple[int, ...] = ()
    """The bounds, from its start, of the ranges that were rewritten as zeros once no entry used them."""
    base: tuple[int, ...] = ()
    """If it is a delta: the size and the offset of each part of what it is coded against, or -1 for zeros."""
    history: tuple[int, ...] = ()
    """How many deltas against that base there have been, and their total size in millionths of one's decoded size."""

    @property
    def end(self) -> int:
        return self.offset + self.size

    @property
    def stream(self) -> range:
        return range(self.offset, self.end)

    @property
    def erased_ranges(self) -> Ranges:
        return Ranges(np.array(self.erased, np.int64) + self.offset)

    @property
    def base_ranges(self) -> Ranges:
        return Ranges.of(spans_under(base_from(self.base)))

    def omitted_chunks(self, recipe: Recipe) -> NDArray[np.bool_]:
        """Tell which of its chunks need no record, being erased whole."""
        sizes = split_sizes(self.size, recipe.chunk_size)
        are_erased = self.erased_ranges.nbytes_in(self.offset + starts_of(sizes), sizes) == sizes
        return np.asarray(are_erased & recipe.container.omits_erased_chunks)

    def read_index(self, storage: Storage) -> Index:
        index = Index.from_bytes(storage.read_whole(self.index_file, MAX_INDEX_NBYTES), self.index_sha256)
        described = (index.subject.get("shard"), index.size, index.stored_size)
        is_of_its_kind = index.recipe.codec._needs_base == bool(self.base)
        require(described == (self.file, self.size, self.stored_size) and is_of_its_kind, "it contradicts the manifest")
        return index


def held_by(shards: Sequence[Shard]) -> Ranges:
    """Return the ranges of the stream that the shards still hold."""
    erased = Ranges.union(*(shard.erased_ranges for shard in shards if shard.erased))
    return Ranges.of(shard.stream for shard in shards) - erased


def dependent_on(ranges: Ranges, shards: Iterable[Shard]) -> Ranges:
    """Return the ranges of the stream that are coded against those."""
    found = []
    for shard in (own for own in shards if own.base) if ranges else ():
        sizes, offsets = np.array(shard.base, np.int64).reshape(-1, 2).T
        starts, nbytes = shard.offset + starts_of(sizes), ranges.nbytes_in(offsets, sizes) * (offsets != HOLE)
        found.append(Ranges.covering(starts[nbytes == sizes], (starts + sizes)[nbytes == sizes]))
        for start, size, offset in np.stack([starts, sizes, offsets], 1)[(nbytes > 0) & (nbytes < sizes)].tolist():
            own = range(offset, offset + size)
            found.append(Ranges((Ranges.of([own]) - ranges.gaps_in(own)).bounds + (start - offset)))
    return Ranges.union(*found)


def with_deltas(lost: Ranges, shards: Iterable[Shard]) -> Ranges:
    """Add the deltas against lost ranges. Their chunks are lost whole, so their shards count as lost too."""
    return Ranges.union(lost, Ranges.of(shard.stream for shard in shards if dependent_on(lost, [shard])))


def with_nbytes_in(shards: Sequence[Shard], ranges: Ranges) -> Iterator[tuple[Shard, int]]:
    offsets, sizes = np.array([(shard.offset, shard.size) for shard in shards], np.int64).reshape(-1, 2).T
    return zip(shards, ranges.nbytes_in(offsets, sizes).tolist(), strict=True)


def files_of(shards: Iterable[Shard]) -> set[str]:
    return {name for shard in shards for name in (shard.file, shard.index_file)}


def dump(shards: Sequence[Shard]) -> tuple[bytes, int]:
    keys = COLUMNS + DELTA_COLUMNS * any(shard.base for shard in shards)
    return dump_json(dict(zip(keys, zip(*shards, strict=True), strict=False))), shards[0].offset


def parse(node: Node, end: int, columns: dict[str, Any]) -> list[Shard]:
    rows = node.page.rows
    files, indexes = list_field(columns, "file", str, rows), list_field(columns, "index_file", str, rows)
    for pattern, names in ((layout.SHARD, files), (layout.INDEX, indexes)):
        for name in names:
            require(pattern.fullmatch(name), f"{name[:200]!r} is not a name for a shard")
    require(len(set(files)) == rows, "it lists a shard twice")
    digests = list_field(columns, "index_sha256", str, rows)
    sizes, stored_sizes = count_column(columns, "size", rows), count_column(columns, "stored_size", rows)
    if node.page.is_of_version_1:
        offsets, erased = list(itertools.accumulate([node.page.start, *sizes[:-1]])), [()] * rows
    else:
        offsets = count_column(columns, "offset", rows)
        erased = list(map(_parse_erased, list_field(columns, "erased", list, rows), sizes))  # type: ignore[arg-type]
    shards = list(map(Shard, files, indexes, digests, sizes, stored_sizes, offsets, erased))
    if "base" in columns:
        shards = list(map(_with_base, shards, *(list_field(columns, key, list, rows) for key in DELTA_COLUMNS)))
    ends, starts = [node.page.start, *(shard.end for shard in shards)], [*offsets, min(node.stop or end, end)]
    require(all(end <= start for end, start in zip(ends, starts, strict=True)), "its shards contradict the root")
    return shards


def _with_base(shard: Shard, base: list[Any], history: list[Any]) -> Shard:
    if not base:
        return shard
    is_history = len(history) == 2 and all(type(number) is int and 0 <= number <= MAX_INT64 for number in history)
    require(are_extents(base, shard.size, shard.offset) and is_history, "a shard's base is not valid")
    return shard._replace(base=tuple(base), history=tuple(history))


def _parse_erased(bounds: list[Any], size: int) -> tuple[int, ...]:
    if not bounds:
        return ()
    is_valid = set(map(type, bounds)) <= {int} and all(a < b for a, b in itertools.pairwise([-1, *bounds, size + 1]))
    require(is_valid and not len(bounds) % 2, "a shard's erased ranges are not valid")
    return tuple(bounds)
