"""Compressing into a single file."""

from functools import partial

from shardpress.codecs.containers.zstd_frames import ZstdFrames
from shardpress.coordinator.effort import Effort
from shardpress.coordinator.progress import DONE, STORED
from shardpress.coordinator.reports import CompressReport
from shardpress.engine.engine import PROCESS_ENGINES
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
from shardpress.errors import StorageError
from shardpress.single_file.in_order import Step, run_in_order, step_nbytes
from shardpress.single_file.inputs import Fill, Input, open_input
from shardpress.single_file.outputs import Buffer, Write, open_output
from shardpress.single_file.places import STANDARD_STREAM, Place, holds_stored_file, name_of
from shardpress.single_file.seek_table import ANNOUNCEMENT, SeekTable, check_room_for


def compress_file(
    source: Place, dest: Place, recipe: Recipe, overwrite: bool, device: str, effort: Effort
) -> CompressReport:
    with (
        open_input(source, effort.tracker) as content,
        open_output(dest, content, effort, overwrite=overwrite, is_compressed=True) as write,
    ):
        writer = _Writer(content, recipe, write, effort)
        writer.run(device)
        if source == STANDARD_STREAM and not writer.size:  # what a producer that failed leaves behind
            if holds_stored_file(dest):
                raise StorageError("standard input was empty, so the file was not replaced")
            effort.warn("standard input was empty")
    return CompressReport(
        dataset=name_of(dest),
        format="file",
        entries=1,
        size=writer.size,
        codec=recipe.codec.name,
        shards=0,
        stored_size=writer.stored_size,
        ratio=writer.size / writer.stored_size,
        **effort.summary(),
    )


class _Writer:
    def __init__(self, content: Input, recipe: Recipe, write: Write, effort: Effort) -> None:
        self.size = self.stored_size = 0
        self._content, self._recipe, self._write, self._effort = content, recipe, write, effort
        self._table = SeekTable() if isinstance(recipe.container, ZstdFrames) else None
        if self._table and content.size:
            check_room_for(-(-content.size // recipe.chunk_size))

    def run(self, device: str) -> None:
        container, effort = self._recipe.container, self._effort
        engine = effort.persist(partial(PROCESS_ENGINES.get, device))
        effort.note_engine(engine.device.label, engine.warning)
        effort.tracker.start(self._content.size)
        self._store(ANNOUNCEMENT if self._table else container.head(self._recipe.chunk_size))
        run_in_order(self._next_step, engine, effort)
        self._store(*(self._table.to_buffers() if self._table else [container.tail()]))

    def _next_step(self, lane: Lane) -> Step | None:
        nbytes, fill = self._content.claim(lane.chunks_in(step_nbytes(lane), self._recipe) * self._recipe.chunk_size)
        return self._encode(lane, nbytes, fill) if nbytes else None

    def _encode(self, lane: Lane, nbytes: int, fill: Fill) -> Step:
        [(records, chunks)] = lane.encode(self._recipe, nbytes, fill)
        yield
        if self._table:
            self._table.add(chunks.columns[1], chunks.columns[0])
        self._store(records.data)
        self.size += nbytes
        self._effort.tracker.add({DONE: nbytes, STORED: records.size})

    def _store(self, *buffers: Buffer) -> None:
        self._write(buffers)
        self.stored_size += sum(map(len, buffers))
