"""Many sources as columns, and reading their part of a dataset's stream."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shardpress.cuda.device import FillAt, HostBytes, address_of
from shardpress.formats.dataset.entry_table import EntryTable, entry_of
from shardpress.formats.dataset.extents import Extents
from shardpress.native.steps import Numbers
from shardpress.native.texts import Texts
from shardpress.sizes import MIB
from shardpress.sources import files
from shardpress.sources.files import Source, SourceReader, Watch
from shardpress.storage.batches import Parts
from shardpress.storage.requests import all_at_once
from shardpress.untrusted import dump_json

HASHED_NBYTES = 16 * MIB  # the columns of a long table are hashed in such parts, side by side


@dataclass(frozen=True, eq=False)
class SourceTable(EntryTable):
    """The offsets are 0 until the sources are `placed`."""

    paths: Texts
    remotes: NDArray[np.object_]
    """A `RemoteFile` for each file behind a URL, and otherwise None."""

    @classmethod
    def of(cls, sources: Sequence[Source]) -> Self:  # type: ignore[override]
        paths = Texts.of_paths([source.path for source in sources])
        return super().of(sources, paths, np.fromiter((source.remote for source in sources), object))

    def __iter__(self) -> Iterator[Source]:
        paths = map(os.fsdecode, bytes(self.paths.terminated()).split(b"\0")[:-1])
        columns = (self.names.tolist(), self.rows.tolist(), self.details, paths, self.remotes)
        for name, row, details, path, remote in zip(*columns, strict=True):
            yield entry_of(Source, name, row, details, path=path, remote=remote)

    @property
    def are_remote(self) -> NDArray[np.bool_]:
        return np.zeros(len(self), np.bool_) if self.are_all_local else self.remotes.astype(bool)

    @property
    def are_all_local(self) -> bool:
        return not np.count_nonzero(self.remotes)

    @property
    def are_any_distant(self) -> bool:
        return any(remote.filesystem.is_distant for remote in self.remotes[self.are_remote])

    def placed(self, offsets: Numbers) -> "SourceTable":
        rows = self.copy_of_rows()
        rows["offset"] = offsets
        return replace(self, rows=rows)

    @cached_property
    def digest(self) -> str:
        """What a later run recognises these sources by. Equal digests mean equal bytes at equal offsets."""
        versions = [(remote.version, remote.path.partition("?")[2]) for remote in self.remotes[self.are_remote]]
        columns = (
            self.names.terminated(),
            self.paths.terminated(),
            np.ascontiguousarray(self.rows).view(np.uint8).data,
        )
        parts = [column[at : at + HASHED_NBYTES] for column in columns for at in range(0, len(column), HASHED_NBYTES)]
        threads = len(parts) - len(columns) + 1  # so a short table, with one part for each column, starts none
        digests = all_at_once(lambda part: hashlib.sha256(part).hexdigest(), parts, threads)
        details = self.details[self.details.nonzero()].tolist()
        return hashlib.sha256(dump_json([len(self), versions, details, digests])).hexdigest()

    def announce(self, reader: SourceReader, extents: Extents) -> None:
        """Tell the reader that those parts will be read, in order."""
        if not self.are_all_local:
            own = extents[self.are_remote[extents.rows]]
            reader.expect(zip(self[own.rows], own.spans(), strict=True))

    def as_entries(self) -> EntryTable:
        return EntryTable(self.names, self.rows, self.details)

    def filler(self, reader: SourceReader, stream: range) -> FillAt:
        """Return a call that reads that range of the stream, by offsets from its start.

        The table is in stream order.
        """

        def fill_at(offset: int, buffer: HostBytes) -> None:
            part = stream[offset : offset + buffer.size]
            own = self.within(part)
            own.read(reader, own.parts_in(part.start, buffer), buffer)
            if part.stop == stream.stop:
                reader.finish()  # before an index says that the shard is good

        return fill_at

    def read(self, reader: SourceReader, parts: Parts, buffer: HostBytes) -> None:
        """Read a part of each source. The memory for all of them lies in `buffer`."""
        if self.are_all_local:
            self._read_local(parts, reader.watch)
            return
        are_remote = self.are_remote
        self[~are_remote]._read_local(Parts(*(column[~are_remote] for column in parts)), reader.watch)
        offsets, places, lengths = (column[are_remote].tolist() for column in parts)
        buffers = (buffer[at - address_of(buffer) :][:length] for at, length in zip(places, lengths, strict=True))
        reader.read(zip(self[are_remote], offsets, buffers, strict=True))

    def gather(self, watch: Watch, origin: int, parts: Sequence[range], buffer: HostBytes) -> None:
        """Read ranges that count from `origin` end to end into `buffer`. The sources are local, and in stream order."""
        wanted, address = [], address_of(buffer)
        for start, stop in ((origin + part.start, origin + part.stop) for part in parts):
            wanted += [(row, start, stop, address) for row in range(len(self))[self.rows_within(start, stop)]]
            address += stop - start
        assert address - address_of(buffer) == buffer.size
        rows, starts, stops, addresses = np.array(wanted).T
        own = self[rows]
        own._read_local(own.clipped(starts, stops, addresses), watch)

    def check_unchanged(self, watch: Watch) -> None:
        local = self[~self.are_remote]
        local._read_local(Parts(*np.zeros((3, len(local)), np.int64)), watch)
        all_at_once(Source.check_remote, list(self[self.are_remote]))

    def _read_local(self, parts: Parts, watch: Watch | None) -> None:
        facts = (self.rows[key] for key in ("size", "seconds", "nanoseconds", "ctime_ns"))
        files.read_local(self.names, self.paths, watch, *parts, *facts)
