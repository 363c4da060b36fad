"""Compressing standard input or a command's output, a few shards in memory at a time. Its tasks run in this process."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from shardpress.arrays.view import BYTE, View
from shardpress.cuda.device import HOST, HostBytes
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.method import strict_codec_of
from shardpress.errors import StorageError, UsageError
from shardpress.formats.dataset.entries import DEFAULT_FILE_MODE, FILE, Entry
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.names import is_safe_name
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.extents import Extent
from shardpress.jobs.reports import CompressReport
from shardpress.operations.compress.array_shards import ShardMaker, WriteViews
from shardpress.operations.compress.assembly import WritePlan
from shardpress.operations.compress.destination import Destination
from shardpress.operations.compress.options import CompressOptions
from shardpress.sizes import MIB, format_size
from shardpress.sources.contents import exact_recipe_of_stream
from shardpress.sources.producer import Command, open_pipe
from shardpress.storage.access import Access

DEFAULT_NAME = "stdin"
HELD_NBYTES = 512 * MIB


class PipedPlan(WritePlan):
    nbytes = None

    def __init__(
        self, name: str, command: Command | None, storage: Storage, options: CompressOptions, context: JobContext
    ) -> None:
        self._name = name
        self._shard_size, self._size = options.shard_size_for_pipe(), 0
        if not (isinstance(name, str) and is_safe_name(name)):
            raise UsageError(f"standard input cannot be stored under the name {name!r}")
        if self._shard_size > HELD_NBYTES:
            raise UsageError(f"shards of standard input are held in memory, so at most {format_size(HELD_NBYTES)} each")
        destination = Destination(storage, options)
        destination.refuse_if_occupied()
        super().__init__(destination, context)
        self._options.method.warn_of_unused_dtype()
        destination.refuse_unexplained_files()
        self._check_names(self._entries(Access()))
        self._input = open_pipe(command, context.tracker)
        destination.restrict(self._input.access)

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        return HELD_NBYTES // self._shard_size, self._read_tasks()

    def finish(self, results: list[Any], context: JobContext) -> CompressReport:
        if emptiness := self._input.emptiness():
            self._destination.refuse_replacing_with_nothing(emptiness)
            if self._options.append:  # the name would be taken for good
                raise StorageError(f"{emptiness}, so nothing was appended")
            context.warn(emptiness)
        report = self._commit(self._entries(self._input.access), results, "", context)
        self._input.close()
        return report

    def abandon(self) -> None:
        self._input.close()
        super().abandon()

    def _entries(self, access: Access) -> EntryTable:
        attrs, offset = self._options.entry_attrs.get(self._name), self._first_offset
        mode = access.limit(DEFAULT_FILE_MODE)
        entry = Entry(self._name, FILE, self._size, mode, time.time_ns(), None, attrs, offset, has_mode=False)
        return EntryTable.of([entry])

    def _read_tasks(self) -> Iterator[Task]:
        maker = None
        for number in itertools.count(self._first_shard):
            buffer = np.empty(self._shard_size, np.uint8)
            data = buffer[: self._input.read_into(buffer)]
            if maker is None:
                recipe = self._options.for_bytes(exact_recipe_of_stream(data, self._options.method))
                maker = ShardMaker.at(self._destination, recipe, self._shard_size)
            if data.size or not number:
                yield self._next_task(maker, number, data)
            if data.size < self._shard_size:
                return

    def _next_task(self, maker: ShardMaker, number: int, data: HostBytes) -> WriteViews:
        def explain() -> UsageError | None:
            codec = strict_codec_of(maker.recipe)
            assert codec
            return codec._explain_bytes(part, lambda at, buffer: view.pack(at - part.start, buffer), "standard input")

        part, view = range(self._size, self._size + data.size), View.packed(HOST, data, data.shape, BYTE)
        start, end, self._size = self._first_offset + part.start, self._first_offset + part.stop, part.stop
        return replace(maker.task(number, range(start, end), HOST, [Extent(start, end, view)]), explain=explain)
