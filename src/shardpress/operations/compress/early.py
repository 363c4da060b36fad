"""Compressing the first files while the scan looks for the others.

The records wait in memory. Nothing can be written yet, since the whole scan decides how large the shards are, who may
read them, and whether the job is refused.
"""

import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from shardpress.codecs.batch import starts_of
from shardpress.cuda.device import HOST
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.context import JobContext
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
from shardpress.errors import ShardpressError
from shardpress.operations.compress.options import SMALL_SHARD_SIZE
from shardpress.sizes import MIB
from shardpress.sources.files import SourceReader
from shardpress.sources.table import SourceTable
from shardpress.sources.tensor_files import are_tensor_names

PIECE_NBYTES = SMALL_SHARD_SIZE  # so that default shards are whole pieces
MOST_STORED_NBYTES = 128 * MIB


class Piece(NamedTuple):
    stream: range
    digest: str
    encoded: list[pipeline.Encoded]

    def is_made_of(self, sources: SourceTable) -> bool:
        """Whether the plan has the same sources there. It may not, if the scan's starts were out of order."""
        return sources.within(self.stream).digest == self.digest


class EarlyEncoder:
    def __init__(self, recipe: Recipe | None, skips_tensors: bool, context: JobContext) -> None:
        """With `skips_tensors`, safetensors files are left out, since they get shards of their own."""
        self._skips_tensors = skips_tensors
        self._piece_nbytes = max(PIECE_NBYTES, recipe.chunk_size if recipe else 0)
        self._recipe = recipe if recipe and not self._piece_nbytes % recipe.chunk_size else None
        self._context, self._runs = context, SimpleQueue[SourceTable | None]()
        self._thread = threading.Thread(target=self._run, name="shardpress-early", daemon=True)
        self._room = MOST_STORED_NBYTES
        self.pieces: dict[int, Piece] = {}
        """By their offsets in the stream."""

    def add(self, run: SourceTable) -> None:
        if self._is_wanted():
            self._runs.put(run)
            if not self._thread.ident:
                self._thread.start()

    def close(self) -> None:
        self._recipe = None
        self._runs.put(None)
        if self._thread.ident:
            self._thread.join()

    def _is_wanted(self) -> bool:
        return self._recipe is not None and self._room > 0 and self._context.may_use_cpu()

    def _run(self) -> None:
        with suppress(ShardpressError):  # the job's own task will meet it again
            EXECUTORS.of(HOST).run(self._tasks(), JobContext(self._context.job_id, logs=False))

    def _tasks(self) -> Iterator[Task]:
        sources, start, end = SourceTable.of([]), 0, 0
        while (run := self._runs.get()) is not None:
            sizes = (run := run[(run.sizes > 0) & ~(self._skips_tensors & are_tensor_names(run.names))]).sizes
            sources = SourceTable.concatenated([sources.within(range(start, end)), run.placed(end + starts_of(sizes))])
            end += int(sizes.sum())
            while len(stream := range(start, end)[: self._piece_nbytes]) == self._piece_nbytes:
                if not (self._is_wanted() and (recipe := self._recipe)):
                    return
                yield partial(self._encode, recipe, stream, sources.within(stream))
                start = stream.stop

    def _encode(self, recipe: Recipe, stream: range, sources: SourceTable, lane: Lane) -> None:
        chunks = ChunkTable.covering(len(stream), recipe.chunk_size)
        with SourceReader() as reader:
            parts = pipeline.encode(lane, recipe, chunks, pipeline.Source(sources.filler(reader, stream)))
            encoded = [pipeline.Encoded(table, records.copy()) for table, records in parts]
        self._room -= sum(table.stored_size for table, _ in encoded)
        self._context.notes.devices.add(HOST.label)
        self.pieces[stream.start] = Piece(stream, sources.digest, encoded)
