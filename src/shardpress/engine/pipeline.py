"""The one way for bytes to move: read, upload, kernels, download, write.

A format lists chunks in a table, says where to read them, and writes what comes out. Here they are cut into batches for
the kernels. A batch crosses the bus in pieces of whole chunks, so the host reads or writes one piece while the next is
on the bus, and the other lanes do so while this one's kernels run. Bytes that are on the device already, or are wanted
there, never touch the host. What is yielded is valid until the next item is asked for.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.batch import SLOT_ALIGNMENT, Status
from shardpress.cuda.device import HOST, Array, Device, FillAt, HostBytes, address_of
from shardpress.engine.chunk_table import COLUMNS, ChunkTable
from shardpress.engine.lane import Lane, P
from shardpress.engine.passes import (
    BASE,
    OUTPUT,
    DecodePass,
    EncodePass,
    HeaderPass,
    IrregularPass,
    Lent,
    LossyEncodePass,
    Memory,
    Pass,
    Row,
)
from shardpress.engine.recipe import Recipe
from shardpress.engine.stages import DOWNLOAD, KERNEL, READ, UPLOAD, WRITE

MAX_BATCH_CHUNKS = 1 << 14
OUTPUT_PER_BATCH_BYTE = 3  # a recipe whose scratch needs more gets smaller batches
LONG_BATCH_FACTOR = 2
LEAST_IN_PLACE_NBYTES, IN_PLACE_BATCH_FACTOR = 32 << 20, 8
UPLOAD_STEP_NBYTES = 1 << 18
SLACK = 1.125  # slots and records are a little larger than their chunks, which must not cost one more batch
HELD = "held"  # a lane's buffer for a whole source
DECODED, STORED = 0, 1  # the rows of a table's bounds


class Source(NamedTuple):
    fill_at: FillAt
    """It gets rising offsets, as the table's bounds have them, and buffers for whole chunks."""
    place: Device = HOST
    """Where those buffers must be: on the host, or on the lane's device."""
    gather: Callable[[Sequence[range], Array], None] | None = None
    """A quicker way than a call for each to lay some ranges end to end, as for a sample."""
    fill_base: FillAt | None = None
    """For a codec that needs a base. It gets decoded offsets and buffers on the lane's device, and may use the lane."""
    resident: Mapping[str, Array] | None = None
    """Arrays on the lane's device that hold all of the decoded `INPUT`, `BASE` or `OUTPUT`, for work in place.

    A copy to or from such a buffer is then from an address to itself, which costs nothing.
    """
    shapes: NDArray[np.int64] | None = None
    """If the chunks to encode are tiles, the packed shape of each."""

    @classmethod
    def of(cls, data: Array, device: Device) -> "Source":
        """Make a source of bytes that lie on that device."""
        return cls(lambda offset, buffer: device.copy(buffer, data[offset:]), device)


class Encoded(NamedTuple):
    chunks: ChunkTable
    records: Array


class Decoded(NamedTuple):
    chunks: ChunkTable
    """As they were listed."""
    data: Array
    """A slot for each, of its listed size."""
    found: NDArray[np.int64]
    """The table's columns as the decoder found them, and then the statuses."""

    def damaged(self) -> list[int]:
        """The chunks that did not decode to their listed sizes and checksums."""
        if self.found.tobytes() == b"".join([*self.chunks.columns, bytes(self.found[0].nbytes)]):
            return []
        differs = (self.found[Row.STATUSES] != Status.OK) | (self.found[:COLUMNS] != self.chunks.columns).any(0)
        return list(np.flatnonzero(differs).tolist())


def chunks_in(batch_nbytes: int, recipe: Recipe, device: Device) -> int:
    """How many chunks a batch of that size encodes."""
    output_nbytes = max(recipe.max_record_size, recipe.scratch_size_on(device)) / OUTPUT_PER_BATCH_BYTE
    fitting = batch_nbytes / max(recipe.chunk_size, max(recipe.slot_size, output_nbytes) / SLACK)
    return min(max(int(fitting), 1), MAX_BATCH_CHUNKS)


def encode(
    lane: Lane, recipe: Recipe, chunks: ChunkTable, source: Source, to: Device = HOST, *, checksums: bool = True
) -> Iterator[Encoded]:
    """Yield the records of the chunks, in order, at the place `to`. Only the sizes of `chunks` count."""
    kind = LossyEncodePass if recipe.codec.lossy else EncodePass
    for run in chunks.runs(math.inf, math.inf, _even(len(chunks), chunks_in(lane.batch_nbytes, recipe, lane.device))):
        memory = _memory_for(lane, recipe, source, batch := chunks[run], chunks)
        work = _pass_in(memory, kind, recipe, len(run), checksums)
        lane.clock.begin_batch(kind)
        work.ask(batch, None if source.shapes is None else source.shapes[run.start : run.stop])
        _launch(lane, work, source, batch, DECODED)
        lane.wait()
        written = work.written()
        lane.has_lent_output |= to is lane.device
        for piece, records in _download(lane, work.output, written, STORED, to):
            part = written[piece]
            lane.tick(part.size, part.stored_size)
            yield Encoded(part, records)


