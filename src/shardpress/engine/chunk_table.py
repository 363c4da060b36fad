"""What is known about each chunk once it is stored."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

COLUMNS = 4


class ChunkTable:
    """`columns` holds the sizes, the stored sizes, and the CRC-32s of the decoded and of the stored bytes.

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
    def joined(tables: Sequence["ChunkTable"]) -> "ChunkTable":
        return ChunkTable(np.concatenate([np.empty((COLUMNS, 0), np.int64), *(table.columns for table in tables)], 1))

    @property
    def checksums(self) -> list[int]:
        return list(self.columns[2].tolist())

    def __len__(self) -> int:
        return int(self.columns.shape[1])

    def __getitem__(self, chunks: range) -> "ChunkTable":
        """The part keeps its place in the whole."""
        return ChunkTable(self.columns[:, chunks.start : chunks.stop], self.bounds[:, chunks.start : chunks.stop + 1])
