"""Writing one shard, safely beside other attempts at the same work."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from shardpress.engine import pipeline
from shardpress.engine.auto import Auto
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.lane import Lane
from shardpress.engine.pipeline import Encoded, Source
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError, StorageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.manifest import read_root
from shardpress.formats.dataset.shard_reader import ShardReader
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.index import MAX_INDEX_NBYTES, Index
from shardpress.native.steps import Numbers


class Written(NamedTuple):
    shard: Shard
    recipe: Recipe
    was_kept: bool = False
    """Whether an earlier run or attempt had finished it."""
    damaged: tuple[range, ...] = ()
    """The streams of the dataset's shards in which its task met damage, as it read them for a base."""


@dataclass(frozen=True)
class ShardWriter:
    storage: Storage
    batch: str
    recipe: Recipe | Auto
    index_name: str
    stream: range
    sizes: Numbers | None = None
    """Those of its chunks, if they are tiles. Otherwise each is full, but for the last."""

    def earlier(self) -> Written | None:
        """Find the shard of an earlier attempt, which has yet to be checked."""
        found = self._listed_shard(self._stored_index())
        return Written(found[0], found[1].recipe, was_kept=True) if found else None

    def adopted(self, written: Written) -> Written:
        """Make another attempt's files as private as this job's own."""
        for name in (written.shard.file, written.shard.index_file):
            self.storage.narrow(name)
        return written

    def beside(self, other: Shard) -> "ShardWriter":
        """Return a writer under a new name, for sources whose bytes differ from that shard's. All attempts agree."""
        return replace(self, index_name=layout.with_work(self.index_name, other.index_sha256))

    def write(
        self,
        lane: Lane,
        source: Source,
        before_reading: Callable[[], None] = lambda: None,
        begun: Sequence[Encoded] = (),
    ) -> Written:
        """Write the shard. The first attempt to create the index wins, and every attempt returns the winner's.

        `before_reading` is called once, when the source is about to be read from start to end.
        `begun` is the first chunks, if they are encoded already.
        """
        recipe, nbytes = self.recipe, len(self.stream)
        if is_held := isinstance(recipe, Auto) and pipeline.can_hold(lane, source, nbytes):
            before_reading()
            source = pipeline.hold(lane, source, nbytes)  # or else choosing would read half of it again
        recipe = recipe.choose(lane, nbytes, source) if isinstance(recipe, Auto) else recipe
        name = layout.new_shard_name(self.index_name, recipe.suffix)
        if not is_held:
            before_reading()
        index = self._write_records(name, recipe, lane, source, begun)
        data = index.to_bytes()
        self.storage.create_exclusively(self.index_name, data, self.batch)
        winner = self._winner(self._stored_index(), index, data, lane) or self._repair(index, data, lane)
        if winner.shard.file != name:
            self.storage.delete(name)
        return winner

    def _write_records(self, name: str, recipe: Recipe, lane: Lane, source: Source, begun: Sequence[Encoded]) -> Index:
        own = self.sizes
        sizes = ChunkTable.covering(len(self.stream), recipe.chunk_size) if own is None else ChunkTable.of_sizes(own)
        if begun:
            done = ChunkTable.joined([chunks for chunks, _ in begun])
            lane.tick(done.size, done.stored_size)
            sizes = sizes[range(len(done), len(sizes))]
        return _write_records(self.storage, name, recipe, chain(begun, pipeline.encode(lane, recipe, sizes, source)))

    def _repair(self, own_index: Index, own_data: bytes, lane: Lane) -> Written:
        """Replace leftovers of an earlier run that are no longer whole, unless another attempt has done so."""
        with self.storage.filesystem.locked():
            found = self._stored_index()
            if winner := self._winner(found, own_index, own_data, lane):
                return winner
            if not self._is_closed():  # or else the index may be the dataset's
                draft = layout.new_draft_name(self.batch)
                self.storage.replace(draft, own_data, self.batch)
                self.storage.promote(draft, self.index_name, found, MAX_INDEX_NBYTES, self.batch)
                if winner := self._winner(self._stored_index(), own_index, own_data, lane):
                    return winner
        if self._is_closed():
            raise StorageError(f"another job wrote {self.storage.location!r} first")
        raise StorageError(f"{self.storage.shown(self.index_name)!r} does not read back as it was written")

    def _is_closed(self) -> bool:
        root = read_root(self.storage)
        return root is not None and self.batch in root.closed

    def _winner(self, found: bytes | None, own_index: Index, own_data: bytes, lane: Lane) -> Written | None:
        """Return the shard that the index names, if it is ours or is whole."""
        if found == own_data:
            return Written(self._describe(own_index, own_data), own_index.recipe)
        with lane.uncounted():
            if not (other := self._listed_shard(found)) or ShardReader(self.storage, *other).check(lane):
                return None
        shard, index = other
        if _had_other_input(index, own_index):
            # It is not ours to replace: another job may be about to commit it.
            raise StorageError(
                "a source changed without its size or times changing, as a mapped file can; run it again"
            )
        return self.adopted(Written(shard, index.recipe))

    def _stored_index(self) -> bytes | None:
        return self.storage.peek(self.index_name, MAX_INDEX_NBYTES)

    def _listed_shard(self, index_data: bytes | None) -> tuple[Shard, Index] | None:
        if not index_data:
            return None
        try:
            index = Index.from_bytes(index_data)
        except DamageError:
            return None
        shard = self._describe(index, index_data)
        is_this_work = shard.file.startswith(self.index_name.removesuffix(".idx")) and shard.stream == self.stream
        return (shard, index) if is_this_work and layout.SHARD.fullmatch(shard.file) else None

    def _describe(self, index: Index, data: bytes) -> Shard:
        return _describe(self.index_name, index, data, self.stream.start)


def write_alone(storage: Storage, index_name: str, recipe: Recipe, records: Iterable[Encoded]) -> Shard:
    """Write a shard of any size, under a name that no other attempt uses. It has no offset yet."""
    index = _write_records(storage, layout.new_shard_name(index_name, recipe.suffix), recipe, records)
    storage.create(index_name, data := index.to_bytes())
    return _describe(index_name, index, data, 0)


def _write_records(storage: Storage, name: str, recipe: Recipe, records: Iterable[Encoded]) -> Index:
    head, tail, tables = recipe.container.head(recipe.chunk_size), recipe.container.tail(), []
    with storage.filesystem.create(storage.path_of(name)) as write:
        write(head)
        for chunks, data in records:
            write(data)
            tables.append(chunks)
        write(tail)
    return Index(recipe, head, tail, ChunkTable.joined(tables), {"shard": name})


def _describe(index_name: str, index: Index, data: bytes, offset: int) -> Shard:
    file, sha256 = str(index.subject.get("shard")), hashlib.sha256(data).hexdigest()
    return Shard(file, index_name, sha256, index.size, index.stored_size, offset)


def _had_other_input(a: Index, b: Index) -> bool:
    """Tell whether two shards were made of different bytes. Lossy codecs and unequal chunks cannot be compared."""
    is_comparable = a.recipe.chunk_size == b.recipe.chunk_size and not (a.recipe.codec.lossy or b.recipe.codec.lossy)
    return is_comparable and a.chunks.checksums != b.chunks.checksums
