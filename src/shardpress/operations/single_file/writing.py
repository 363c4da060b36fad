"""Compressing into a single file."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from shardpress.codecs.containers.one_stream import OneMember
from shardpress.cuda.device import FillAt
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.head_start import HeadStart
from shardpress.engine.lane import Lane
from shardpress.engine.pipeline import Encoded, Source
from shardpress.engine.recipe import Recipe
from shardpress.errors import StorageError
from shardpress.formats.single_file.framing import Framing, framing_for
from shardpress.jobs.reports import CompressReport
from shardpress.latch import WAKE_SECONDS, Latch
from shardpress.operations.single_file.decoding import TASKS_PER_BATCH
from shardpress.operations.single_file.outputs import open_output, privacy_check
from shardpress.operations.single_file.streams import Write
from shardpress.sources.inputs import open_input
from shardpress.sources.places import Place, holds_stored_file, name_of
from shardpress.sources.producer import Command
from shardpress.storage.files import Buffer


def compress_file(
    source: Place | Command, dest: Place, recipe: Recipe, overwrite: bool, device: str, context: JobContext
) -> CompressReport:
    with open_input(source, context.tracker) as content:
        privacy = privacy_check(dest, content)
        with open_output(dest, content, context, overwrite=overwrite, is_compressed=True) as write:
            writer = _Writer(framing_for(recipe, content), recipe, write, context)
            writer.run(device)
            if emptiness := content.emptiness():
                if holds_stored_file(dest):
                    raise StorageError(f"{emptiness}, so the file was not replaced")
                context.warn(emptiness)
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
        **context.summary(),
    )


class _Writer:
    def __init__(self, framing: Framing, recipe: Recipe, write: Write, context: JobContext) -> None:
        self.size = self.stored_size = 0
        self._framing, self._recipe, self._write, self._context = framing, recipe, write, context

    def run(self, device: str) -> None:
        start = HeadStart(device, [self._recipe.codec.name], self._context)
        self._context.tracker.start(self._framing.content.size)
        start.run(self._tasks(start), in_order=True)
        self._context.notes.devices |= set() if self.size else {start.executor.device.label}
        self._store(*self._framing.tail())

    def _tasks(self, start: HeadStart) -> Iterator[Task]:
        """Yield a task for each part of the content.

        On a GPU a task is smaller than a batch: one core writes the file, so pinning more memory gains nothing.
        But the long chunks of a gzip member get only a thread block each, and it takes hundreds to fill a GPU.
        """
        earlier = None
        while True:
            executor, recipe = start.executor, self._recipe
            is_small = executor.device.runs_kernels and not isinstance(recipe.container, OneMember)
            nbytes = executor.batch_nbytes // (TASKS_PER_BATCH if is_small else 1)
            chunks = pipeline.chunks_in(nbytes, recipe, executor.device)
            claimed = self._framing.content.claim(chunks * recipe.chunk_size)
            if not earlier:
                if claimed[0] < chunks * recipe.chunk_size:  # so a short pipe has a size too
                    self._framing.size = claimed[0]
                self._store(self._framing.head())
            if not claimed[0]:
                return
            yield partial(self._encode, *claimed, earlier, earlier := Latch())

    def _encode(
        self, nbytes: int, fill_at: FillAt, earlier: Latch | None, own: Latch, lane: Lane
    ) -> Callable[[], None]:
        self._context.notes.devices.add(lane.device.label)
        sizes, source = ChunkTable.covering(nbytes, self._recipe.chunk_size), Source(fill_at)
        if watch := self._framing.watch:
            fill_at(0, content := lane.pinned("content", nbytes)[:nbytes])
            source = Source.of(content, lane.device)
            # The tasks take turns at this apart from those at the file, so that one hashes while another writes.
            while earlier and not earlier.wait(WAKE_SECONDS):
                self._context.raise_if_stopped()
            if not own.is_set():  # by an earlier attempt
                watch(content.data)
                own.set()
        pieces = pipeline.encode(lane, self._recipe, sizes, source, checksums=self._framing.wants_checksums)
        return partial(self._deliver, chain([next(pieces)], pieces))

    def _deliver(self, pieces: Iterator[Encoded]) -> None:
        for chunks, records in pieces:
            self._framing.add(chunks)
            self._store(records.data)
            self.size += chunks.size

    def _store(self, *buffers: Buffer) -> None:
        self._write(buffers)
        self.stored_size += sum(map(len, buffers))
