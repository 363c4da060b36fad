"""Writing one shard, safely beside other attempts at the same work."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from shardpress.cuda.device import HostBytes
from shardpress.dataset import layout
from shardpress.dataset.index import MAX_INDEX_NBYTES, Index
from shardpress.dataset.manifest import committed_generation
from shardpress.dataset.shard_reader import ShardReader, Tick, no_tick
from shardpress.dataset.shards import Shard
from shardpress.dataset.storage import Storage
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError, StorageError


@dataclass(frozen=True)
class ShardWriter:
    storage: Storage
    generation: int
    recipe: Recipe
    index_name: str
    stream: range

    def finished(self, lane: Lane, tick: Tick) -> Shard | None:
        """The shard of an earlier attempt, if every byte of it is whole."""
        found = self._whole_shard(self._stored_index(), lane, tick)
        return found and found[0]

    def write(self, lane: Lane, fill: Callable[[HostBytes], None], tick: Tick) -> Shard:
        """The first attempt to create the index wins, and every attempt returns the winner's shard."""
        name = layout.new_shard_name(self.index_name, self.recipe.container.suffix)
        index = self._write_records(name, lane, fill, tick)
        data = index.to_bytes()
        self.storage.create_exclusively(self.index_name, data, self.generation)
        winner = self._winner(self._stored_index(), index, data, lane) or self._mend(index, data, lane)
        if winner.file != name:
            self.storage.delete(name)
        return winner

    def _write_records(self, name: str, lane: Lane, fill: Callable[[HostBytes], None], tick: Tick) -> Index:
        head, tail = self.recipe.container.head(self.recipe.chunk_size), self.recipe.container.tail()
        tables = []
        with self.storage.create(name) as write:
            write(head)
            for records, chunks in lane.encode(self.recipe, len(self.stream), fill):
                write(records)
                tables.append(chunks)
                tick(chunks.size, chunks.stored_size)
            write(tail)
        return Index(self.recipe, head, tail, ChunkTable.joined(tables), {"shard": name})

    def _mend(self, own_index: Index, own_data: bytes, lane: Lane) -> Shard:
        """Replace leftovers of an earlier run that are no longer whole, unless another attempt has done so."""
        with self.storage.locked():
            found = self._stored_index()
            if winner := self._winner(found, own_index, own_data, lane):
                return winner
            if committed_generation(self.storage) < self.generation:  # or else the index may be that dataset's
                draft = layout.new_draft_name(self.generation)
                self.storage.replace(draft, own_data, self.generation)
                self.storage.promote(draft, self.index_name, found, MAX_INDEX_NBYTES)
                if winner := self._winner(self._stored_index(), own_index, own_data, lane):
                    return winner
        if committed_generation(self.storage) >= self.generation:
            raise StorageError(f"another job wrote {self.storage.location!r} first")
        raise StorageError(f"{self.storage.path(self.index_name)!r} does not read back as it was written")

    def _winner(self, found: bytes | None, own_index: Index, own_data: bytes, lane: Lane) -> Shard | None:
        """The shard that the index names, if it is ours or is whole."""
        if found == own_data:
            return self._describe(own_index, own_data)
        if not (other := self._whole_shard(found, lane, no_tick)):
            return None
        if other[1].chunks.checksums != own_index.chunks.checksums:
            # It is not ours to replace: another job may be about to commit it.
            raise StorageError(
                "a source changed without its size or times changing, as a mapped file can; "
                f"touch it, or delete {self.storage.path(self.index_name)!r}, and run the job again"
            )
        return other[0]

    def _stored_index(self) -> bytes | None:
        return self.storage.peek(self.index_name, MAX_INDEX_NBYTES)

    def _whole_shard(self, index_data: bytes | None, lane: Lane, tick: Tick) -> tuple[Shard, Index] | None:
        if not index_data:
            return None
        try:
            index = Index.from_bytes(index_data)
        except DamageError:
            return None
        shard = self._describe(index, index_data)
        is_this_work = shard.file.startswith(self.index_name.removesuffix(".idx")) and shard.stream == self.stream
        if not (is_this_work and layout.SHARD.fullmatch(shard.file)):
            return None
        return None if ShardReader(self.storage, shard, index).check(lane, tick) else (shard, index)

    def _describe(self, index: Index, data: bytes) -> Shard:
        file, sha256 = str(index.subject.get("shard")), hashlib.sha256(data).hexdigest()
        return Shard(file, self.index_name, sha256, index.size, index.stored_size, self.stream.start)