def reserve_for_encoding(lane: Lane, recipe: Recipe, nbytes: int) -> None:
    """Size the buffers for that much input at once. Growing them later would hold up every lane of a GPU."""
    EncodePass(
        lane, recipe, min(-(-nbytes // recipe.chunk_size), chunks_in(lane.batch_nbytes, recipe, lane.device)), True
    )


def decode(
    lane: Lane, recipe: Recipe, chunks: ChunkTable, source: Source, to: Device | None = HOST, *, checksums: bool = True
) -> Iterator[Decoded]:
    """Yield the decoded chunks, in order, at the place `to`. None only checks them. Damage never raises."""
    # Bytes that cross no bus come so fast that the limit is Python's cost for a batch, so those batches are longer.
    has_scratch = recipe.decoding_scratch_size_on(lane.device)
    crosses_no_bus = to is None or lane.device is HOST or to is source.place is lane.device
    factor = LONG_BATCH_FACTOR if crosses_no_bus and not (recipe.filters or has_scratch) else 1
    if OUTPUT in _usable_in_place(recipe, source, chunks):
        factor = IN_PLACE_BATCH_FACTOR * (factor if lane.device is HOST else 1)
    most_nbytes, most_stored = lane.batch_nbytes * factor, lane.batch_nbytes * SLACK
    parts = max(chunks.size / most_nbytes, chunks.stored_size / most_stored, len(chunks) / MAX_BATCH_CHUNKS, 1)
    for run in chunks.runs(most_nbytes, most_stored, -(-len(chunks) // math.ceil(parts))):
        batch, found = chunks[run], None
        memory = _memory_for(lane, recipe, source, batch, chunks)
        lane.has_lent_output |= to is lane.device
        DecodePass.reserve(memory, recipe, batch, batch.size)
        kind = DecodePass if batch.size <= len(batch) * recipe.chunk_size else IrregularPass
        work = _pass_in(memory, kind, recipe, len(batch), checksums)
        lane.clock.begin_batch((kind, to))
        work.ask(batch)
        _launch(lane, work, source, batch, STORED)
        for piece, data in _download(lane, work.output, batch, DECODED, to or lane.device):
            part, found = batch[piece], work.results() if found is None else found
            lane.tick(
                part.size if checksums else int(found[Row.SIZES, piece.start : piece.stop].sum()), part.stored_size
            )
            yield Decoded(part, data, found[:, piece.start : piece.stop])


def decode_scattered(
    lane: Lane,
    recipe: Recipe,
    chunks: ChunkTable,
    source: Source,
    places: NDArray[np.int64],
    nbytes: int,
    into: Array = None,
) -> Decoded:
    """Decode one batch without checksums, each chunk to its own offset in `nbytes` bytes that stay on the device.

    Those are `into`, or else the lane's.
    """
    lane.has_lent_output = True
    if not len(chunks):
        data = lane.on_device(OUTPUT, nbytes)[:nbytes] if into is None else into
        return Decoded(chunks, data, np.empty((COLUMNS + 1, 0), np.int64))
    DecodePass.reserve(lane, recipe, chunks, nbytes)
    kind = HeaderPass if recipe.container.header_nbytes else IrregularPass
    work = (
        lane.pass_for(kind, recipe, len(chunks), False)
        if into is None
        else kind(lane, recipe, len(chunks), False, into)
    )
    lane.clock.begin_batch(kind)
    work.ask(chunks, places)
    _launch(lane, work, source, chunks, STORED)
    lane.wait()
    lane.clock.end_batch(WRITE)
    lane.tick(chunks.size, chunks.stored_size)
    return Decoded(chunks, work.output[:nbytes], work.results())


def stored_size(lane: Lane, recipe: Recipe, nbytes: int, source: Source, enough: float = math.inf) -> int:
    """Find the size of the records of so many bytes, outside the job's progress. It stops once that is `enough`."""
    chunks, total = ChunkTable.covering(nbytes, recipe.chunk_size), 0
    with lane.uncounted():
        for table, _ in encode(lane, recipe, chunks, source, lane.device, checksums=False):
            if (total := total + table.stored_size) >= enough:
                break
    return total


def upload(lane: Lane, fill_at: FillAt, offset: int, target: Array) -> None:
    """Fill a buffer on the lane's device from the host, for work of the caller's own. It must wait before the next."""
    source = Source(lambda at, buffer: fill_at(offset + at, buffer))
    lane.clock.enter(READ)
    _upload(lane, target, source, ChunkTable.covering(target.size, UPLOAD_STEP_NBYTES), DECODED, lambda *_: None)


def can_hold(lane: Lane, source: Source, nbytes: int) -> bool:
    """Whether a source on the host fits a batch on the lane's GPU, and the budget has room for one more buffer."""
    return source.place is not lane.device and 0 < nbytes <= lane.batch_nbytes < lane.large_batch_nbytes


def hold(lane: Lane, source: Source, nbytes: int) -> Source:
    """Upload a whole source, for a task that reads it several times."""
    upload(lane, source.fill_at, 0, data := lane.on_device(HELD, nbytes)[:nbytes])
    lane.wait()
    return source._replace(fill_at=Source.of(data, lane.device).fill_at, place=lane.device, gather=None)


def _even(count: int, most: int) -> int:
    """The length of the fewest equal batches, which share a pass."""
    return -(-count // max(-(-count // most), 1))


def _usable_in_place(recipe: Recipe, source: Source, chunks: ChunkTable) -> Mapping[str, Array]:
    """Return the source's arrays on the device, if the codec should read them where they lie.

    Only the codecs for numbers are so fast that copies matter. A short call gains more by a recorded pass.
    """
    if not source.resident or chunks.size < LEAST_IN_PLACE_NBYTES or recipe.filters or not recipe.item_dtype:
        return {}
    return {} if any(address_of(data) % SLOT_ALIGNMENT for data in source.resident.values()) else source.resident


def _memory_for(lane: Lane, recipe: Recipe, source: Source, batch: ChunkTable, chunks: ChunkTable) -> Memory:
    """Return where the batch's buffers are, with its base in place."""
    lent = {name: data[batch.start : batch.end] for name, data in _usable_in_place(recipe, source, chunks).items()}
    memory = Lent(lane, lent) if lent else lane
    if recipe.codec._needs_base:
        assert source.fill_base
        source.fill_base(batch.start, memory.on_device(BASE, batch.size)[: batch.size])
    return memory


def _pass_in(memory: Memory, kind: type[P], recipe: Recipe, count: int, checksums: bool) -> P:
    if isinstance(memory, Lane):
        return memory.pass_for(kind, recipe, count, checksums)
    return kind(memory, recipe, count, checksums)


def _launch(lane: Lane, work: Pass, source: Source, batch: ChunkTable, side: int) -> None:
    """Read and upload the batch, and enqueue its kernels."""
    _upload(lane, work.input, source, batch, side, work.peek)
    lane.clock.enqueue(KERNEL, work.enqueue)


def _upload(
    lane: Lane, target: Array, source: Source, batch: ChunkTable, side: int, peek: Callable[[range, HostBytes], None]
) -> None:
    bounds = batch.bounds[side].data
    if source.place is lane.device:
        source.fill_at(bounds[0], data := target[: bounds[-1] - bounds[0]])
        if source.place is HOST:
            peek(range(len(batch)), data)
        return
    if lane.is_downloading:  # a reader has stopped early
        lane.wait()
    for piece, at, staged in _pieces(lane, batch, side):
        lane.clock.enter(READ)
        source.fill_at(bounds[piece.start], staged)
        peek(piece, staged)
        if piece.start:
            lane.clock.enter(UPLOAD)
            lane.wait()  # for the piece before, whose buffer is filled next
        lane.clock.enqueue(UPLOAD, lane.device.copy, target[at:] if at else target, staged)


def _download(lane: Lane, data: Array, batch: ChunkTable, side: int, to: Device) -> Iterator[tuple[range, Array]]:
    """Yield runs of the batch's chunks, with their bytes. The kernels have finished by the first."""
    if to is lane.device:
        if side == DECODED:
            lane.wait()
        lane.clock.end_batch(WRITE)
        yield range(len(batch)), data[: batch.stored_size if side == STORED else batch.size]
        return
    pieces = _pieces(lane, batch, side)
    lane.clock.enqueue(DOWNLOAD, lane.device.copy, pieces[0][2], data)
    for (piece, _, arrived), following in zip(pieces, [*pieces[1:], None], strict=True):
        lane.clock.enter(DOWNLOAD)
        lane.wait()
        if following:
            lane.clock.enqueue(DOWNLOAD, lane.device.copy, following[2], data[following[1] :])
            lane.is_downloading = True
            lane.clock.enter(WRITE)
        else:
            lane.clock.end_batch(WRITE)
        yield piece, arrived


def _pieces(lane: Lane, batch: ChunkTable, side: int) -> list[tuple[range, int, HostBytes]]:
    """Runs of chunks, with their offsets in the batch and their pinned buffers. Two buffers take turns."""
    bounds = batch.bounds[side].data
    if (nbytes := bounds[-1] - bounds[0]) <= 2 * lane.piece_nbytes or len(batch) == 1:
        return [(range(len(batch)), 0, lane.pinned("staging", nbytes)[:nbytes])]
    runs = list(batch.runs(*((math.inf, lane.piece_nbytes) if side == STORED else (lane.piece_nbytes, math.inf))))
    sizes = [bounds[run.stop] - bounds[run.start] for run in runs]
    staging = lane.pinned("staging", 2 * max(sizes))
    buffers = (staging[start : start + size] for start, size in zip(cycle((0, max(sizes))), sizes, strict=False))
    return [(run, bounds[run.start] - bounds[0], buffer) for run, buffer in zip(runs, buffers, strict=True)]
