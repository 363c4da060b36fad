"""Taking the parts of a file through the lanes, and their content out in order."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby

import numpy as np

from shardpress.codecs.registry import get_codec
from shardpress.cuda.device import HOST, HostBytes, address_of
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.context import JobContext
from shardpress.engine.head_start import HeadStart
from shardpress.engine.lane import Lane
from shardpress.engine.passes import Row
from shardpress.engine.pipeline import MAX_BATCH_CHUNKS, STORED, Source
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError, UnsupportedError
from shardpress.formats.single_file.readers.reader import Part, Reader
from shardpress.native.steps import for_each
from shardpress.operations.single_file.streams import Write
from shardpress.sizes import MIB
from shardpress.storage.files import Buffer

TASKS_PER_BATCH = 4
FEWEST_RECORDS = 16  # for which a task grows to a whole batch: a record keeps only one warp busy
STREAM_SHARE = 4  # of a task's size, for bytes that wait for a library
HELD_NBYTES = 4 * MIB  # of what a library has decoded, before it is written


class Decoding:
    def __init__(self, reader: Reader, context: JobContext) -> None:
        self.size = self.streamed_size = 0
        self._context, self._codec, self._parts = context, get_codec(reader.codec), _until_failure(reader.parts())

    def run(self, device: str, write: Write) -> None:
        self._write = write
        start = HeadStart(device, [self._codec.name], self._context)
        self._context.tracker.start(None)
        start.run((partial(self._decode, parts) for parts in self._groups(start)), in_order=True)

    def _groups(self, start: HeadStart) -> Iterator[list[Part]]:
        """Yield the parts of each task. Its records all have one container."""
        parts: list[Part] = []
        container, room = None, 0
        for part in self._parts:
            nbytes = max(part.capacity, len(part.data)) if part.container else STREAM_SHARE * len(part.data)
            batch_nbytes = start.executor.batch_nbytes
            limit = batch_nbytes // (1 if part.container and len(parts) < FEWEST_RECORDS else TASKS_PER_BATCH)
            # A part keeps alive the buffer that it was read into, with whatever was skipped there.
            is_full = parts and (max(room + nbytes, part.at - parts[0].at) > limit or len(parts) == MAX_BATCH_CHUNKS)
            if is_full or (container and part.container not in (None, container)):
                yield parts
                parts, container, room = [], None, 0
            container, room = container or part.container, room + nbytes
            parts.append(part)
        if parts:
            yield parts

    def _decode(self, parts: list[Part], lane: Lane) -> Callable[[], None]:
        """Decode the independent parts, and return the call that finishes all of them in their turn."""
        records = [part for part in parts if part.container]
        contents: list[memoryview | None] = []
        if records and (container := records[0].container):
            chunks = ChunkTable.of_sizes([part.capacity for part in records], [len(part.data) for part in records])
            # The chunk size picks the kernels and their scratch. Few sizes occur, so that batches share their passes.
            largest = max(part.capacity for part in records)
            recipe = Recipe(
                self._codec, container, min(1 << max(largest - 1, 1).bit_length(), container.max_chunk_size)
            )
            source = Source(partial(_gather, records, chunks))
            left = len(records)
            for piece, data, found in pipeline.decode(lane, recipe, chunks, source, checksums=False):
                left -= len(piece)
                content = (data.copy() if left else data).data  # only the last piece stays in the lane
                outcomes = (piece.bounds[0, :-1] - piece.start, found[Row.SIZES], found[Row.STATUSES])
                rows = zip(*(column.tolist() for column in outcomes), strict=True)
                contents += [None if status else content[at : at + size] for at, size, status in rows]
        return partial(self._finish, parts, iter(contents), lane)

    def _finish(self, parts: list[Part], contents: Iterator[memoryview | None], lane: Lane) -> None:
        """Write the parts' content. What came before a damaged part is written first, as a pipe's reader expects."""
        pieces: list[Buffer] = []
        held_nbytes, devices = 0, self._context.notes.devices
        try:
            for part in parts:
                decoded = next(contents) if part.container else None
                for piece in part.finish(part, decoded):
                    pieces.append(piece)
                    devices.add(lane.device.label if piece is decoded else HOST.label)
                    if piece is not decoded and (held_nbytes := held_nbytes + len(piece)) >= HELD_NBYTES:
                        self._deliver(pieces, held_nbytes, lane)
                        held_nbytes, pieces = 0, []
        except (DamageError, UnsupportedError):
            self._deliver(pieces, held_nbytes, lane)
            raise
        self._deliver(pieces, held_nbytes, lane)
        lane.tick(0, sum(len(part.data) for part in parts if not part.container))

    def _deliver(self, pieces: list[Buffer], streamed_nbytes: int, lane: Lane) -> None:
        lane.tick(streamed_nbytes, 0)
        self._write(pieces)
        self.size += sum(map(len, pieces))
        self.streamed_size += streamed_nbytes


def _gather(records: list[Part], chunks: ChunkTable, offset: int, buffer: HostBytes) -> None:
    """Fill the buffer with the records from that offset. It does so without the GIL, which the reader needs."""
    bounds = chunks.bounds[STORED]
    rows, sources = slice(bisect_left(bounds.data, offset), bisect_left(bounds.data, offset + buffer.size)), []
    for _, group in groupby(records[rows], lambda part: id(part.data.obj)):  # by the cursor's buffers
        parts = list(group)
        origin = address_of(np.frombuffer(parts[0].data, np.uint8)) - parts[0].at
        sources += [origin + part.at for part in parts]
    targets = bounds[rows] + (address_of(buffer) - offset)
    for_each("copy_chunk", len(sources), targets, np.array(sources, np.int64), chunks.columns[STORED, rows])


def _until_failure(parts: Iterator[Part]) -> Iterator[Part]:
    """Turn a failure into a last part. It waits for its turn, since it may only follow from earlier damage."""
    try:
        yield from parts
    except (DamageError, UnsupportedError) as error:
        failure = error

        def fail(part: Part, decoded: memoryview | None) -> Iterable[Buffer]:
            raise failure

        yield Part(0, memoryview(b""), fail)
