"""An open file of the file system."""

import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.integrations.fsspec.read_ahead import FIRST_WINDOW_NBYTES, LONGEST_WINDOW_NBYTES, ReadAheadStream
from shardpress.sizes import whole_number

if TYPE_CHECKING:
    from shardpress.integrations.fsspec.filesystem import DatasetFileSystem


class DatasetFile(io.BufferedReader):
    """Python's own buffer serves lines and small reads, and makes threads take turns. It pickles with its position."""

    def __init__(
        self, fs: "DatasetFileSystem", path: str, reader: DatasetReader, entry: Entry, block_size: int | None
    ) -> None:
        self.blocksize = LONGEST_WINDOW_NBYTES if block_size is None else whole_number(block_size, "block_size")
        self.fs, self.path, self.size = fs, path, entry.size
        super().__init__(ReadAheadStream(reader, entry, self.blocksize), FIRST_WINDOW_NBYTES)

    @property
    def details(self) -> dict[str, Any]:
        return self.fs.info(self.path)

    @property
    def full_name(self) -> str:
        return str(self.fs.unstrip_protocol(self.path))

    def info(self) -> dict[str, Any]:
        return self.details

    def __iter__(self) -> Iterator[bytes]:
        """Python takes a slow way to each line of a subclass, which this avoids."""
        return iter(self.readline, b"")

    def __dask_tokenize__(self) -> tuple[str, int]:
        return self.fs.ukey(self.path), self.tell()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _reopened, (self.fs, self.path, self.blocksize, self.tell())

    def __repr__(self) -> str:
        return f"<DatasetFile {self.path!r} of {self.fs!r}>"


def _reopened(fs: "DatasetFileSystem", path: str, block_size: int, position: int) -> Any:
    file = fs.open(path, "rb", block_size)
    file.seek(position)
    return file
