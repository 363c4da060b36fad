"""Taking the parts of a file through the lanes, and their content out in order."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from functools import partial
from itertools import chain, groupby, islice

import numpy as np

from shardpress.codecs.registry import get_codec
from shardpress.cuda.device import HOST, Device, HostBytes, address_of
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.head_start import HeadStart
from shardpress.engine.lane import Lane
from shardpress.engine.passes import Row
from shardpress.engine.pipeline import MAX_BATCH_CHUNKS, STORED, Source
from shardpress.engine.recipe import Recipe
from shardpress.engine.steps import Content
from shardpress.errors import DamageError, UnsupportedError
from shardpress.formats.single_file.readers.reader import Part, Reader
from shardpress.formats.single_file.streams.stream import Stream
from shardpress.native.steps import for_each
from shardpress.operations.single_file.drafts import Draft
from shardpress.operations.single_file.streams import Write
from shardpress.retry import heard_by
from shardpress.sizes import MIB
from shardpress.storage.files import Buffer
from shardpress.threads import made_ahead, one_behind

TASKS_PER_BATCH = 4
FEWEST_RECORDS = 16  # for which a task grows to a whole batch: a record keeps only one warp busy
STREAM_SHARE = 4  # of a task's size, for bytes that wait for a library
HELD_NBYTES = 4 * MIB  # of what a library has decoded, before it is written
TASKS_AHEAD = 2  # that a library decodes in a thread of its own, which keeps its window in one core's cache


class Decoding:
    """One pass over a file. `devices` gets the labels of those that decode some of it.

    With `shares_lane`, the caller may use the lane's pipeline between two pieces of the content.
    """

    def __init__(self, reader: Reader, devices: set[str], *, shares_lane: bool = False) -> None:
        self.size = self.streamed_size = 0
        self._devices, self._codec, self._parts = devices, get_codec(reader.codec), _until_failure(reader.parts())
        self._reader, self._shares_lane = reader, shares_lane
        self._stream: Stream | None = None

    def run(self, device: str, write: Write | None, context: JobContext) -> None:
        """Decode it with all lanes. Without `write`, the content is only checked."""

        def decode(parts: list[Part], lane: Lane) -> Callable[[], None]:
            return partial(deliver, self._finish(parts, self._decode(parts, lane), lane))

        def decode_stream(lane: Lane) -> Callable[[], None]:
            return partial(write_stream, lane, write) if write else partial(check_stream, lane)

        def check_stream(lane: Lane) -> None:
            lane.enlarge()  # not for writing, which is far slower than short steps are; those pin less memory
            deque(self._decode_stream(lane, lane.device), maxlen=0)

        def write_stream(lane: Lane, write: Write) -> None:
            with closing(self._decode_stream(lane, HOST)) as content, one_behind(write) as begin:
                for piece in content:
                    begin([piece])

        def deliver(content: Generator[list[Buffer], None, None]) -> None:
            with closing(content):
                for pieces in content:
                    if write:
                        write(pieces)

        def while_decoded(groups: Iterator[list[Part]], ahead: list[list[Part]]) -> Iterator[Task]:
            while ahead and _has_decoded(ahead[0]):
                yield partial(decode, ahead.pop())
                ahead += islice(groups, 1)

        # Once glibc has freed a block this large, it stops giving back the pages of each piece that a library makes.
        np.empty(HELD_NBYTES, np.uint8)
        self._reader.is_only_checked = not write
        start = HeadStart(device, [self._codec.name], context)
        context.tracker.start(None, self._reader.stored_size)
        while True:
            groups = self._groups(
                lambda: start.executor.batch_nbytes, partial(start.wants_gpu_for, self._reader.lasts_over)
            )
            with heard_by(context):
                ahead = list(islice(groups, 1))
            if ahead and _has_decoded(ahead[0]):
                with closing(made_ahead(while_decoded(groups, ahead), TASKS_AHEAD)) as tasks:
                    start.run(tasks, most=1, in_order=True)
                start.renew()
            if ahead:  # one run takes all the rest, since the lanes drain and free their memory at the end of each
                start.run((partial(decode, parts) for parts in chain(ahead, groups)), in_order=True)
            if not self._stream:
                return
            with write.expecting(self._stream.least_size()) if isinstance(write, Draft) else nullcontext():
                executor = start.wait_for_gpu()
            executor.run([decode_stream], context, in_order=True)

    def in_lane(self, lane: Lane, to: Device, *, least_stream_seconds: float = 0) -> Content:
        """Decode it with one lane, as the content is asked for. Only that of streams comes at the place `to`."""

        def takes_stream() -> bool:
            return lane.device.runs_kernels and (
                not least_stream_seconds or self._reader.lasts_over(least_stream_seconds)
            )

        while True:
            for parts in self._groups(lambda: lane.batch_nbytes, takes_stream):
                for pieces in self._finish(parts, self._decode(parts, lane), lane):
                    yield from (memoryview(piece) for piece in pieces if piece)
            if not self._stream:
                return
            with closing(self._decode_stream(lane, to)) as content:
                yield from filter(len, content)

    def close(self) -> None:
        """Stop the threads of a library that has not come to the end."""
        self._parts.close()

    def _groups(self, batch_nbytes: Callable[[], int], takes_stream: Callable[[], bool]) -> Iterator[list[Part]]:
        """Yield the parts of each task, up to a stream that is taken. A task's records all have one container."""
        parts: list[Part] = []
        container, room = None, 0
        for part in self._parts:
            if isinstance(part, Stream):
                if not takes_stream():
                    continue
                self._stream = part
                break
            nbytes = max(part.capacity, len(part.data) * (1 if part.container else STREAM_SHARE))
            limit = batch_nbytes() // (1 if part.container and len(parts) < FEWEST_RECORDS else TASKS_PER_BATCH)
            limit = HELD_NBYTES if part.is_decoded else limit
            # A part keeps alive the buffer that it was read into, with whatever was skipped there.
            is_full = parts and (max(room + nbytes, part.at - parts[0].at) > limit or len(parts) == MAX_BATCH_CHUNKS)
            if is_full or (container and part.container not in (None, container)):
                yield parts
                parts, container, room = [], None, 0
            container, room = container or part.container, room + nbytes
            parts.append(part)
        if parts:
            yield parts

    def _decode_stream(self, lane: Lane, to: Device) -> Content:
        stream, self._stream = self._stream, None
        if not (stream and lane.device.runs_kernels):
            return
        for piece in stream.decode(lane, to):
            self.size += len(piece)
            self._devices.add(lane.device.label)
            yield piece

    def _decode(self, parts: list[Part], lane: Lane) -> Iterator[memoryview | None]:
        """Decode the independent parts. Those that are damaged have no content."""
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
                # Only the last piece stays in the lane.
                content = (data.copy() if left or self._shares_lane else data).data
                outcomes = (piece.bounds[0, :-1] - piece.start, found[Row.SIZES], found[Row.STATUSES])
                rows = zip(*(column.tolist() for column in outcomes), strict=True)
                contents += [None if status else content[at : at + size] for at, size, status in rows]
        return iter(contents)

    def _finish(
        self, parts: list[Part], contents: Iterator[memoryview | None], lane: Lane
    ) -> Generator[list[Buffer], None, None]:
        """Yield the parts' content. What came before a damaged part comes first, as a pipe's reader expects."""
        pieces: list[Buffer] = []
        held_nbytes = 0
        try:
            for part in parts:
                decoded = next(contents) if part.container else None
                for piece in part.finish(part, decoded):
                    pieces.append(piece)
                    self._devices.add(lane.device.label if piece is decoded else HOST.label)
                    if piece is not decoded and (held_nbytes := held_nbytes + len(piece)) >= HELD_NBYTES:
                        yield self._counted(pieces, held_nbytes, lane)
                        held_nbytes, pieces = 0, []
        except (DamageError, UnsupportedError):
            yield self._counted(pieces, held_nbytes, lane)
            raise
        yield self._counted(pieces, held_nbytes, lane)
        lane.tick(0, sum(len(part.data) + part.unseen_nbytes for part in parts if not part.container))

    def _counted(self, pieces: list[Buffer], streamed_nbytes: int, lane: Lane) -> list[Buffer]:
        lane.tick(streamed_nbytes, 0)
        self.size += sum(map(len, pieces))
        self.streamed_size += streamed_nbytes
        return pieces


def _has_decoded(parts: list[Part]) -> bool:
    return any(part.is_decoded for part in parts)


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


def _until_failure(parts: Iterator[Part | Stream]) -> Generator[Part | Stream, None, None]:
    """Turn a failure into a last part. It waits for its turn, since it may only follow from earlier damage."""
    try:
        yield from parts
    except (DamageError, UnsupportedError) as error:
        failure = error

        def fail(part: Part, decoded: memoryview | None) -> Iterable[Buffer]:
            raise failure

        yield Part(0, memoryview(b""), fail)
