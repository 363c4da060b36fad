"""Compressing into a single file."""

from functools import partial

from shardpress.coordinator.effort import Effort
from shardpress.coordinator.producer import Command
from shardpress.coordinator.progress import DONE, STORED
from shardpress.coordinator.reports import CompressReport
from shardpress.engine.engine import PROCESS_ENGINES
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
from shardpress.errors import StorageError
from shardpress.single_file.envelopes import Envelope, envelope_for
from shardpress.single_file.in_order import Step, run_in_order, step_nbytes
from shardpress.single_file.inputs import Fill, open_input
from shardpress.single_file.outputs import open_output, privacy_check
from shardpress.single_file.places import Place, holds_stored_file, name_of
from shardpress.single_file.streams import Buffer, Write


def compress_file(
    source: Place | Command, dest: Place, recipe: Recipe, overwrite: bool, device: str, effort: Effort
) -> CompressReport:
    with open_input(source, effort.tracker) as content:
        privacy = privacy_check(dest, content)
        with open_output(dest, content, effort, overwrite=overwrite, is_compressed=True) as write:
            writer = _Writer(envelope_for(recipe, content), recipe, write, effort)
            writer.run(device)
            if emptiness := content.emptiness():
                if holds_stored_file(dest):
                    raise StorageError(f"{emptiness}, so the file was not replaced")
                effort.warn(emptiness)
    return CompressReport(
        dataset=name_of(dest),
        format="file",
        entries=1,
        size=writer.size,
        codec=recipe.codec.name,
        shards=0,
        stored_size=writer.stored_size,
        ratio=writer.size / writer.stored_size,
        **privacy(),
        **effort.summary(),
    )


class _Writer:
    def __init__(self, envelope: Envelope, recipe: Recipe, write: Write, effort: Effort) -> None:
        self.size = self.stored_size = 0
        self._envelope, self._recipe, self._write, self._effort = envelope, recipe, write, effort

    def run(self, device: str) -> None:
        effort = self._effort
        engine = effort.persist(partial(PROCESS_ENGINES.get, device))
        effort.note_engine(engine.device.label, engine.warning)
        effort.tracker.start(self._envelope.content.size)
        self._store(self._envelope.head())
        run_in_order(self._next_step, engine, effort)
        self._store(*self._envelope.tail())

    def _next_step(self, lane: Lane) -> Step | None:
        chunks = lane.chunks_in(step_nbytes(lane), self._recipe)
        nbytes, fill = self._envelope.content.claim(chunks * self._recipe.chunk_size)
        return self._encode(lane, nbytes, fill) if nbytes else None

    def _encode(self, lane: Lane, nbytes: int, fill: Fill) -> Step:
        [(records, chunks)] = lane.encode(self._recipe, nbytes, fill)
        yield
        self._envelope.add(chunks)
        self._store(records.data)
        self.size += nbytes
        self._effort.tracker.add({DONE: nbytes, STORED: records.size})

    def _store(self, *buffers: Buffer) -> None:
        self._write(buffers)
        self.stored_size += sum(map(len, buffers))
