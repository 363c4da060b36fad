"""The holes of local files, which need not be read."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from shardpress.errors import storage_errors
from shardpress.formats.ranges import Ranges
from shardpress.retry import raise_if_stopped
from shardpress.sizes import MIB
from shardpress.storage.paths import open_without_blocking

READ_NBYTES = 4 * MIB


def holes_in(path: str, span: range) -> Ranges:
    """Return the holes in a range of a file. If the file system cannot tell, there are none."""
    with suppress(OSError), open(open_without_blocking(path), "rb", buffering=0) as file:
        return Ranges.of([span]) - Ranges.of(_data_in(file.fileno(), span))
    return Ranges()


def first_nonzero(path: str, span: range) -> int | None:
    """Return the offset of the first byte in a range of a file that is not zero, or that is missing."""
    with storage_errors("read", path), open(open_without_blocking(path), "rb", buffering=0) as file:
        for part in holes_in(path, span).gaps_in(span):
            offset = first_nonzero_in(lambda start, nbytes: os.pread(file.fileno(), nbytes, start), part)
            if offset is not None:
                return offset
        return size if (size := os.fstat(file.fileno()).st_size) < span.stop else None


def first_nonzero_in(read: Callable[[int, int], bytes], span: range) -> int | None:
    """Search a range of any source. `read` takes an offset and a length."""
    for start in span[::READ_NBYTES]:
        raise_if_stopped()
        data = read(start, min(READ_NBYTES, span.stop - start))
        if rest := data.lstrip(b"\0"):
            return start + len(data) - len(rest)
    return None


def _data_in(descriptor: int, span: range) -> Iterator[range]:
    position = span.start
    while position < span.stop:
        try:
            start = os.lseek(descriptor, position, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # the rest is a hole
                return
            raise
        position = max(os.lseek(descriptor, start, os.SEEK_HOLE), start + 1)
        yield range(start, position)
