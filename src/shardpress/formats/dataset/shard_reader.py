"""Reading one shard. Only decoded bytes whose chunk passed both checksums come out."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from shardpress.codecs.primitives.crc32 import crc32_on_cpu
from shardpress.cuda.device import HOST, Array, Device, FillAt, HostBytes
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.lane import Lane
from shardpress.engine.passes import Row
from shardpress.engine.pipeline import Source
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError, ReplacedError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.bases import Base, base_from, moved, spans_under
from shardpress.formats.dataset.faults import Fault
from shardpress.formats.dataset.index_rebuilding import rebuild_index
from shardpress.formats.dataset.manifest import Manifest, consistently
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.index import Index
from shardpress.formats.ranges import Ranges
from shardpress.storage.files import StoredFile
from shardpress.untrusted import require

KEPT_BASES = 64


class ShardReader:
    """Reads a shard. Damage never raises: it is left out of the bytes, and described in `faults` at the end."""

    def __init__(
        self, storage: Storage, shard: Shard, index: Index | None = None, bases: "BaseShards | None" = None
    ) -> None:
        self.faults: list[Fault] = []
        self.index = index
        self.rebuilt_index = b""
        """What the index file should hold, if it was damaged and the shard has made up for it."""
        self._storage, self.shard, self._bases = storage, shard, bases or BaseShards(storage)

    @property
    def recipe(self) -> Recipe:
        """The shard's recipe, which is known once its index is."""
        assert self.index
        return self.index.recipe

    @property
    def losses(self) -> list[Fault]:
        """The faults that have cost bytes."""
        return [fault for fault in self.faults if fault.lost]

    def find_index(self, lane: Lane) -> Index | None:
        try:
            self.index = self.index or self._read_index(lane)
        except DamageError as error:
            self.faults.append(Fault(self.shard.index_file, str(error), [self.shard.stream]))
        return self.index

    def record(self, number: int) -> HostBytes:
        """Read a chunk's record, for a caller that decodes it. Unlike `read`, it raises if that fails its checksum."""
        assert self.index
        [span] = _stored_spans(self.index, [range(number, number + 1)])
        with self._storage.open_for(self.shard.file, [span]) as file:
            file.fill_at(span.start, record := HOST.empty(len(span)))
        listed = self.index.chunks.columns[Row.STORED_CHECKSUMS, number]
        require(crc32_on_cpu(record) == listed, "it fails its checksum")
        return record

    def checksum(self, number: int) -> int:
        assert self.index
        return int(self.index.chunks.columns[Row.CHECKSUMS, number])

    def check(self, lane: Lane) -> list[Fault]:
        for _ in self.read(lane, [self.shard.stream], to=None):
            pass
        return self.faults

    def read(
        self, lane: Lane, wanted: Sequence[range], *, to: Device | None = HOST, skips_damage: bool = True
    ) -> Iterator[tuple[int, Array]]:
        """Yield the valid chunks that touch the wanted ranges, in order, as stream offsets and bytes at `to`."""
        if not (index := self.find_index(lane)):
            return
        shard, lost = self.shard, list[ChunkTable]()
        runs, base = touched_chunks(index.chunks, shard.offset, wanted), self._base_reader(lane)
        is_whole_read = sum(map(len, runs)) == len(index.chunks)
        spans = [range(index.stored_size)] if is_whole_read else _stored_spans(index, runs)
        try:
            with self._storage.open_for(shard.file, spans) as file:
                # The head and the tail are read in their turn, so that they cost no requests of their own.
                is_framed = not is_whole_read or _holds(file, index.head, 0)
                for chunks, data in _decode_runs(
                    index, file, lane, self._with_records(runs, lane), to, base.fill_at if shard.base else None
                ):
                    if data is not None:
                        yield shard.offset + chunks.start, data
                        continue
                    lost.append(chunks)
                    if not skips_damage:
                        break
                lost = self._after_blaming(base, lost) if base.faults else lost
                is_framed &= not is_whole_read or _holds(file, index.tail, index.stored_size - len(index.tail))
                problem = _describe_damage(index, file, lost, is_framed=is_framed)
        except DamageError as error:
            self.faults.append(Fault(shard.file, str(error), [shard.stream]))
            return
        if problem:
            self.faults.append(Fault(shard.file, problem, [shard.stream[chunks.start : chunks.end] for chunks in lost]))

    def _with_records(self, runs: list[range], lane: Lane) -> list[range]:
        """Leave out the erased chunks that have no record, and count them as done."""
        assert self.index
        sizes, stored_sizes = self.index.chunks.columns[:2]
        if not self.shard.erased or stored_sizes.all():
            return runs
        starts = self.index.chunks.bounds[0, :-1] + self.shard.offset
        [omitted] = ((stored_sizes == 0) & (self.shard.erased_ranges.nbytes_in(starts, sizes) == sizes)).nonzero()
        lane.tick(int(sizes[omitted[Ranges.of(runs).nbytes_in(omitted, omitted * 0 + 1) > 0]].sum()), 0)
        return list(Ranges.of(runs) - Ranges.covering(omitted, omitted + 1))

    def _base_reader(self, lane: Lane) -> "BaseReader":
        return BaseReader(self._bases, base_from(self.shard.base), lane)

    def _after_blaming(self, base: "BaseReader", lost: list[ChunkTable]) -> list[ChunkTable]:
        """Put the chunks whose base could not be read down to that, and return the others."""
        chunks = [run[range(number, number + 1)] for run in lost for number in range(len(run))]
        for fault in base.faults:
            gone = Ranges.of(fault.lost)
            hurt = [own for own in chunks if gone.gaps_in(range(own.start, own.end)).nbytes < own.size]
            spans = [self.shard.stream[own.start : own.end] for own in hurt]
            if spans:
                self.faults.append(fault._replace(lost=spans))
            chunks = [own for own in chunks if own not in hurt]
        return chunks

    def _read_index(self, lane: Lane) -> Index:
        try:
            return self.shard.read_index(self._storage)
        except DamageError as error:
            problem = str(error)
        try:
            index, self.rebuilt_index = rebuild_index(self._storage, self.shard, lane, self._base_reader(lane).fill_at)
        except DamageError:
            raise DamageError(f"{problem}, and its shard cannot make up for it") from None
        self.faults.append(Fault(self.shard.index_file, problem))
        return index


