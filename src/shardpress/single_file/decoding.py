"""Taking the parts of a file through the lanes, and their content out in order."""

from collections.abc import Iterable, Iterator

from shardpress.codecs.registry import get_codec
from shardpress.coordinator.effort import Effort
from shardpress.coordinator.progress import DONE, STORED
from shardpress.cuda.device import HOST
from shardpress.engine.engine import Engine
from shardpress.engine.lane import MAX_BATCH_CHUNKS, Lane
from shardpress.engine.records import decode_records
from shardpress.errors import DamageError, UnsupportedError
from shardpress.single_file.in_order import Step, run_in_order, step_nbytes
from shardpress.single_file.readers.reader import Part, Reader
from shardpress.single_file.streams import Buffer, Write
from shardpress.sizes import MIB

FEWEST_RECORDS = 16  # for which a step grows to a whole batch: a record keeps only one warp busy
STREAM_SHARE = 4  # of a step's size, for bytes that wait for a library
HELD_NBYTES = 4 * MIB  # of what a library has decoded, before it is written


class Decoding:
    def __init__(self, reader: Reader, effort: Effort) -> None:
        self.size = self.streamed_size = 0
        self._reader, self._effort = reader, effort
        self._codec, self._parts = get_codec(reader.codec), _until_failure(reader.parts())
        self._upcoming: Part | None = None

    def run(self, engine: Engine, write: Write) -> None:
        if engine.warning:
            self._effort.warn(engine.warning)
        self._write = write
        run_in_order(self._next_step, engine, self._effort)
        self._reader.finish()

    def _next_step(self, lane: Lane) -> Step | None:
        parts: list[Part] = []
        container, room = None, 0
        while len(parts) < MAX_BATCH_CHUNKS and (part := self._upcoming or next(self._parts, None)):
            self._upcoming = part
            room += max(part.capacity, len(part.data)) if part.container else STREAM_SHARE * len(part.data)
            limit = lane.batch_nbytes if part.container and len(parts) < FEWEST_RECORDS else step_nbytes(lane)
            # A part keeps alive the buffer that it was read into, with whatever was skipped there.
            if parts and max(room, part.at - parts[0].at) > limit:
                break
            if container and part.container not in (None, container):
                break
            container, self._upcoming = container or part.container, None
            parts.append(part)
        return self._step(lane, parts) if parts else None

    def _step(self, lane: Lane, parts: list[Part]) -> Step:
        records = [part for part in parts if part.container]
        contents = []
        if records and (container := records[0].container):
            data, capacities = [part.data for part in records], [part.capacity for part in records]
            contents = decode_records(lane, self._codec, container, data, capacities)
        yield
        self._settle(parts, iter(contents), lane.device.label)

    def _settle(self, parts: list[Part], contents: Iterator[memoryview | None], device: str) -> None:
        """What came before a damaged part is written first, as a pipe's reader would expect."""
        pieces: list[Buffer] = []
        held_nbytes, devices = 0, self._effort.notes.devices
        try:
            for part in parts:
                decoded = next(contents) if part.container else None
                for piece in part.settle(part, decoded):
                    pieces.append(piece)
                    devices.add(device if piece is decoded else HOST.label)
                    if piece is not decoded:
                        self.streamed_size += len(piece)
                        held_nbytes += len(piece)
                    if held_nbytes >= HELD_NBYTES:
                        held_nbytes, full, pieces = 0, pieces, []
                        self._deliver(full)
        except (DamageError, UnsupportedError):
            self._deliver(pieces)
            raise
        self._deliver(pieces)
        self._effort.tracker.add({STORED: sum(len(part.data) for part in parts)})

    def _deliver(self, pieces: list[Buffer]) -> None:
        self._effort.raise_if_stopped()
        self._write(pieces)
        nbytes = sum(map(len, pieces))
        self.size += nbytes
        self._effort.tracker.add({DONE: nbytes})


def _until_failure(parts: Iterator[Part]) -> Iterator[Part]:
    """A failure waits for its turn, since it may only follow from damage in an earlier part."""
    try:
        yield from parts
    except (DamageError, UnsupportedError) as error:
        failure = error

        def fail(part: Part, decoded: memoryview | None) -> Iterable[Buffer]:
            raise failure

        yield Part(0, memoryview(b""), fail)
