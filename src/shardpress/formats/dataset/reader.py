"""Random access to an open dataset, which jobs may change meanwhile. A read decodes only the chunks that it touches."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from shardpress.arrays.pieces import pieces_of_items
from shardpress.cuda.device import HOST, Array, Device
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.lane import Lane
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError, EntryNotFoundError, ReplacedError, UsageError
from shardpress.formats.dataset.entries import HOLE, Entry, is_rearranged, layout_of
from shardpress.formats.dataset.extents import Extents
from shardpress.formats.dataset.long_chunks import KEPT_CHUNKS, MAX_SHORT_CHUNK_NBYTES, LongChunk
from shardpress.formats.dataset.manifest import Manifest, consistently
from shardpress.formats.dataset.shard_reader import BaseShards, ShardReader, touched_chunks
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.index import Index
from shardpress.formats.ranges import Ranges
from shardpress.retry import retrying, warn
from shardpress.sizes import KIB, MIB, round_up

T = TypeVar("T")

KEPT_INDEXES = 64
STEP_NBYTES = 64 * KIB  # a long chunk is decoded up to a multiple of this, so that tiny reads share the work
WINDOW_NBYTES = 128 * MIB  # of an array in blocks or tiles, which is put into its plain order in memory


class Part(NamedTuple):
    """Decoded bytes, which may reach beyond those that were wanted."""

    start: int
    data: Array
    kept: LongChunk | None = None
    """Their chunk, if it is kept. It stays so while anything refers to it."""


class Tail(NamedTuple):
    """The last bytes that a read decoded."""

    start: int = 0
    """Their offset in the entry."""
    data: bytes = b""
    kept: LongChunk | None = None


class DatasetReader:
    def __init__(self, storage: Storage, device: str, at: str | None = None) -> None:
        self.location, self._device = storage.location, device
        self.manifest = retrying(lambda: consistently(storage, lambda manifest: manifest, at))
        """It moves on to a newer root only when it must, because a commit has deleted the files of the old one."""
        self._first_generation = self.manifest.root.generation
        self._last_extents: tuple[list[int], Extents] | None = None
        self._indexes: dict[str, Index] = {}
        self._bases = BaseShards(storage)
        self._owner = object()  # of kept chunks, so that a dataset that is opened again is read again

    @property
    def device_choice(self) -> str:
        """Where reads decode. `auto` is the CPU, which answers sooner and leaves the process free to fork."""
        return "gpu" if self._device == "gpu" else "cpu"

    def look_up(self, question: Callable[[Manifest], T]) -> T:
        while True:
            manifest = self.manifest
            try:
                return retrying(partial(question, manifest))
            except ReplacedError:
                if (newer := manifest.newer()) is None:
                    raise
                self.manifest = newer

    def find(self, name: str) -> Entry | None:
        if not isinstance(name, str):
            raise UsageError(f"an entry's name is a string, not {type(name).__name__}")
        return self.look_up(partial(Manifest.find, name=name))

    def entry(self, name: str) -> Entry:
        if (entry := self.find(name)) is None:
            raise EntryNotFoundError(f"{self.location!r} has no entry {name!r}")
        return entry

    def entries(self) -> Iterator[Entry]:
        last = ""
        while entries := self.look_up(partial(Manifest.entries_after, name=last)):
            yield from entries
            last = entries[-1].name

    def shard_at(self, offset: int) -> Shard:
        if (shard := self.look_up(partial(Manifest.shard_at, offset=offset))) is None:
            raise self._not_held()
        return shard

    def recipe_at(self, offset: int) -> Recipe:
        """Read the index of the shard that holds this offset of the stream, and return its recipe."""

        def recipe_in(manifest: Manifest) -> Recipe:
            if (shard := manifest.shard_at(offset)) is None:
                raise self._not_held()
            reader = ShardReader(manifest.storage, shard, self._indexes.get(shard.index_file), self._bases)
            with EXECUTORS.get(self.device_choice).lane() as lane:
                if not reader.find_index(lane):
                    manifest.raise_if_replaced()
                    raise DamageError(f"in {self.location!r}, {reader.faults[0]}")
            return reader.recipe

        return self.look_up(recipe_in)

    def read_shard(
        self, lane: Lane, shard: Shard, wanted: list[range], to: Device, name_at: Callable[[int], str]
    ) -> Iterator[Part]:
        """Yield the bytes under the wanted ranges, with their offsets in the stream.

        At the first damage it raises. `name_at` tells it what lies at an offset in the stream.
        """
        if shard.erased and shard.erased_ranges.nbytes != (shard.erased_ranges - Ranges.of(wanted)).nbytes:
            raise self._not_held()
        reader = ShardReader(self.manifest.storage, shard, self._indexes.get(shard.index_file), self._bases)
        if index := reader.find_index(lane):
            first, stop = _unerased_around(shard, wanted)
            for part in self._parts(lane, reader, index, shard, wanted, to):
                if shard.erased:  # its zeros must not pass for the bytes beside those that are wanted
                    part = Part(
                        start := max(part.start, first), part.data[start - part.start : stop - part.start], part.kept
                    )
                yield part
        if reader.rebuilt_index:
            warn(f"in {self.location!r}, {reader.faults[0]}; using its shard; run repair")
        if len(self._indexes) >= KEPT_INDEXES:
            self._indexes.clear()
        if reader.index:
            self._indexes[shard.index_file] = reader.index
        if reader.losses:
            fault = reader.losses[0]
            self.look_up(Manifest.raise_if_replaced)
            if (rewritten := self.shard_at(wanted[0].start)) == shard:
                raise DamageError(f"cannot read {name_at(max(fault.lost[0].start, wanted[0].start))}: {fault}")
            yield from self.read_shard(lane, rewritten, wanted, to, name_at)

    def read(self, entry: Entry, wanted: range, sink: Callable[[memoryview], object], ahead_nbytes: int = 0) -> Tail:
        """Give `sink` that range of the entry, in order. An array in blocks or tiles reads as if it were plain.

        Such an array's tail reaches up to `ahead_nbytes` further, since its next bytes lie in the same chunks.
        """
        if is_rearranged(entry):
            return self._read_rearranged(entry, wanted, sink, ahead_nbytes)
        position, tail = wanted.start, Tail()
        with EXECUTORS.get(self.device_choice).lane() as lane:
            for start, data, kept in self.read_entry(lane, entry, wanted, HOST):
                sink(data.data[max(position - start, 0) : wanted.stop - start])
                if (position := max(position, start + len(data))) >= wanted.stop:
                    last = data[-MAX_SHORT_CHUNK_NBYTES:]
                    tail = Tail(start + len(data) - len(last), last.tobytes(), kept)
        return tail

    def read_entry(self, lane: Lane, entry: Entry, wanted: range, to: Device) -> Iterator[Part]:
        """Yield bytes of the entry that cover `wanted`, with their offsets in the entry. Some may come twice."""
        for extent, offset in self._extents_under(entry, wanted):
            own, shift = range(max(extent.start, wanted.start), min(extent.stop, wanted.stop)), offset - extent.start
            if offset == HOLE:
                zeros = to.from_host(np.zeros(min(extent.stop - own.start, round_up(len(own), STEP_NBYTES), MIB), "u1"))
                yield from (Part(at, zeros[: extent.stop - at]) for at in own[:: zeros.size])
                continue
            name_at = partial(_name_at, entry.name, shift)
            while own:
                shard = self.shard_at(own.start + shift)
                part = range(own.start + shift, min(own.stop + shift, shard.end))
                for start, data, kept in self.read_shard(lane, shard, [part], to, name_at):
                    first = max(start, offset)
                    yield Part(first - shift, data[first - start : extent.stop + shift - start], kept)
                own = own[len(part) :]

    def _read_rearranged(self, entry: Entry, wanted: range, sink: Callable[[memoryview], object], ahead: int) -> Tail:
        layout, start, data = layout_of(entry), wanted.start, HOST.empty(0)
        self.manifest.check_tiles(entry.name, layout)
        item, stop = layout.dtype.itemsize, min(max(wanted.stop, wanted.start + ahead), entry.size)
        with EXECUTORS.get(self.device_choice).lane() as lane:
            while (first := start + data.size) < wanted.stop:
                items = range(first // item, -(-min(stop, first + WINDOW_NBYTES) // item))
                start, data = items.start * item, HOST.empty(len(items) * item)
                for piece in pieces_of_items(layout, items, data):
                    for run in piece.runs(STEP_NBYTES):
                        for at, stored, _ in self.read_entry(lane, entry, run, HOST):
                            piece.take(max(at, run.start), stored[max(run.start - at, 0) : run.stop - at])
                sink(data.data[first - start : wanted.stop - start])
        kept = data[-max(ahead + item, STEP_NBYTES) :]
        return Tail(start + data.size - kept.size, kept.tobytes())

    def _extents_under(self, entry: Entry, wanted: range) -> Iterator[tuple[range, int]]:
        """Yield the range in the entry and the offset in the stream of each extent that `wanted` reaches into."""
        if entry.extents is None:
            yield range(entry.size), entry.offset
            return
        if (last := self._last_extents) is None or last[0] is not entry.extents:
            self._last_extents = last = entry.extents, Extents.of_list(entry.extents)
        starts = last[1].starts
        own = last[1][starts.searchsorted(wanted.start, "right") - 1 : starts.searchsorted(wanted.stop)]
        for start, size, offset in zip(own.starts.tolist(), own.sizes.tolist(), own.offsets.tolist(), strict=True):
            yield range(start, start + size), offset

    def _not_held(self) -> Exception:
        if self.manifest.root.pruned > self._first_generation:
            return ReplacedError(f"an entry of {self.location!r} was removed while it was open")
        return DamageError(f"the manifest of {self.location!r} is not valid: no shard holds the bytes of an entry")

    def _parts(
        self, lane: Lane, reader: ShardReader, index: Index, shard: Shard, wanted: list[range], to: Device
    ) -> Iterator[Part]:
        """Stop at the first damage. Long chunks at the two ends are kept, unless all of their bytes are wanted."""
        start, stop = wanted[0].start, wanted[-1].stop
        segments: list[tuple[range, int | None]] = [(range(start, stop), None)]
        if to is HOST and index.recipe.chunk_size > MAX_SHORT_CHUNK_NBYTES:
            segments = _cut_at_chunks(index, shard, range(start, stop))
        for segment, number in segments:
            if number is None:
                own = [range(max(part.start, segment.start), min(part.stop, segment.stop)) for part in wanted]
                for at, data in reader.read(lane, own, to=to, skips_damage=False):
                    yield Part(at, data)
            else:
                kept = KEPT_CHUNKS.get((self._owner, shard.index_sha256), segment)
                first = max(start - segment.start, 0) // STEP_NBYTES * STEP_NBYTES
                nbytes = min(round_up(stop - segment.start, STEP_NBYTES), len(segment))
                with lane.uncounted():
                    data = kept.start(nbytes, reader, number, lane)[first:nbytes]
                lane.tick(data.size, 0)
                if data.size:
                    yield Part(segment.start + first, data, kept)
            if reader.losses:
                return


def _unerased_around(shard: Shard, wanted: list[range]) -> tuple[int, int]:
    before = bisect_right(shard.erased, wanted[0].start - shard.offset)
    after = bisect_left(shard.erased, wanted[-1].stop - shard.offset)
    return shard.offset + (0, *shard.erased)[before], shard.offset + (*shard.erased, shard.size)[after]


def _name_at(name: str, shift: int, offset: int) -> str:
    return f"{name!r} at byte {offset - shift}"


def _cut_at_chunks(index: Index, shard: Shard, span: range) -> list[tuple[range, int | None]]:
    """Return each chunk that `span` has only a part of, with its number, and without one the whole chunks between."""
    [run] = touched_chunks(index.chunks, shard.offset, [span])
    first, last = (shard.stream[slice(*index.chunks.bounds[0, at : at + 2].tolist())] for at in (run[0], run[-1]))
    if len(run) == 1:
        return [(first, None if span == first else run[0])]
    head = [(first, run[0])] if span.start > first.start else []
    tail = [(last, run[-1])] if span.stop < last.stop else []
    between = range(first.stop if head else span.start, last.start if tail else span.stop)
    return [*head, *([(between, None)] if between else []), *tail]