class BaseShards:
    """The shards that deltas were last found to need, with their indexes. Threads may share it."""

    def __init__(self, storage: Storage, known: Iterable[Shard] = ()) -> None:
        self._storage, self._known = storage, dict[Shard, Index | None]((shard, None) for shard in known)
        self._manifest: Manifest | None = None

    def reader_at(self, offset: int) -> ShardReader | None:
        """Return None if no shard there can be a base."""
        shard = next((own for own in list(self._known) if own.offset <= offset < own.end), None) or self._look_up(
            offset
        )
        return ShardReader(self._storage, shard, self._known.get(shard), self) if shard and not shard.base else None

    def keep(self, reader: ShardReader) -> None:
        if len(self._known) >= KEPT_BASES and reader.shard not in self._known:
            self._known = {}
        self._known[reader.shard] = reader.index

    def refresh(self) -> None:
        """Look at the newest manifest from now on, since `forget` may rewrite a shard at any moment."""
        self._known, self._manifest = {}, None

    def _look_up(self, offset: int) -> Shard | None:
        def shard_in(manifest: Manifest) -> Shard | None:
            self._manifest = manifest
            return manifest.shard_at(offset)

        with suppress(DamageError):
            with suppress(ReplacedError):
                if manifest := self._manifest:
                    return manifest.shard_at(offset)
            return consistently(self._storage, shard_in)
        return None


