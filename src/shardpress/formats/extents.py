"""The parts of files that lie in a range of the stream."""

import bisect
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from shardpress.cuda.device import HostBytes

T = TypeVar("T")


class Extent(NamedTuple, Generic[T]):
    """A whole file's place in the stream."""

    start: int
    end: int
    file: T


def within(extents: Sequence[Extent[T]], start: int, end: int) -> Sequence[Extent[T]]:
    """Return the extents that reach into the range. They must be in order, and not overlap."""
    first = bisect.bisect_right(extents, start, key=lambda extent: extent.end)
    return extents[first : bisect.bisect_left(extents, end, key=lambda extent: extent.start)]


def split(extents: Sequence[Extent[T]], start: int, data: HostBytes) -> Iterator[tuple[T, int, HostBytes]]:
    """Cut `data`, which lies at `start` of the stream, by files. Yield each file, an offset in it, and its part."""
    for extent in within(extents, start, start + data.size):
        first = max(extent.start, start)
        yield extent.file, first - extent.start, data[first - start : extent.end - start]
