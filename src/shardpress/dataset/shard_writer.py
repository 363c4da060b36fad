"""Writing one shard, safely beside other attempts at the same work."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from shardpress.cuda.device import HostBytes
from shardpress.dataset import layout
from shardpress.dataset.index import MAX_INDEX_NBYTES, Index
from shardpress.dataset.manifest import committed_generation
from shardpress.dataset.shard_reader import ShardReader, Tick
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

    def write(self, lane: Lane, fill: Callable[[HostBytes], None], tick: Tick) -> Shard:
        """The first attempt to create the index wins, and every attempt returns the winner's shard."""
        name = layout.new_shard_name(self.index_name, self.recipe.container.suffix)
        index = self._write_records(name, lane, fill, tick)
        data = index.to_bytes()
        own = self._describe(index, data)
        self.storage.create_exclusively(self.index_name, data, self.generation)
        winner = self._winner(own, index, lane)
        if winner is None:
            with self.storage.locked():
                # Leftovers of an earlier run that are no longer whole. Another attempt may have mended them.
                winner = self._winner(own, index, lane)
                if winner is None:
                    if committed_generation(self.storage) >= self.generation:  # the index may be that dataset's
                        raise StorageError(f"another job wrote {self.storage.location!r} first")
                    self.storage.replace(self.index_name, data, self.generation)
                    winner = own
        if winner.file != name:
            self.storage.delete(name)
        return winner

    def _write_records(self, name: str, lane: Lane, fill: Callable[[HostBytes], None], tick: Tick) -> Index:
        head, tail = self.recipe.container.head(self.recipe.chunk_size), self.recipe.container.tail()
        tables = []
        with self.storage.create(name) as file:
            file.write(head)
            for records, chunks in lane.encode(self.recipe, len(self.stream), fill):
                file.write(records)
                tables.append(chunks)
                tick(chunks.size, chunks.stored_size)
            file.write(tail)
        return Index(self.recipe, head, tail, ChunkTable.joined(tables), {"shard": name})

    def _winner(self, own: Shard, own_index: Index, lane: Lane) -> Shard | None:
        """The shard that the index names, if it is ours or is whole."""
        try:
            data = self.storage.read(self.index_name, MAX_INDEX_NBYTES)
            if hashlib.sha256(data).hexdigest() == own.index_sha256:
                return own
            index = Index.from_bytes(data)
        except DamageError:
            return None
        other = self._describe(index, data)
        if not layout.SHARD.fullmatch(other.file) or ShardReader(self.storage, other).check(lane):
            return None
        if index.chunks.checksums != own_index.chunks.checksums:
            # It is not ours to replace: another job may be about to commit it.
            raise StorageError(
                "a source changed without its size or times changing, as a mapped file can; "
                f"touch it, or delete {self.storage.path(self.index_name)!r}, and run the job again"
            )
        return other

    def _describe(self, index: Index, data: bytes) -> Shard:
        file, sha256 = str(index.subject.get("shard")), hashlib.sha256(data).hexdigest()
        return Shard(file, self.index_name, sha256, index.size, index.stored_size, self.stream.start)