class BaseReader:
    """Decodes a base on a lane's device. What cannot be read becomes zeros, and is described in `faults`."""

    def __init__(self, shards: BaseShards, base: Base, lane: Lane) -> None:
        self.faults: list[Fault] = []
        """Their ranges are of the bytes that are coded against the base."""
        self._shards, self._base, self._lane = shards, base, lane

    def fill_at(self, position: int, buffer: Array) -> None:
        parts = moved(self._base, range(position, position + buffer.size))
        if sum(end - start for start, end, _ in parts) < buffer.size:
            buffer.fill(0)
        wanted = spans_under(parts)
        while wanted:
            end, faults = self._copy_from_first_shard(wanted, parts, buffer)
            for fault in faults:
                lost = [own for span in fault.lost for own, _ in _parts_in(parts, span)]
                for own in lost:
                    buffer[own.start : own.stop].fill(0)
                self.faults.append(
                    fault._replace(lost=[range(position + own.start, position + own.stop) for own in lost])
                )
            wanted = [range(max(span.start, end), span.stop) for span in wanted if span.stop > end]

    def _copy_from_first_shard(self, wanted: list[range], parts: Base, buffer: Array) -> tuple[int, list[Fault]]:
        """Return up to which offset of the stream it has dealt with them."""
        first, lane = wanted[0], self._lane
        reader = self._shards.reader_at(first.start)
        while True:
            end, faults = first.stop, [Fault(layout.ROOT, "no shard holds the base of a delta", [first])]
            if reader:
                end = reader.shard.end
                spans = [span[: end - span.start] for span in wanted if span.start < end]
                with lane.uncounted():
                    for start, data in reader.read(lane, spans, to=lane.device):
                        for own, offset in _parts_in(parts, range(start, start + data.size)):
                            lane.device.copy(buffer[own.start : own.stop], data[offset - start :])
                self._shards.keep(reader)
                faults = reader.losses
            if not faults:
                return end, faults
            self._shards.refresh()
            tried, reader = reader, self._shards.reader_at(first.start)
            if not reader or (tried and tried.shard == reader.shard):
                return end, faults


def _parts_in(parts: Base, stream: range) -> Iterator[tuple[range, int]]:
    """Yield the ranges whose base lies in a range of the stream, each with its offset there."""
    for start, end, offset in parts:
        if (first := max(offset, stream.start)) < (stop := min(offset + end - start, stream.stop)):
            yield range(start + first - offset, start + stop - offset), first


def touched_chunks(chunks: ChunkTable, offset: int, wanted: Sequence[range]) -> list[range]:
    """Return the runs of chunks under `wanted`, which is in order, without overlaps, and in the shard at `offset`."""
    bounds = chunks.bounds[0].data
    runs: list[range] = []
    for part in filter(None, wanted):
        first = bisect.bisect_right(bounds, part.start - offset) - 1
        stop = bisect.bisect_left(bounds, part.stop - offset)
        runs.append(range(runs.pop().start if runs and first <= runs[-1].stop else first, stop))
    return runs


def _stored_spans(index: Index, runs: list[range]) -> Iterator[range]:
    """Yield where each run of chunks lies in the shard's file."""
    bounds, head = index.chunks.bounds[1].data, len(index.head)
    return (range(head + bounds[run.start], head + bounds[run.stop]) for run in runs)


def _decode_runs(
    index: Index, file: StoredFile, lane: Lane, runs: list[range], to: Device | None, fill_base: FillAt | None
) -> Iterator[tuple[ChunkTable, Array | None]]:
    """Yield runs of chunks with their bytes, or with None if they are damaged."""
    source = Source(lambda offset, buffer: file.fill_at(len(index.head) + offset, buffer), fill_base=fill_base)
    present = bisect.bisect_right(index.chunks.bounds[1].data, file.size - len(index.head)) - 1
    for run in runs:
        cut = min(max(present, run.start), run.stop)
        for decoded in pipeline.decode(lane, index.recipe, index.chunks[range(run.start, cut)], source, to):
            chunks, data, _ = decoded
            if not (damaged := set(decoded.damaged())):
                yield chunks, data
                continue
            for is_damaged, group in itertools.groupby(range(len(chunks)), damaged.__contains__):
                numbers = list(group)
                part = chunks[range(numbers[0], numbers[-1] + 1)]
                yield part, None if is_damaged else data[part.start - chunks.start : part.end - chunks.start]
        if cut < run.stop:
            yield index.chunks[range(cut, run.stop)], None


def _describe_damage(index: Index, file: StoredFile, lost: list[ChunkTable], *, is_framed: bool) -> str:
    problems = []
    if file.size != index.stored_size:
        problems.append(f"it has {file.size} bytes instead of {index.stored_size}")
    elif not is_framed:
        problems.append("its frame's header or end mark is altered")
    if lost:
        which = f"{sum(map(len, lost))} of its {len(index.chunks)} chunks" if len(index.chunks) > 1 else "its one chunk"
        problems.append(f"{which} cannot be read")
    return "; ".join(problems)


def _holds(file: StoredFile, expected: bytes, offset: int) -> bool:
    return not expected or file.read(len(expected), offset) == expected
