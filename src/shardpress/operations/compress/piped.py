"""Compressing standard input or a command's output, a few shards in memory at a time. Its tasks run in this process."""

import hashlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from shardpress.arrays.view import BYTE, View
from shardpress.cuda.device import HOST, HostBytes
from shardpress.engine.auto import Auto
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.method import strict_codec_of
from shardpress.engine.recipe import Recipe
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
from shardpress.sources.tensor_files import is_tensor_name
from shardpress.storage.access import Access
from shardpress.untrusted import dump_json

DEFAULT_NAME = "stdin"
HELD_NBYTES = 512 * MIB


class PipedInput:
    """A pipe on its way into a dataset, as one entry."""

    def __init__(self, name: str, storage: Storage, options: CompressOptions, context: JobContext) -> None:
        self._name, self._access, self.shard_size, self.size = name, Access(), options.shard_size_for_pipe(), 0
        if not (isinstance(name, str) and is_safe_name(name)):
            raise UsageError(f"standard input cannot be stored under the name {name!r}")
        if self.shard_size > HELD_NBYTES:
            raise UsageError(f"shards of standard input are held in memory, so at most {format_size(HELD_NBYTES)} each")
        self.digest = hashlib.sha256(dump_json([name])).hexdigest()[:32]
        options = options.for_tensor_files() if is_tensor_name(name) else options
        self.destination = destination = Destination(storage, options, context)
        destination.refuse_if_occupied()
        destination.options.method.warn_of_unused_dtype()
        destination.refuse_unexplained_files()

    def open(self, command: Command | None, context: JobContext) -> None:
        self._pipe = open_pipe(command, context.tracker)
        self._access = self._pipe.access
        self.destination.restrict(self._access)

    def read(self, nbytes: int, before: HostBytes | None = None) -> HostBytes:
        """Return `before`, and then the next bytes. They are fewer only at the end."""
        buffer = np.empty((kept := 0 if before is None else before.size) + nbytes, np.uint8)
        if before is not None:
            buffer[:kept] = before
        self.size += (nbytes := self._pipe.read_into(buffer[kept:]))
        return buffer[: kept + nbytes]

    def recipe_for(self, start: HostBytes) -> Recipe | Auto:
        options = self.destination.options
        return options.for_bytes(exact_recipe_of_stream(start, options.method))

    def check_not_empty(self, context: JobContext) -> None:
        if emptiness := self._pipe.emptiness():
            self.destination.refuse_replacing_with_nothing(emptiness)
            if self.destination.options.append:  # the name would be taken for good
                raise StorageError(f"{emptiness}, so nothing was appended")
            context.warn(emptiness)

    def entries(self) -> EntryTable:
        attrs, mode = self.destination.options.entry_attrs.get(self._name), self._access.limit(DEFAULT_FILE_MODE)
        return EntryTable.of([Entry(self._name, FILE, self.size, mode, time.time_ns(), None, attrs, has_mode=False)])

    def close(self) -> None:
        self._pipe.close()


class PipeReadingPlan(WritePlan):
    """A plan that stores what a pipe delivers.

    It starts the command only once the name is known to be free, and stops it after a failure.
    """

    nbytes = None

    def __init__(
        self, name: str, command: Command | None, storage: Storage, options: CompressOptions, context: JobContext
    ) -> None:
        self._piped = PipedInput(name, storage, options, context)
        super().__init__(self._piped.destination, self._piped.digest)
        self._check_names(self._piped.entries())
        self._piped.open(command, context)

    def abandon(self) -> None:
        self._piped.close()
        super().abandon()


class PipedPlan(PipeReadingPlan):
    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        return HELD_NBYTES // self._piped.shard_size, self._read_tasks()

    def finish(self, results: list[Any], context: JobContext) -> CompressReport:
        self._piped.check_not_empty(context)
        report = self._commit(self._piped.entries(), results, "", context)
        self._piped.close()
        return report

    def _read_tasks(self) -> Iterator[Task]:
        maker, shard_size = None, self._piped.shard_size
        for number in itertools.count():
            data = self._piped.read(shard_size)
            maker = maker or ShardMaker.at(self._destination, self._piped.recipe_for(data), shard_size)
            if data.size or not number:
                yield self._next_task(maker, number, data)
            if data.size < shard_size:
                return

    def _next_task(self, maker: ShardMaker, number: int, data: HostBytes) -> WriteViews:
        def explain() -> UsageError | None:
            codec = strict_codec_of(maker.recipe)
            assert codec
            return codec._explain_bytes(part, lambda at, buffer: view.pack(at - part.start, buffer), "standard input")

        part, view = range(self._piped.size - data.size, self._piped.size), View.packed(HOST, data, data.shape, BYTE)
        return replace(maker.task(number, part, HOST, [Extent(part.start, part.stop, view)]), explain=explain)
