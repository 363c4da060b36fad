"""The bytes of a file, a URL or a pipe, from first to last."""

import os
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from shardpress.cuda.device import FillAt, HostBytes
from shardpress.engine.progress import Tracker
from shardpress.errors import StorageError, UsageError, storage_errors
from shardpress.formats.dataset.entries import FILE
from shardpress.retry import retrying
from shardpress.sources.files import Source, SourceReader
from shardpress.sources.local.walk import describe_local
from shardpress.sources.pipe import Pipe
from shardpress.sources.places import Place
from shardpress.sources.producer import Command, open_pipe
from shardpress.sources.remote_scan import describe_remote
from shardpress.storage.access import Access, access_through
from shardpress.storage.files import Input
from shardpress.storage.paths import open_without_blocking
from shardpress.storage.remote.filesystem import Remote

UNUSED_ENTRY_NAME = "file"


class FileInput(Input):
    """A file of known size, local or remote. A read fails if the file has changed."""

    size: int

    def __init__(self, source: Source, reader: SourceReader, access: Access, status: os.stat_result | None) -> None:
        self.name, self.size, self.access, self.status = source.path, source.size, access, status
        self._source, self._reader, self._offset = source, reader, 0
        self.path = None if source.remote else source.path
        reader.expect([(source, range(source.size))])

    def read_into(self, buffer: HostBytes) -> int:
        offset, nbytes = self._advance(buffer.size)
        if nbytes:
            retrying(partial(self._reader.read_quickly, self._source, offset, buffer[:nbytes]))
        if self._offset == self.size:
            self._reader.finish()
        return nbytes

    def skip_to(self, offset: int) -> None:
        self._offset = offset

    def claim(self, most_nbytes: int) -> tuple[int, FillAt]:
        if self._source.fetcher() or (self._source.remote and not self._source.remote.is_seekable):
            return super().claim(most_nbytes)
        offset, nbytes = self._advance(most_nbytes)
        return nbytes, lambda at, out: retrying(partial(SourceReader.read_alone, (self._source, offset + at, out)))

    def _advance(self, most_nbytes: int) -> tuple[int, int]:
        offset, self._offset = self._offset, min(self._offset + most_nbytes, self.size)
        return offset, self._offset - offset


@contextmanager
def open_input(place: Place | Command, tracker: Tracker) -> Iterator[Input]:
    if isinstance(place, Command | str):
        with closing(open_pipe(place if isinstance(place, Command) else None, tracker)) as pipe:
            yield pipe
        return
    if isinstance(place, Remote):
        if not (found := place.stat(place.root)):
            raise StorageError(f"cannot read {place.shown!r}: no file has that name")
        if found.is_folder:
            raise _folder_error(place.shown)
        if found.is_special or found.target is not None:
            raise StorageError(f"cannot read {place.shown!r}: it is no file, nor a link that leads to one")
        access = place.outer_access() & place.access_of(place.root, found)
        with SourceReader() as reader:
            yield FileInput(describe_remote(place, UNUSED_ENTRY_NAME, place.root, found), reader, access, None)
        return
    if os.path.isdir(path := place.root):
        raise _folder_error(path)
    with storage_errors("read", path):
        descriptor = open_without_blocking(path)
    with open(descriptor, "rb") as file, SourceReader() as reader:
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            access = Access.of(path, status) & (access_through(path) if os.path.islink(path) else Access())
            yield FileInput(describe_local(path, UNUSED_ENTRY_NAME, FILE, status), reader, access, status)
        else:  # the files of /proc also say that they are empty
            os.set_blocking(descriptor, True)
            yield Pipe(file, path, tracker, is_pipe=not stat.S_ISREG(status.st_mode))


def _folder_error(name: str) -> UsageError:
    return UsageError(f"{name!r} is a folder, and a single file holds only one file; tar can pipe it to -")
