"""Storing the content of compressed sources. Its size is known only afterwards, so the commit places the shards."""

import copy
import secrets
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from shardpress.codecs.batch import starts_of
from shardpress.cuda.device import Array
from shardpress.engine.auto import Auto
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.engine.pipeline import Source
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError, TrailingBytesError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.shard_writer import ShardWriter, Written
from shardpress.formats.dataset.storage import Storage
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import CompressReport
from shardpress.operations.compress.assembly import MAX_SHARDS, check_shard_count
from shardpress.operations.compress.destination import Destination
from shardpress.operations.compress.files import CompressPlan
from shardpress.operations.unpack.sources import are_packed, content_of, cpu_seconds_of_longest, groups_of, renamed
from shardpress.sources.scan import Scan
from shardpress.sources.table import SourceTable

FIRST_NUMBER = 10 * MAX_SHARDS  # so that the shards' names sort after those of the other files, as their bytes do


class Unpacked(NamedTuple):
    number: int
    sizes: list[int]
    """Of its sources' content, which lies end to end in its shards."""
    written: list[Written]


@dataclass(frozen=True)
class Unpack:
    """The content goes from the decoder's buffer to the encoder's, without leaving the device."""

    storage: Storage
    batch: str
    recipe: Recipe | Auto
    shard_size: int
    number: int
    sources: SourceTable
    allow_trailing: bool

    def __call__(self, lane: Lane) -> Unpacked:
        result, filled = Unpacked(self.number, [], []), 0
        shard = lane.on_device("unpacked", self.shard_size)[: self.shard_size]
        with closing(self._pieces(lane, result.sizes)) as pieces:
            for piece in pieces:
                while piece.size:
                    lane.device.copy(shard[filled:], piece)
                    piece, filled = piece[shard.size - filled :], min(filled + piece.size, shard.size)
                    if filled == shard.size:
                        result.written.append(self._write(lane, shard, len(result.written)))
                        filled = 0
        if filled:
            result.written.append(self._write(lane, shard[:filled], len(result.written)))
        return result

    def _pieces(self, lane: Lane, sizes: list[int]) -> Generator[Array, None, None]:
        try:
            for source in self.sources:
                sizes.append(0)
                for piece in content_of(source, lane, lane.device, self.allow_trailing):
                    sizes[-1] += len(piece)
                    yield np.frombuffer(piece, np.uint8) if isinstance(piece, memoryview) else piece
        except TrailingBytesError as error:  # which would say that the data was delivered
            raise DamageError(f"{error}; nothing was committed, and --allow-trailing takes it as it is") from None

    def _write(self, lane: Lane, data: Array, count: int) -> Written:
        """Each attempt has names of its own, and those of one task sort in order."""
        name = layout.index_name(self.batch, FIRST_NUMBER + self.number, f"{count:08x}{secrets.token_hex(12)}")
        source = Source.of(data, lane.device)
        with lane.uncounted():
            written = ShardWriter(self.storage, self.batch, self.recipe, name, range(data.size)).write(lane, source)
        lane.tick(0, written.shard.stored_size)
        return written


class UnpackPlan(CompressPlan):
    """The other sources are stored as ever. The first round also unpacks, and its shards go after all of theirs."""

    def __init__(self, destination: Destination, found: Scan, sources_digest: str, context: JobContext) -> None:
        self._all_sources, is_packed = renamed(found.sources, are_packed(found.sources))
        self._packed, self._unpacked = self._all_sources[is_packed], list[Unpacked]()
        super().__init__(
            destination, found._replace(sources=self._all_sources[~is_packed]), sources_digest, "", {}, context
        )
        self._plain_nbytes, self._groups = self.nbytes, groups_of(self._packed)
        self.nbytes += int(self._packed.sizes.sum())
        self.longest_task_seconds = cpu_seconds_of_longest(self._packed)
        if not self._packed:
            context.warn("no source is named like a compressed file, so nothing is unpacked")

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        """The largest sources go first, since each is one lane's work."""
        count, others = super().tasks(lanes)
        options, storage = self._options, self._destination.storage.strict()
        common = storage, self._destination.batch, options.for_bytes(options.method.exact_for(options.method.dtype))
        numbers = sorted(range(len(self._groups)), key=lambda number: -self._packed.sizes[self._groups[number]].sum())
        size, allows = options.shard_size_for_pipe(), options.allow_trailing
        own = (Unpack(*common, size, number, self._packed[self._groups[number]], allows) for number in numbers)
        return count + len(numbers), chain(own, others)

    def finish(self, results: list[Any], context: JobContext) -> CompressReport | Plan:
        plan = copy.copy(self)
        if self._groups:
            plan._unpacked = sorted(result for result in results if isinstance(result, Unpacked))
            plan._groups, plan.nbytes = [], self._plain_nbytes
        return CompressPlan.finish(plan, [result for result in results if not isinstance(result, Unpacked)], context)

    def _check_names(self, entries: EntryTable) -> None:
        super()._check_names(self._with_attrs(self._all_sources))

    def _with_further(self, entries: EntryTable, written: list[Written]) -> tuple[EntryTable, list[Written]]:
        start, own = self._start + self.nbytes, [item for result in self._unpacked for item in result.written]
        offsets = start + starts_of(np.array([item.shard.size for item in own], np.int64))
        own = [
            item._replace(shard=item.shard._replace(offset=at)) for item, at in zip(own, offsets.tolist(), strict=True)
        ]
        rows = self._packed.copy_of_rows()
        rows["size"] = [size for result in self._unpacked for size in result.sizes]
        rows["offset"] = start + starts_of(rows["size"])
        entries = EntryTable.concatenated([entries, replace(self._packed.as_entries(), rows=rows)])
        check_shard_count(len(written) + len(own))
        return entries[entries.names.order()], [*(item for item in written if item.shard.size or not own), *own]
