"""Compressing standard input or a command's output, a few shards in memory at a time. Its tasks run in this process."""

import itertools
import secrets
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardpress.arrays.view import BYTE, View
from shardpress.cuda.device import HOST, HostBytes
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.method import strict_codec_of
from shardpress.errors import StorageError, UsageError
from shardpress.formats.dataset.entries import DEFAULT_FILE_MODE, FILE, Entry
from shardpress.formats.dataset.names import is_safe_name
from shardpress.formats.dataset.shard_writer import ShardWriter
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.extents import Extent
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import CompressReport
from shardpress.operations.compress.array_shards import WriteViews
from shardpress.operations.compress.assembly import Assembly
from shardpress.operations.compress.destination import Destination
from shardpress.operations.compress.options import CompressOptions
from shardpress.sizes import MIB, format_size
from shardpress.sources.contents import exact_recipe_of_stream
from shardpress.sources.producer import Command, open_pipe
from shardpress.storage.access import Access

DEFAULT_NAME = "stdin"
HELD_NBYTES = 512 * MIB


class PipedPlan(Plan):
    nbytes = None

    def __init__(
        self, name: str, command: Command | None, storage: Storage, options: CompressOptions, context: JobContext
    ) -> None:
        self._name = name
        self._shard_size, self._size = options.shard_size_for(0), 0
        if not (isinstance(name, str) and is_safe_name(name)):
            raise UsageError(f"standard input cannot be stored under the name {name!r}")
        if self._shard_size > HELD_NBYTES:
            raise UsageError(f"shards of standard input are held in memory, so at most {format_size(HELD_NBYTES)} each")
        destination = Destination(storage, overwrite=options.overwrite)
        self._options = options.following(destination)
        self._options.method.warn_of_unused_dtype()
        self._assembly = Assembly(destination, self._options, context.job_id)
        destination.refuse_unexplained_files()
        self._assembly.check_names([self._entry(Access())])
        self._input = open_pipe(command, context.tracker)
        destination.restrict(self._input.access)

    def prepare(self) -> None:
        self._assembly.destination.prepare()

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        return HELD_NBYTES // self._shard_size, self._read_tasks()

    def finish(self, results: list[Any], context: JobContext) -> CompressReport:
        if emptiness := self._input.emptiness():
            self._assembly.destination.refuse_replacing_with_nothing(emptiness)
            if self._options.append:  # the name would be taken for good
                raise StorageError(f"{emptiness}, so nothing was appended")
            context.warn(emptiness)
        report = self._assembly.commit([self._entry(self._input.access)], results, "", context)
        self._input.close()
        return report

    def abandon(self) -> None:
        self._input.close()
        self._assembly.abandon()

    def _entry(self, access: Access) -> Entry:
        attrs, offset = self._options.entry_attrs.get(self._name), self._assembly.first_offset
        mode = access.limit(DEFAULT_FILE_MODE)
        return Entry(self._name, FILE, self._size, mode, time.time_ns(), None, attrs, offset, has_mode=False)

    def _read_tasks(self) -> Iterator[Task]:
        recipe = None
        for number in itertools.count():
            buffer = np.empty(self._shard_size, np.uint8)
            data = buffer[: self._input.read_into(buffer)]
            start = self._assembly.first_offset + self._size
            self._size += data.size
            recipe = recipe or exact_recipe_of_stream(data, self._options.method)
            if data.size or not (number or self._assembly.first_shard):
                work = self._assembly.destination.mark + secrets.token_hex(16)  # no other run has these bytes
                writer = self._assembly.writer(number, range(start, start + data.size), recipe, work)
                yield _task(writer, data, self._size - data.size)
            if data.size < self._shard_size:
                return


def _task(writer: ShardWriter, data: HostBytes, start: int) -> WriteViews:
    """Make the task for `data`, which begins at `start` in the input."""

    def explain() -> UsageError | None:
        codec, part = strict_codec_of(writer.recipe), range(start, start + data.size)
        assert codec
        return codec._explain_bytes(part, lambda at, buffer: view.pack(at - start, buffer), "standard input")

    view = View.packed(HOST, data, data.shape, BYTE)
    return WriteViews(writer, HOST, [Extent(writer.stream.start, writer.stream.stop, view)], explain)
