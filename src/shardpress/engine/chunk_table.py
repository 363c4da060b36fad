"""The table in which a format lists chunks for the executor."""

import bisect
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardpress.codecs.batch import split_sizes

COLUMNS = 4
REMEMBERED_CHUNKS = 1 << 12


class ChunkTable:
    """The sizes and checksums of a run of chunks.

    `columns` holds the sizes, the stored sizes, and the CRC-32s of the decoded and of the stored bytes.

    `bounds` holds where each chunk starts, decoded and stored, and then where the last one ends.
    """

    def __init__(self, columns: NDArray[np.int64], bounds: NDArray[np.int64] | None = None) -> None:
        if bounds is None:
            bounds = np.zeros((2, columns.shape[1] + 1), np.int64)
            columns[:2].cumsum(axis=1, out=bounds[:, 1:])
        self.columns, self.bounds = columns, bounds
        self.start, self.stored_start = map(int, bounds[:, 0].tolist())
        self.end, self.stored_end = map(int, bounds[:, -1].tolist())
        self.size, self.stored_size = self.end - self.start, self.stored_end - self.stored_start

    @staticmethod
    def of_sizes(sizes: ArrayLike, stored_sizes: ArrayLike = 0) -> "ChunkTable":
        """A table whose checksums are not known."""
        columns = np.zeros((COLUMNS, np.size(sizes)), np.int64)
        columns[0], columns[1] = sizes, stored_sizes
        return ChunkTable(columns)

    @staticmethod
    def covering(nbytes: int, chunk_size: int) -> "ChunkTable":
        """The chunks that so many bytes are cut into."""
        return (_remembered_covering if nbytes <= REMEMBERED_CHUNKS * chunk_size else _covering)(nbytes, chunk_size)

    @staticmethod
    def joined(tables: Sequence["ChunkTable"]) -> "ChunkTable":
        return ChunkTable(np.concatenate([np.empty((COLUMNS, 0), np.int64), *(table.columns for table in tables)], 1))

    @property
    def checksums(self) -> list[int]:
        return list(self.columns[2].tolist())

    def __len__(self) -> int:
        return int(self.columns.shape[1])

    def __getitem__(self, chunks: range) -> "ChunkTable":
        """Some of the chunks, which keep their places in the whole."""
        if len(chunks) == len(self):
            return self
        return ChunkTable(self.columns[:, chunks.start : chunks.stop], self.bounds[:, chunks.start : chunks.stop + 1])

    def runs(self, most_size: float, most_stored_size: float, most_chunks: int | None = None) -> Iterator[range]:
        """Cut the table into runs of chunks that keep within those limits, or else hold one chunk."""
        first, count, sides = 0, len(self), ((self.bounds[0].data, most_size), (self.bounds[1].data, most_stored_size))
        while first < count:
            fitting = (bisect.bisect_right(bounds, bounds[first] + most, first) - 1 for bounds, most in sides)
            stop = max(min(*fitting, first + (most_chunks or count)), first + 1)
            yield range(first, stop)
            first = stop


def _covering(nbytes: int, chunk_size: int) -> ChunkTable:
    return ChunkTable.of_sizes(split_sizes(nbytes, chunk_size))


_remembered_covering = lru_cache(16)(_covering)  # making a table is a good part of a small call
